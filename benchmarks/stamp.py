"""A wrapper that prints the time of a process's first step, and a small agent to go with it."""

import sys
import time

import gymnasium


class Stamp(gymnasium.Wrapper):
    def step(self, action):
        if not hasattr(sys, "has_stepped"):
            sys.has_stepped = True
            print(f"first step at {time.time()}", file=sys.stderr, flush=True)
        return self.env.step(action)


def lean(observation):
    return int(observation[2] > 0)


if __name__ == "__main__":
    env = Stamp(gymnasium.make("CartPole-v1"))
    env.step(lean(env.reset(seed=0)[0]))
