"""Run folders with given rewards, written without playing."""

import json

from tests.kit.needs import ROOT

SAMPLE = ROOT / "tests/samples/run-format-1"


def stored_run(folder, rewards, agent="first-legal", **entry):
    """Write a run folder. `rewards` has each task's, where None is an error."""
    folder.mkdir(parents=True)
    run = json.loads((SAMPLE / "run.json").read_text())
    records = [json.loads(line) for line in (SAMPLE / "episodes.jsonl").read_text().splitlines()]
    done, error = (next(r for r in records if r["status"] == s) for s in ("done", "error"))
    is_file = agent.endswith((".zip", ".pt", ".onnx"))
    shared = {"agent": agent, "metrics": [], "sha256": {"checkpoint": agent} if is_file else {}}
    run["tasks"] = [
        {**run["tasks"][0], **shared, "name": task, "episodes": len(own), **entry}
        for task, own in rewards.items()
    ]
    (folder / "run.json").write_text(json.dumps(run))
    with (folder / "episodes.jsonl").open("w") as file:
        for task, own in rewards.items():
            for number, reward in enumerate(own):
                record = error if reward is None else {**done, "total_reward": reward}
                place = {"task": task, "episode": number, "seed": number, "success": None}
                print(json.dumps({**record, **place}), file=file)
    return folder
