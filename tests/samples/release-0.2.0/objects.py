"""A run of objects that use Lanewise's own classes. Its argument is the count of episodes."""

import sys

from gymnasium import spaces

import lanewise
from lanewise import Choice


class Count(lanewise.Slice):
    observation_space = action_space = spaces.Discrete(3)

    def __init__(self, slots):
        pass

    def reset(self, slot, seed, options):
        return 0, {}

    def step(self, slots, actions):
        return [(1, float(action), True, False, {"made": Choice is not None}) for action in actions]


lanewise.run(Count, "random", episodes=int(sys.argv[1]), in_process=True, out="runs/objects")
