"""Small environments whose right results can be worked out by hand."""

import os

import gymnasium
import numpy as np
from gymnasium import spaces

from tests.kit.mischief import first_times, misbehave, ring


class Walk(gymnasium.Env):
    """A few random steps, in which every action changes all that follows."""

    observation_space = spaces.Box(-np.inf, np.inf, (3,), np.float64)
    action_space = spaces.Discrete(3)

    def __init__(self, shortest=4, longest=12):
        self.lengths = shortest, longest + 1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seed, self.steps, self.place = seed, 0, self.np_random.normal()
        self.length = self.np_random.integers(*self.lengths)
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        self.place += self.np_random.normal() + np.sum(action) - 1
        return self.observe(), self.place, self.steps >= self.length, False, {}

    def observe(self):
        return np.array([self.place, self.steps, self.seed])


class Glide(Walk):
    action_space = spaces.Box(-1, 1, (2,), np.float32)


class Faulty(Walk):
    """Goes wrong in the third step of the `bad` seeds; with `folder`, only `times` times each."""

    def __init__(self, kind, bad=(3,), folder=None, times=1, doorbell=None, **lengths):
        super().__init__(**lengths)
        self.kind, self.bad, self.doorbell = kind, bad, doorbell
        self.folder, self.times = folder, times

    def strikes(self):
        return (self.bad == "all" or self.seed in self.bad) and (
            self.folder is None or first_times(self.folder, self.seed, self.times)
        )

    def reset(self, *, seed=None, options=None):
        result = super().reset(seed=seed)
        if self.kind == "reset" and self.strikes():
            misbehave("exception")
        return result

    def step(self, action):
        observation, reward, *rest = super().step(action)
        if self.steps == 3 and self.kind != "reset" and self.strikes():
            reward = {"nan": np.nan, "inf": np.inf, "no reward": None}.get(self.kind, reward)
            misbehave(self.kind, self.doorbell)
        return observation, reward, *rest


class CrashesInReset(Walk):
    def __init__(self, bad):
        super().__init__(1, 1)
        self.bad = bad

    def reset(self, *, seed=None, options=None):
        if self.bad in (seed, "all"):
            misbehave("os._exit")
        return super().reset(seed=seed)


class Succeeds(Faulty):
    def step(self, action):
        *rest, _ = super().step(action)
        return *rest, {"is_success": self.steps >= self.length}


class Counted(gymnasium.Env):
    """Pays 1 a step, for `lengths[seed % len(lengths)]` steps or until action 1."""

    observation_space = spaces.Discrete(50)
    action_space = spaces.Discrete(2)

    def __init__(self, lengths=(3,), success_at=None, log=None):
        self.lengths, self.success_at, self.log = lengths, success_at, log
        self.note("build")

    def note(self, *words):
        if self.log:
            with open(self.log, "a") as file:
                file.write(" ".join(map(str, [os.getpid(), *words])) + "\n")

    def reset(self, *, seed=None, options=None):
        self.note("reset", seed)
        self.start, self.steps = seed % 50, 0
        self.length = self.lengths[seed % len(self.lengths)]
        return self.start, {"start": self.start}

    def step(self, action):
        self.steps += 1
        info = {} if self.success_at is None else {"success": self.length == self.success_at}
        return self.start, 1, self.steps == self.length or action == 1, False, info

    def close(self):
        self.note("close")


class Remembers(Walk):
    resets = 0

    def reset(self, *, seed=None, options=None):
        self.resets += 1
        return super().reset(seed=seed)

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward + self.resets, *rest


class IgnoresSeed(Walk):
    def step(self, action):
        self.place += np.random.default_rng().normal()
        return super().step(action)


class HangsInClose(Walk):
    def __init__(self, doorbell):
        super().__init__()
        self.doorbell = doorbell

    def close(self):
        misbehave("spin", self.doorbell)


class Held(Walk):
    """Rings at the first reset of each `at` seed, and waits there until `folder`/go is opened."""

    def __init__(self, at, folder, doorbell):
        super().__init__()
        self.at, self.folder, self.doorbell = at, folder, doorbell

    def reset(self, *, seed=None, options=None):
        if seed in self.at and first_times(self.folder, seed):
            ring(self.doorbell, os.getpid())
            with open(os.path.join(self.folder, "go")):
                pass
        return super().reset(seed=seed)


class Sampled(gymnasium.Env):
    """Observations drawn from any space. It keeps the last action in `info`."""

    def __init__(self, observation_space=None, action_space=None):
        self.observation_space = observation_space or spaces.Discrete(5)
        self.action_space = action_space or spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.seed, self.steps = seed, 0
        return self.observation_at(self.observation_space, seed, 0), {}

    def step(self, action):
        self.steps += 1
        observation = self.observation_at(self.observation_space, self.seed, self.steps)
        info = {"action": action, "legal": action in self.action_space}
        return observation, 0.0, self.steps == 3, False, info

    @staticmethod
    def observation_at(space, seed, step):
        space.seed(seed * 10 + step)
        return space.sample()


class Masked(gymnasium.Env):
    """Pays 1 for a legal action and -100 for another. `via` says how it tells which is which."""

    action_space = spaces.Discrete(6)

    def __init__(self, via="method"):
        self.via = via
        self.observation_space = spaces.Box(0, 1, (2,))
        if via == "key":
            parts = {"state": self.observation_space, "action_mask": spaces.MultiBinary(6)}
            self.observation_space = spaces.Dict(parts)
        if via == "method":
            self.action_masks = lambda: self.legal

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe()

    def step(self, action):
        self.steps += 1
        reward = 1 if self.legal[action] else -100
        observation, info = self.observe()
        return observation, reward, self.steps == 10, False, info

    def observe(self):
        self.legal = self.np_random.permutation(6) < 2
        state = self.np_random.random(2, np.float32)
        if self.via == "key":
            return {"state": state, "action_mask": self.legal.astype(np.int8)}, {}
        return state, {"action_mask": self.legal} if self.via == "info" else {}


class Chatty(Masked):
    """Its infos come and go, and are of many kinds."""

    def reset(self, *, seed=None, options=None):
        seen, _ = super().reset(seed=seed)
        return seen, {"options": repr(options), "count": 0}

    def step(self, action):
        seen, reward, _, _, _ = super().step(action)
        draw = self.np_random.random()
        info = {"count": self.steps, "gain": np.float32(draw), "nested": {"flag": draw > 0.5}}
        info.update(
            {"word": "x", "pair": np.full(2, draw), "np_flag": np.True_} if draw > 0.6 else {}
        )
        return seen, reward, draw < 0.15, self.steps == 6, info


def nested():
    seen = spaces.Dict(
        text=spaces.Text(4), pair=spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 1)])
    )
    return Sampled(seen, spaces.Dict(push=spaces.Box(0, 1, (2,)), gear=spaces.MultiBinary(2)))


class Reseeds(gymnasium.Wrapper):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=5 if seed is None else seed)
