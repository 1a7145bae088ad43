"""What a user would write without Lanewise: score a workload's agent on a `SyncVectorEnv`."""

import sys

import numpy as np
from gymnasium.vector import SyncVectorEnv

from benchmarks.workloads import WORKLOADS

if __name__ == "__main__":
    workload, episodes, count = WORKLOADS[sys.argv[1]], int(sys.argv[2]), int(sys.argv[3])
    envs = SyncVectorEnv([workload.make] * count, autoreset_mode="SameStep", copy=False)
    observations, totals, returns = envs.reset(seed=0)[0], np.zeros(count), []
    while len(returns) < episodes:
        observations, rewards, *ends, _ = envs.step(workload.policy.actions(observations))
        totals += rewards
        if (has_ended := ends[0] | ends[1]).any():
            returns += totals[has_ended].tolist()
            totals[has_ended] = 0
    print(np.mean(returns))
