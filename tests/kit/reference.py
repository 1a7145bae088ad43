"""What a run's records and summary should be, by a plain loop that uses nothing of Lanewise."""

import copy
import random
import statistics
import sys

import numpy as np
from gymnasium import spaces


def seed_everything(seed):
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(seed)


def fits(space, value):
    if isinstance(space, spaces.Dict):
        return all(fits(part, value[key]) for key, part in space.items())
    if isinstance(space, spaces.Tuple):
        return all(map(fits, space, value))
    return np.shape(value) == space.shape


def play(env, policy, seed, max_steps=None, success_reward=None):
    """One episode. `policy` gets all that it has seen so far."""
    total, seen, told = 0.0, [], []
    try:
        observation, _ = env.reset(seed=seed)
        while True:
            seen.append(copy.deepcopy(observation))
            observation, reward, terminated, truncated, info = env.step(policy(seen))
            truncated = truncated or len(seen) == max_steps
            is_last = terminated or truncated
            if not np.isfinite(reward) or not (is_last or fits(env.observation_space, observation)):
                raise ValueError
            total += reward
            info = info.get("final_info", info)
            told += [info["is_success"]] if "is_success" in info else []
            if is_last:
                break
    except ValueError:
        return {"status": "error", "steps": max(len(seen) - 1, 0), "so_far": total}
    success = any(told) if told else None
    return {
        "status": "done",
        "steps": len(seen),
        "total_reward": total,
        "terminated": terminated,
        "truncated": truncated,
        "success": success if success_reward is None else total >= success_reward,
    }


def summarise(records, on_error):
    done = [each for each in records if each["status"] == "done"]
    rewards = [each["total_reward"] for each in done]
    if on_error == "score":
        worst = min(rewards, default=np.inf)
        rewards += [min(each["so_far"], worst) for each in records if each["status"] == "error"]
    has_success = any(each["success"] is not None for each in done)
    return {
        "done": len(done),
        "errors": len(records) - len(done),
        "scored": len(rewards),
        "mean": statistics.fmean(rewards) if rewards else None,
        "std": statistics.stdev(rewards) if len(rewards) > 1 else None,
        "rate": sum(bool(each["success"]) for each in done) / len(rewards) if has_success else None,
    }
