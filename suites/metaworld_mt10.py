"""The environments, resets and scripted policies of metaworld-mt10.toml."""

from functools import cache

import metaworld
import numpy as np
from metaworld.policies import ENV_POLICY_MAP
from metaworld.wrappers import OneHotWrapper

OBSERVATION_SIZE = 39  # without the task's one-hot id


@cache
def benchmark(seed):
    """One seed fixes the goals of all ten tasks, so they are not those of MT1 with that seed."""
    return metaworld.MT10(seed=seed)


def make(name, seed=0, use_one_hot=False):
    """Give the `seed` and `use_one_hot` that the policy's training gave to Meta-World/MT10."""
    classes = benchmark(seed).train_classes
    env = classes[name]()
    env.goals = [task for task in benchmark(seed).train_tasks if task.env_name == name]
    env.set_task(env.goals[0])
    env.observation_space = env.sawyer_observation_space  # now with the goal in view
    return OneHotWrapper(env, list(classes).index(name), len(classes)) if use_one_hot else env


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
            actions[row] = policy.get_action(batch.observations[row, :OBSERVATION_SIZE])
        return actions
