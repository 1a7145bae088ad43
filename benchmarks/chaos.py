"""Kill lanes and the driver at random, resume, and compare with an undisturbed run."""

import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import click
import psutil

HOW_IT_RAN = {"attempts", "lane", "env_index", "started_from_auto_reset", "seconds"}


def start(out, episodes, placement):
    arguments = ["--env", "CartPole-v1", "--agent", "random", "--episodes", str(episodes)]
    arguments += ["--placement", placement, "--slots", "8", "--out", str(out)]
    return subprocess.Popen(
        [sys.executable, "-m", "lanewise", "run", *arguments],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )


def lines(out):
    path = out / "episodes.jsonl"
    return path.read_bytes().splitlines() if path.exists() else []


def answers(out):
    records = map(json.loads, lines(out))
    return [{name: each[name] for name in each.keys() - HOW_IT_RAN} for each in records]


def kill_a_lane(driver, rng):
    with suppress(psutil.Error, IndexError):
        children = psutil.Process(driver.pid).children()
        rng.choice([each for each in children if "LANEWISE_LANE" in each.environ()]).kill()
        return True
    return False


def disturbed_run(out, episodes, kills, rng):
    """Each kill comes when a random number of records is on disk. Resumes change the placement."""
    done, driver = Counter(), start(out, episodes, "lane")
    for moment in sorted(rng.sample(range(1, episodes * 8 // 10), kills)):
        while len(lines(out)) < moment and driver.poll() is None:
            time.sleep(0.01)
        if driver.poll() is not None:
            break
        if rng.random() < 0.7 and kill_a_lane(driver, rng):
            done["lanes"] += 1
        else:
            driver.kill()
            driver.wait()
            done["drivers"] += 1
            driver = start(out, episodes, rng.choice(["lane", "driver"]))
        # So that the next kill too strikes a run that is at work.
        ended = len(lines(out))
        while len(lines(out)) == ended and driver.poll() is None:
            time.sleep(0.002)
    return done, driver.wait()


@click.command(help=__doc__)
@click.option("--episodes", default=10_000, show_default=True)
@click.option("--kills", default=100, show_default=True)
@click.option("--seed", default=0, show_default=True)
def main(episodes, kills, seed):
    with tempfile.TemporaryDirectory() as folder:
        calm, wild = Path(folder, "calm"), Path(folder, "wild")
        calm_status = start(calm, episodes, "lane").wait()
        done, status = disturbed_run(wild, episodes, kills, random.Random(seed))
        expected, got = {each["episode"]: each for each in answers(calm)}, answers(wild)
    seen = {each["episode"] for each in got}
    lost, doubled = episodes - len(seen), len(got) - len(seen)
    changed = sum(each != expected.get(each["episode"]) for each in got)
    print(
        f"{episodes:,} episodes; {done['lanes']} lanes and {done['drivers']} drivers killed; "
        f"{lost} records lost, {doubled} doubled, {changed} changed"
    )
    sys.exit(any([calm_status, status, lost, doubled, changed, not done.total()]))


if __name__ == "__main__":
    main()
