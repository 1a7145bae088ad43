"""What a push costs in a full replay buffer, at two capacities."""

import timeit
from functools import partial
from statistics import median

import numpy as np

import lanewise

PUSHES = 50_000
STATE = np.zeros(17, np.float32)


def full_buffer(capacity):
    buffer, states, zeros = (
        lanewise.ReplayBuffer(capacity),
        np.ones((capacity, 17), "f4"),
        np.zeros(capacity),
    )
    buffer.extend(lanewise.TrajectoryBatch(states, states, zeros.astype(int), zeros, zeros, zeros))
    return buffer


if __name__ == "__main__":
    transition = lanewise.Transition(STATE, 1, 1.0, STATE, False)
    pushes = [partial(full_buffer(capacity).push, transition) for capacity in (10**3, 10**6)]
    rounds = [[timeit.timeit(push, number=PUSHES) / PUSHES for push in pushes] for _ in range(9)]
    small, large = map(median, zip(*rounds, strict=True))
    ratio = median(large / small for small, large in rounds)
    print(f"{small * 1e6:.1f} µs at 10^3, {large * 1e6:.1f} µs at 10^6; their ratio is {ratio:.2f}")
