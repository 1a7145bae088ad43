"""Make a run folder look like one of the first release, where a saved sample would be too large."""

import json

_OF_THE_RUN = ("started", "warnings", "loaded")
_OF_A_TASK = ("inputs", "opened", "registered", "packages", "recipe", "training_reward", "repeats")


def as_of_first_release(folder, **fields):
    """Take out what that release did not write, and give every task these fields."""
    run = json.loads((folder / "run.json").read_text())
    run = {**{k: v for k, v in run.items() if k not in _OF_THE_RUN}, "format": 1}
    run["tasks"] = [
        {**{k: v for k, v in task.items() if k not in _OF_A_TASK}, **fields}
        for task in run["tasks"]
    ]
    for task in run["tasks"]:
        task["sha256"] = {k: v for k, v in task["sha256"].items() if "checkpoint " not in k}
    (folder / "run.json").write_text(json.dumps(run))
