"""How many episodes `--pick-best` plays, and how far its choice falls below a full sweep's.

It trains PPO on Pendulum once, and keeps 16 checkpoints. For each seed it runs `--pick-best`, and
then the full sweep in the same folder. A choice is scored on the other seeds' full sweeps, so on
episodes that had no part in making it. EnvPool's Pendulum plays them, to save time.
"""

import argparse
import io
import json
import sys
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np

from lanewise.cli.main import main

ENV, CHECKPOINTS, STEPS_BETWEEN = "Pendulum-v1", 16, 8192


def train(folder):
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env

    folder.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    zoo_settings = {"n_steps": 1024, "gamma": 0.9, "learning_rate": 1e-3, "sde_sample_freq": 4}
    model = PPO("MlpPolicy", make_vec_env(ENV, 4), use_sde=True, seed=0, **zoo_settings)
    for _ in range(CHECKPOINTS):
        model.learn(STEPS_BETWEEN, reset_num_timesteps=False)
        model.save(folder / f"ppo_{model.num_timesteps}.zip")


def sweep(folder, seed, episodes, *flags):
    command = ["run", "--env", f"envpool:{ENV}", "--in-process", "--json"]
    command += ["--batch-size", "100", "--slots", "100"]
    command += ["--agent", f"{folder}/checkpoints/*.zip", "--out", f"{folder}/{episodes}-{seed}"]
    command += ["--seed", str(seed), "--episodes", str(episodes), *flags]
    with redirect_stdout(io.StringIO()) as results, redirect_stderr(io.StringIO()) as log:
        status = main(command)
    if status:
        sys.exit(log.getvalue())
    return json.loads(results.getvalue())


def score(summary):
    (task,) = summary["tasks"].values()
    return task["total_reward"]["mean"]


def measure(folder, seeds, episodes):
    if len(list(folder.glob("checkpoints/*.zip"))) < CHECKPOINTS:
        train(folder / "checkpoints")
    picks, sweeps = [], []
    for seed in range(seeds):
        picks.append(sweep(folder, seed, episodes, "--pick-best"))
        sweeps.append({name: score(each) for name, each in sweep(folder, seed, episodes).items()})
        print(f"seed {seed}: {picks[-1]['best']}, against {next(iter(sweeps[-1]))}", flush=True)

    def held_out(name, seed):
        return np.mean([each[name] for other, each in enumerate(sweeps) if other != seed])

    choices = [(pick["best"], next(iter(full))) for pick, full in zip(picks, sweeps, strict=True)]
    below = np.array([held_out(b, seed) - held_out(a, seed) for seed, (a, b) in enumerate(choices)])
    means = sorted(np.mean([each[name] for each in sweeps]) for name in sweeps[0])
    played, whole = max(pick["episodes_played"] for pick in picks), CHECKPOINTS * episodes
    print("checkpoints' scores:", ", ".join(f"{mean:.1f}" for mean in reversed(means)))
    print(f"episodes, with the confirmation: {played} of {whole} ({played / whole:.1%})")
    print(f"the full sweep's choice: {sum(a == b for a, b in choices)} of {seeds} seeds")
    print(
        f"below the full sweep's choice: mean {below.mean():.2f}, standard error "
        f"{below.std(ddof=1) / seeds**0.5:.2f}, at most {below.max():.2f}"
    )
    own = [full[b] - full[a] for full, (a, b) in zip(sweeps, choices, strict=True)]
    print(f"the same, on the sweep's own episodes: mean {np.mean(own):.2f}, at most {max(own):.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20, help="2 or more")
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--folder", type=Path, help="keeps the checkpoints and runs, to resume")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        measure(given.folder or Path(scratch), given.seeds, given.episodes)
