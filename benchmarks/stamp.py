"""A wrapper that prints the time of a process's first step, and a plain loop with it."""

import importlib
import sys
import time

import gymnasium


class Stamp(gymnasium.Wrapper):
    def step(self, action):
        if not hasattr(sys, "has_stepped"):
            sys.has_stepped = True
            print(f"first step at {time.time()}", file=sys.stderr, flush=True)
        return self.env.step(action)


if __name__ == "__main__":
    sys.path.append(sys.argv[1])
    agent = importlib.import_module("swing_up").SwingUp()
    env = Stamp(gymnasium.make("Pendulum-v1"))
    env.step(agent.torques(env.reset(seed=0)[0][None])[0])
