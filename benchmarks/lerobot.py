"""`lanewise run` beside `lerobot-eval`, as whole commands, on ACT and PushT with no video.

Run it in a Python that has LeRobot. It finds `lerobot-eval`'s best batch size first, and then
times both in turns. The policy is untrained, and has LeRobot's default size and chunks.
"""

import json
import math
import tempfile
from pathlib import Path
from statistics import median

import click

from benchmarks.commands import timed

_SAVE = """
import sys
from tests.integrations.lerobot import checkpoints as kit
kit.SMALL.clear()
kit.save(sys.argv[1])
"""
_SEED = 1000  # lerobot-eval's default


def with_lerobot(checkpoint, episodes, steps, batch):
    """Seconds and mean reward. A batch is a size, with `p` for a process to each environment."""
    with tempfile.TemporaryDirectory() as out:
        flags = {
            "policy.path": checkpoint / "pretrained_model",
            "policy.device": "cpu",
            "env.type": "pusht",
            "env.episode_length": steps,
            "eval.n_episodes": episodes,
            "eval.batch_size": batch.rstrip("p"),
            "eval.use_async_envs": str(batch.endswith("p")).lower(),
            "output_dir": out,
            "seed": _SEED,
        }
        given = [f"--{name}={value}" for name, value in flags.items()]
        # As a module, since this folder's files would hide LeRobot and `statistics`.
        seconds = timed("-m", "benchmarks.lerobot_eval", *given)[0]
        scores = json.loads(Path(out, "eval_info.json").read_text())["overall"]
    return seconds, scores["avg_sum_reward"]


def with_lanewise(checkpoint, episodes, steps):
    task = "--env", "lerobot:pusht", "--env-arg", f"episode_length={steps}"
    flags = "--agent", f"lerobot:{checkpoint}", "--seeds", f"{_SEED}-{_SEED + episodes - 1}"
    seconds, _, summary = timed("-m", "lanewise", "run", *task, *flags, "--json")
    return seconds, json.loads(summary)["tasks"]["lerobot:pusht"]["total_reward"]["mean"]


@click.command(help=__doc__)
@click.option("--rounds", default=3, show_default=True)
@click.option("--episodes", default=50, show_default=True)
@click.option("--steps", default=300, show_default=True)
@click.option(
    "--batches",
    default="10,50,2p,5p,10p",
    show_default=True,
    help="lerobot-eval's batch sizes to try; p gives each environment a process.",
)
@click.option("--short", is_flag=True, help="One round of two short episodes, at one batch size.")
def main(rounds, episodes, steps, batches, short):
    if short:
        rounds, episodes, steps, batches = 1, 2, 20, "2"
    with tempfile.TemporaryDirectory() as folder:
        timed("-c", _SAVE, folder)
        work = Path(folder, "checkpoints/last"), episodes, steps
        print("| Command | Seconds | Mean reward |\n|---|---|---|")
        tried = {}
        for batch in batches.split(",") if "," in batches else ():
            tried[batch] = _shown(f"lerobot-eval, batch {batch}", *with_lerobot(*work, batch))[0]
        best, ratios = min(tried, key=tried.get, default=batches), []
        for _ in range(rounds):
            theirs = _shown(f"lerobot-eval, batch {best}", *with_lerobot(*work, best))
            ours = _shown("lanewise run", *with_lanewise(*work))
            # Contacts magnify the last bits of an action, which depend on the batch's size.
            assert math.isclose(ours[1], theirs[1], rel_tol=0.02), "the scores differ"
            ratios.append(theirs[0] / ours[0])
    print(f"\nLanewise is {median(ratios):.2f} times as fast", end=" ")
    print(f"({min(ratios):.2f} to {max(ratios):.2f}).")


def _shown(command, seconds, reward):
    print(f"| {command} | {seconds:.1f} | {reward:.5f} |", flush=True)
    return seconds, reward


if __name__ == "__main__":
    main()
