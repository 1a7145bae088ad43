"""The environments, resets and scripted policies of metaworld-mt10.toml."""

from functools import cache

import metaworld
import numpy as np
from metaworld.policies import ENV_POLICY_MAP


@cache
def benchmark(name):
    """Its seed fixes the task's 50 goals."""
    return metaworld.MT1(name, seed=0)


def make(name):
    env = benchmark(name).train_classes[name]()
    env.goals = benchmark(name).train_tasks
    env.set_task(env.goals[0])
    env.observation_space = env.sawyer_observation_space  # now with the goal in view
    return env


def next_goal(env, episode, seed):
    """Meta-World's own reset ignores seeds, so episode k is given goal k % 50."""
    bare = env.unwrapped
    bare.set_task(bare.goals[episode % len(bare.goals)])
    return env.reset()


class Scripted:
    def act(self, batch):
        policy = ENV_POLICY_MAP[batch.task]()
        actions = np.zeros((len(batch), 4), np.float32)
        for row in np.flatnonzero(batch.live):
            actions[row] = policy.get_action(batch.observations[row])
        return actions
