"""Tasks whose arithmetic is exact. Saved run folders hold this file's hash, so it never changes."""

from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces
from rules import mix

import lanewise

SPACES = {
    "box": spaces.Box(-8, 8, (3,), np.float32),
    "double": spaces.Box(-8, 8, (2, 2), np.float64),
    "image": spaces.Box(0, 255, (40, 40, 3), np.uint8),
    "discrete": spaces.Discrete(5, start=2),
    "multidiscrete": spaces.MultiDiscrete([3, 4]),
    "multibinary": spaces.MultiBinary(4),
    "text": spaces.Text(6),
    "tuple": spaces.Tuple([spaces.Discrete(3), spaces.Box(-8, 8, (2,), np.float32)]),
    "dict": spaces.Dict({"arm": spaces.Box(-8, 8, (2,), np.float32), "grip": spaces.Discrete(2)}),
    "sequence": spaces.Sequence(spaces.Discrete(9)),
    "oneof": spaces.OneOf([spaces.Discrete(3), spaces.MultiBinary(2)]),
    "graph": spaces.Graph(spaces.Box(-8, 8, (2,), np.float32), spaces.Discrete(3)),
}


def value_in(space, key):
    if isinstance(space, spaces.Dict):
        return {name: value_in(part, key + len(name)) for name, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(value_in(part, key + place) for place, part in enumerate(space))
    if isinstance(space, spaces.Discrete):
        return int(space.start + key % space.n)
    if isinstance(space, spaces.Text):
        return "abcdef"[: 1 + key % 6]
    if isinstance(space, spaces.Sequence):
        return tuple(range(key % 4))
    if isinstance(space, spaces.OneOf):
        return key % 2, value_in(space.spaces[key % 2], key)
    if isinstance(space, spaces.Graph):
        nodes = np.stack([value_in(space.node_space, key + node) for node in range(2)])
        return spaces.GraphInstance(nodes, np.array([key % 3]), np.array([[0, 1]]))
    counts = (key + 7 * np.arange(np.prod(space.shape))).reshape(space.shape)
    if space.dtype.kind == "f":
        return (counts % 64 / 8 - 4).astype(space.dtype)
    sizes = 256 if isinstance(space, spaces.Box) else getattr(space, "nvec", 2)
    return (counts % sizes).astype(space.dtype)


def key_of(value):
    if isinstance(value, dict):
        return mix(*(key_of(value[name]) for name in sorted(value)))
    if isinstance(value, tuple):
        return mix(*map(key_of, value))
    return len(value) if isinstance(value, str) else int(np.sum(np.asarray(value, float) * 8))


class Sim(gymnasium.Env):
    def __init__(self, seen="box", acts="discrete", masked=False, bad=None):
        self.observation_space, self.action_space = SPACES[seen], SPACES[acts]
        self.masked, self.bad = masked, bad

    def reset(self, *, seed=None, options=None):
        self.seed, self.steps = seed, 0
        self.state = mix(seed, (options or {}).get("start", 0))
        return value_in(self.observation_space, self.state), self.info()

    def step(self, action):
        self.steps += 1
        if (self.seed, self.steps) == (self.bad, 2):
            raise ValueError("this seed always fails")
        self.state = mix(self.state, key_of(action))
        seen, over = value_in(self.observation_space, self.state), self.steps > 2 + self.seed % 7
        return seen, self.state % 9 / 4, over, False, self.info()

    def info(self):
        info = {"is_success": self.state % 11 == 0, "level": self.state % 5}
        if self.masked:
            info["action_mask"] = (np.arange(5) + self.state) % 3 != 0
        return info


def react(observation):
    return 2 + key_of(observation) % 5


def row_of(column, row):
    if isinstance(column, dict):
        return {name: row_of(part, row) for name, part in column.items()}
    return tuple(row_of(part, row) for part in column) if type(column) is tuple else column[row]


class Player:
    def __init__(self, folder=None):
        self.bias = int(Path(folder, "bias.txt").read_text()) if folder else 0

    def setup(self, observation_space, action_space):
        self.space = action_space

    def keys(self, batch):
        for row, memory in enumerate(batch.memory):
            seen = key_of(row_of(batch.observations, row))
            level = batch.infos[row].get("level", 0)
            memory["key"] = mix(memory.get("key", self.bias), seen, level, batch.rewards[row] * 4)
            yield memory["key"]

    def act(self, batch):
        return [value_in(self.space, key) for key in self.keys(batch)]


class Planner(Player):
    horizon = 3

    def act(self, batch):
        return [[value_in(self.space, key + n) for n in range(3)] for key in self.keys(batch)]


class Doubled(gymnasium.RewardWrapper):
    def reward(self, reward):
        return 2 * reward


class Adapter:
    def observation(self, value, context):
        context.memory["steps"] = context.memory.get("steps", 0) + 1
        return {"state": value * 2, "steps": context.memory["steps"]}

    def action(self, value, context):
        return 2 + (value + context.seed) % 5


def start_late(env, episode, seed):
    return env.reset(seed=seed, options={"start": episode})


def configured(start):
    return lambda: Doubled(Sim(bad=start))


class Nim(lanewise.Slice):
    observation_space = spaces.Discrete(30)
    action_space = spaces.Discrete(3, start=1)

    def __init__(self, slots, seats=2):
        self.seats, self.games = seats, [None] * slots

    def reset(self, slot, seed, options):
        self.games[slot] = seed % 13 + 9, seed % self.seats
        return self.games[slot][0], self.info(slot)

    def step(self, slots, actions):
        return list(map(self.take, slots, actions))

    def take(self, slot, action):
        stones, seat = self.games[slot]
        self.games[slot] = stones - action, (seat + 1) % self.seats
        over = stones == action
        rewards = [over * (1 if other == seat else -1) for other in range(self.seats)]
        return stones - action, rewards[seat], over, False, {**self.info(slot), "rewards": rewards}

    def info(self, slot):
        stones, seat = self.games[slot]
        return {"seat": seat, "action_mask": np.arange(1, 4) <= stones}
