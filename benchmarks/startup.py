"""The whole of a short `lanewise run`, beside a bare import of Gymnasium."""

import subprocess
import sys
import tempfile
import time
from statistics import median

BARE = ["-c", "import gymnasium; gymnasium.make('CartPole-v1')"]
RUN = ["-m", "lanewise", "run", "--env", "CartPole-v1", "--agent", "random", "--episodes", "10"]


def seconds(arguments):
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        subprocess.run([sys.executable, *arguments], cwd=folder, check=True, capture_output=True)
        return time.perf_counter() - started


if __name__ == "__main__":
    _, *rounds = [
        (seconds(BARE), seconds(RUN)) for _ in range(10)
    ]  # the first warms the disk cache
    bare, run = map(median, zip(*rounds, strict=True))
    print(
        f"bare {bare:.2f} s, lanewise run {run:.2f} s; 1.5 x bare + 1 s is {1.5 * bare + 1:.2f} s"
    )
