"""Agents for the environments in `envs`, and networks for real ones."""

import itertools
import os
import threading

import numpy as np

from tests.kit import envs
from tests.kit.mischief import first_times, misbehave, ring


def steer(observation):
    return 0 if observation[0] > 0 else 2


def stay(observation):
    return 0


class Steer:
    def act(self, batch):
        return np.where(batch.observations[:, 0] > 0, 0, 2)


class Samples:
    def act(self, batch):
        return [int(rng.integers(3)) for rng in batch.rngs]


class Recalls:
    """Its action depends on all that the attempt has seen."""

    def act(self, batch):
        for memory, observation in zip(batch.memory, batch.observations, strict=True):
            memory["sum"] = memory.get("sum", 0.0) + observation[0]
        return [int(abs(memory["sum"]) * 1000) % 3 for memory in batch.memory]


class Chunks:
    horizon = 4

    def act(self, batch):
        return np.stack([rng.integers(3, size=4) for rng in batch.rngs])


class Inspects:
    """Fails the episode if any field is not as documented."""

    batch_size = 5

    def setup(self, observation_space, action_space):
        assert (observation_space, action_space) == (
            envs.Walk.observation_space,
            envs.Walk.action_space,
        )
        self.ready = True

    def act(self, batch):
        assert self.ready
        assert (len(batch), batch.observations.shape) == (5, (5, 3))
        assert (batch.task, batch.masks) == ("Walk", None)
        assert np.isfinite(batch.observations).all()
        assert (batch.episodes[~batch.live] == -1).all()
        assert not batch.first[~batch.live].any()
        for row in np.flatnonzero(batch.live):
            place, steps, seed = batch.observations[row]
            memory = batch.memory[row]
            assert batch.episodes[row] % 5 == row
            assert (batch.steps[row], batch.seeds[row]) == (steps, seed)
            assert batch.first[row] == (steps == 0) == (not memory)
            assert batch.rewards[row] == (place if steps else 0)
            twin = memory.setdefault("twin", np.random.default_rng([int(seed), 1]))
            assert batch.rngs[row].random() == twin.random()
        return np.where(batch.live, 1, -99)


class Queues:
    """Queues eight actions made from the episode's seed."""

    def act(self, batch):
        for memory, seed in zip(batch.memory, batch.seeds, strict=True):
            if not memory.get("queue"):
                memory["queue"] = [[seed / 100, place / 10] for place in range(8)]
        return [memory["queue"].pop(0) for memory in batch.memory]


class Plans:
    horizon = 8

    def act(self, batch):
        return [[[seed / 100, place / 10] for place in range(8)] for seed in batch.seeds]


class Unseeded:
    def act(self, batch):
        return np.random.default_rng().integers(3, size=len(batch))


class MixesRows:
    def act(self, batch):
        places = batch.observations[:, 0]
        return np.where(places > places.mean(), 0, 2)


class KnowsItsRow:
    any_row = True  # which is false

    def act(self, batch):
        return np.arange(len(batch)) % 3


class Faulty(Steer):
    """Goes wrong in any call that holds the third step of seed `bad`."""

    def __init__(self, kind, bad=3, folder=None):
        self.kind, self.bad, self.folder = kind, bad, folder

    def act(self, batch):
        actions = super().act(batch).astype(float)
        struck = batch.live & (batch.seeds == self.bad) & (batch.steps == 2)
        if struck.any() and (self.folder is None or first_times(self.folder, "agent")):
            misbehave(self.kind)
            actions[struck] = {"nan": np.nan, "out of range": 9}.get(self.kind, actions[struck])
        return actions


class Stalls(Recalls):
    """Rings and hangs in the first call, in any process, that holds each of these episodes."""

    def __init__(self, episodes, folder, doorbell):
        self.episodes, self.folder, self.doorbell = episodes, folder, doorbell

    def act(self, batch):
        for episode in set(self.episodes) & set(batch.episodes[batch.steps == 2].tolist()):
            if first_times(self.folder, episode):
                ring(self.doorbell, os.getpid())
                threading.Event().wait()
        return (np.array(super().act(batch)) + [rng.integers(3) for rng in batch.rngs]) % 3


class NumpyNetwork:
    def __init__(self, width=64):
        self.width = width

    def setup(self, observation_space, action_space):
        sizes = [observation_space.shape[0], self.width, self.width, action_space.shape[0]]
        rng = np.random.default_rng(0)
        self.weights = [
            rng.normal(0, shape[0] ** -0.5, shape).astype(np.float32)
            for shape in itertools.pairwise(sizes)
        ]

    def act(self, batch):
        values = batch.observations.astype(np.float32)
        for weights in self.weights:
            values = np.tanh(values @ weights)
        return values


class TorchNetwork(NumpyNetwork):
    def act(self, batch):
        import torch

        values = torch.as_tensor(batch.observations, dtype=torch.float32)
        for weights in self.weights:
            values = torch.tanh(values @ torch.from_numpy(weights))
        return values
