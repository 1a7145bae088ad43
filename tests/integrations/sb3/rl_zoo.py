"""Train with RL Zoo, then play each kind of checkpoint with the zoo's own loading code.

Each argument holds one training run's flags. `episodes.npz` gets, for each checkpoint, a row for
each step: the seed, the action, and at an episode's end the reward that the zoo's Monitor gives.
"""

import sys
from pathlib import Path

import numpy as np
import yaml
from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.train import train
from rl_zoo3.utils import ALGOS, create_test_env, get_saved_hyperparams


def play(path, env_id, seed):
    hyperparams, statistics = get_saved_hyperparams(str(path.parent / env_id), test_mode=True)
    arguments = yaml.unsafe_load((path.parent / env_id / "args.yml").read_text())
    env = create_test_env(
        env_id, 1, statistics, seed, None, False, hyperparams, arguments["env_kwargs"]
    )
    model, observation = ALGOS["ppo"].load(path), env.reset()
    generator = np.random.default_rng([seed, 1])  # the zoo would draw from torch's global one
    while True:
        if ExperimentManager.is_atari(env_id):
            seen = model.policy.obs_to_tensor(observation)[0]
            chances = model.policy.get_distribution(seen).distribution.probs[0].detach().numpy()
            action = np.array([generator.choice(len(chances), p=chances)])
        else:
            action, _ = model.predict(observation, deterministic=True)
        observation, _, _, (info,) = env.step(action)
        yield seed, action.item(), info.get("episode", {}).get("r", np.nan)
        if "episode" in info:
            return


if __name__ == "__main__":
    episodes = {}
    for flags in sys.argv[1:]:
        usual = "train --algo ppo --conf-file ppo.yml --seed 0 --eval-episodes 1 --verbose 0"
        sys.argv = f"{usual} {flags}".split()
        train()
        run = Path("logs/ppo", f"{(env_id := flags.split()[1])}_1")
        for path in [
            run / f"{env_id}.zip",
            run / "best_model.zip",
            min(run.glob("rl_model_*.zip")),
        ]:
            episodes[str(path)] = [row for seed in (3, 11) for row in play(path, env_id, seed)]
    np.savez("episodes.npz", **episodes)
