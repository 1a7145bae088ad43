"""How the commands and the report cope with as many tasks as LIBERO-Plus has, and a tenth of them.

Each task has an environment of its own, which reads a file of its own, and plays one episode.
"""

import json
import os
import tempfile
from pathlib import Path

import click

from benchmarks.commands import timed
from benchmarks.report import opening_times

ENVIRONMENT = """
import gymnasium

class Scene(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, number):
        with open(f"{FOLDER}/scenes/{number}.txt") as file:
            self.chance = float(file.read())

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        luck = self.np_random.random()
        return 0, self.chance - luck, True, False, {"is_success": luck < self.chance}
"""


def write_suite(folder, count):
    (folder / "scenes").mkdir(parents=True)
    (folder / "scene.py").write_text(f"FOLDER = {str(folder)!r}\n{ENVIRONMENT}")
    lines = ['agent = "random"\nepisodes = 1']
    for number in range(count):
        (folder / f"scenes/{number}.txt").write_text(str(number % 97 / 96))
        lines.append(f'[[task]]\nname = "scene {number}"\nenv = "scene.py:Scene"')
        lines.append(f"env_arg = {{ number = {number} }}")
    (folder / "suite.toml").write_text("\n".join(lines))
    return folder / "suite.toml"


def measure(folder, count):
    """Return each figure by its name."""
    out, figures = folder / "run", {}
    run = "run", write_suite(folder, count), "--out", out
    commands = {"`run`": run, "Resuming": run, "`show`": ("show", out), "`report`": ("report", out)}
    for name, words in commands.items():
        before = sum(os.times()[2:4])
        seconds, memory, _ = timed("-m", "lanewise", *words)
        figures[f"{name}, seconds"] = seconds
        figures[f"{name}, CPU seconds"] = sum(os.times()[2:4]) - before
        figures[f"{name}, MiB"] = memory / 2**20
    tasks = json.loads((out / "summary.json").read_text())["tasks"]
    assert [task["done"] for task in tasks.values()] == [1] * count
    assert all(task["opened"] for task in json.loads((out / "run.json").read_text())["tasks"])
    figures["The page, MiB"] = (out / "report.html").stat().st_size / 2**20
    figures["Opening it, seconds"] = opening_times([out / "report.html"], 1)[0] / 1000
    return figures


@click.command(help=__doc__)
@click.option("--tasks", default=10_030, show_default=True, help="Of the larger run.")
@click.option("--keep", type=Path, help="A new folder in which to leave the suites and the runs.")
def main(tasks, keep):
    with tempfile.TemporaryDirectory() as name:
        folder = (keep or Path(name)).absolute()
        few, many = (measure(folder / str(count), count) for count in (tasks // 10, tasks))
    print(f"| | {tasks // 10:,} tasks | {tasks:,} tasks | Ratio |\n|---|---|---|---|")
    for name, value in many.items():
        print(f"| {name} | {few[name]:,.1f} | {value:,.1f} | {value / few[name]:.1f} |")


if __name__ == "__main__":
    main()
