"""What records should be, worked out with no Lanewise, and how to compare them."""

import dataclasses

HOW_IT_RAN = ("attempts", "lane", "env_index", "started_from_auto_reset", "seconds")


def plain_loop(env, policy, seed):
    """Total reward, steps, terminated and truncated."""
    observation, _ = env.reset(seed=seed)
    total, steps, terminated, truncated = 0.0, 0, False, False
    while not (terminated or truncated):
        observation, reward, terminated, truncated, _ = env.step(policy(observation))
        total, steps = total + float(reward), steps + 1
    return total, steps, bool(terminated), bool(truncated)


def outcome(record):
    return record.total_reward, record.steps, record.terminated, record.truncated


def answers(result, without=("task",)):
    """All of each record that may not differ between two runs."""
    kept = [dataclasses.asdict(record) for record in result.episodes]
    for record in kept:
        for name in (*HOW_IT_RAN, *without):
            del record[name]
        if record.get("fault"):
            del record["fault"]["detail"]
    return kept
