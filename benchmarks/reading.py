"""Measure the peak memory and time of the commands that read large runs.

python -m benchmarks.reading [EPISODES]
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

import lanewise
from lanewise.store.record import to_line
from lanewise_lanes.batch.seeds import derived_seed

COMMANDS = ("--version", "show a", "compare a b", "compare a b --metric metrics.steps", "table a b")


def write_run(folder: Path, episodes: int, seed: int) -> None:
    """Play one episode of CartPole, and extend its run with copies that have random scores."""
    (record,) = lanewise.run("CartPole-v1", "random", episodes=1, lanes=1, out=folder).episodes
    run = json.loads((folder / "run.json").read_text())
    run["tasks"][0]["episodes"] = episodes
    (folder / "run.json").write_text(json.dumps(run))
    with (folder / "episodes.jsonl").open("w") as file:
        for n, steps in enumerate(map(int, np.random.default_rng(seed).integers(8, 60, episodes))):
            which = {"episode": n, "seed": derived_seed(0, n), "record_id": f"ep-{n + 1:06}"}
            file.write(to_line(replace(record, **which, steps=steps, total_reward=float(steps))))


def main(episodes: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for seed, name in enumerate("ab"):
            write_run(Path(folder, name), episodes, seed)
        for command in COMMANDS:
            start, words = time.monotonic(), [sys.executable, "-m", "lanewise", *command.split()]
            with subprocess.Popen(words, cwd=folder, stdout=subprocess.DEVNULL) as process:
                _, status, usage = os.wait4(process.pid, 0)
            if status:
                raise SystemExit(f"lanewise {command} failed")
            megabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
            print(f"lanewise {command}: {megabytes:.0f} MB, {time.monotonic() - start:.1f} s")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 200_000)
