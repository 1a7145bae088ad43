"""Batched simulators, and players for them."""

import numpy as np
from gymnasium import spaces

import lanewise
from tests.kit.mischief import misbehave


class Nim(lanewise.Slice):
    """Take 1 to 3 of `seed % 7 + 5` stones; the last wins. Seat `seed % seats` starts."""

    observation_space = spaces.Discrete(20)
    action_space = spaces.Discrete(3, start=1)

    def __init__(self, slots, seats=2, bad=None, kind="exception"):
        self.seats, self.bad, self.kind = seats, bad, kind
        self.games = [None] * slots

    def reset(self, slot, seed, options):
        if seed == self.bad and self.kind == "reset":
            misbehave("exception")
        self.games[slot] = [seed % 7 + 5, seed % self.seats, seed]
        return self.games[slot][0], self.info(slot)

    def step(self, slots, actions):
        if any(self.games[slot][2] == self.bad for slot in slots):
            misbehave(self.kind)
        return list(map(self.take, slots, actions))

    def take(self, slot, action):
        stones, seat, seed = self.games[slot]
        if seed == self.bad:
            return ValueError("this game alone is spoilt")
        self.games[slot] = [stones - action, (seat + 1) % self.seats, seed]
        over = stones == action
        rewards = [over * (1 if other == seat else -1) for other in range(self.seats)]
        return stones - action, rewards[seat], over, False, {**self.info(slot), "rewards": rewards}

    def info(self, slot):
        stones, seat, _ = self.games[slot]
        return {"seat": seat, "action_mask": np.arange(1, 4) <= stones}


class Together(Nim):
    """Both seats are paid `pay` when the last stone is taken."""

    def __init__(self, slots, pay):
        super().__init__(slots)
        self.pay = pay

    def take(self, slot, action):
        stones, _, over, _, info = super().take(slot, action)
        return stones, over * self.pay, over, False, {**info, "rewards": [over * self.pay] * 2}


def perfect(stones):
    return stones % 4 or 1


class Forgetful:
    """Its move depends on its own generator, and on how often its seat has moved."""

    def act(self, batch):
        moves = []
        for row, memory in enumerate(batch.memory):
            assert memory.setdefault("seat", batch.seats[row]) == batch.seats[row]
            memory["moves"] = memory.get("moves", 0) + 1
            assert memory["moves"] == batch.steps[row] + 1 or not batch.live[row]
            drawn = (batch.rngs[row].integers(3) + memory["moves"]) % 3 + 1
            moves.append(min(drawn, batch.observations[row]))
        return moves


def nim_by_hand(seed, seats=2):
    """The winner when `Forgetful` is in every seat."""
    stones, seat, moves = seed % 7 + 5, seed % seats, [0] * seats
    rngs = [np.random.default_rng([seed, 1 + each]) for each in range(seats)]
    while True:
        moves[seat] += 1
        stones -= min((rngs[seat].integers(3) + moves[seat]) % 3 + 1, stones)
        if not stones:
            return seat
        seat = (seat + 1) % seats
