"""The time from a command's start to its first step: `lanewise run`, and a plain loop."""

import re
import subprocess
import sys
import tempfile
import time

import click

from benchmarks import stamp
from benchmarks.commands import ROOT
from benchmarks.speed import print_table

AGENT = ROOT / "examples/swing_up.py"
PLAIN = [stamp.__file__, AGENT.parent]
RUN = ["-m", "lanewise", "run", "--env", "Pendulum-v1", "--agent", f"{AGENT}:SwingUp"]
RUN += ["--wrapper", f"{stamp.__file__}:Stamp"]


def milliseconds(arguments):
    with tempfile.TemporaryDirectory() as folder:
        started, command = time.time(), [sys.executable, *arguments]
        done = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True)
    return 1000 * (min(map(float, re.findall(r"first step at (\S+)", done.stderr))) - started)


@click.command(help=__doc__)
@click.option("--rounds", default=15, show_default=True)
def main(rounds):
    results = [
        {"A plain loop": milliseconds(PLAIN), "`lanewise run`": milliseconds(RUN)}
        for _ in range(rounds + 1)
    ]
    print_table("To the first step", "Milliseconds", results[1:])  # the first warms the disk cache


if __name__ == "__main__":
    main()
