"""Players of known strength, for `Nim` and for rock-paper-scissors."""

import numpy as np
from gymnasium import spaces

import lanewise
from tests.kit.games import perfect
from tests.kit.mischief import misbehave


def move(stones, skill, rng):
    return perfect(stones) if rng.random() < skill else min(rng.integers(1, 4), stones)


class Skilled:
    """Plays Nim's right move with the chance `skill`, and else any."""

    placement = "lane"

    def __init__(self, skill):
        self.skill = skill

    def act(self, batch):
        rows = zip(batch.observations, batch.rngs, strict=True)
        return [move(stones, self.skill, rng) for stones, rng in rows]


def nim_between(seed, *skills):
    """The seat that wins when `Skilled` players of these skills are in the seats."""
    stones, seat = seed % 7 + 5, seed % 2
    rngs = [np.random.default_rng([seed, 1 + each]) for each in (0, 1)]
    while stones := stones - move(stones, skills[seat], rngs[seat]):
        seat = 1 - seat
    return seat


class Cheat:
    """Plays Nim perfectly, but misbehaves on one seed, or else on all."""

    placement = "lane"

    def __init__(self, kind, seed=None):
        self.kind, self.seed = kind, seed

    def act(self, batch):
        is_bad = batch.live & (self.seed is None or batch.seeds == self.seed)
        if is_bad.any() and self.kind != "illegal":
            misbehave(self.kind)
        return np.where(is_bad, 7, list(map(perfect, batch.observations)))


class Throws(lanewise.Slice):
    """Rock, paper, scissors. The second seat does not see the first one's throw."""

    observation_space, action_space, seats = spaces.Discrete(1), spaces.Discrete(3), 2

    def __init__(self, slots):
        self.first = [None] * slots

    def reset(self, slot, seed, options):
        self.first[slot] = None
        return 0, {"seat": 0}

    def step(self, slots, actions):
        return list(map(self.throw, slots, actions))

    def throw(self, slot, action):
        if (first := self.first[slot]) is None:
            self.first[slot] = action
            return 0, 0, False, False, {"seat": 1, "rewards": [0, 0]}
        lead = (0, 1, -1)[(action - first) % 3]
        return 0, lead, True, False, {"seat": 0, "rewards": [-lead, lead]}


def rock(_):
    return 0


def paper(_):
    return 1


def scissors(_):
    return 2
