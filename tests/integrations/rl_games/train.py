"""Train the policies in trained/ with rl_games 1.6.5, and record what its player does.

    python -m tests.integrations.rl_games.train

rl_games saves no settings, so they are saved where Isaac Lab saves them.
"""

import copy
import shutil
import tempfile
from pathlib import Path

import gymnasium
import torch
import yaml
from gymnasium.spaces import Discrete, Tuple
from rl_games.common import env_configurations, vecenv
from rl_games.common.ivecenv import IVecEnv
from rl_games.torch_runner import Runner

from tests.kit.trained import STEPS, Puck, record

LSTM, GRU = ({"name": name, "units": 5, "layers": 1} for name in ("lstm", "gru"))
CASES = {
    "mlp": ("box", {}),
    "lstm": (
        "box",
        {"rnn": {**LSTM, "layer_norm": True, "concat_input": True, "concat_output": True}},
    ),
    "gru-first": ("discrete", {"rnn": {**GRU, "before_mlp": True}, "separate": True}),
    "multi": ("multi", {}),
}
KINDS = {"box": "continuous", "discrete": "discrete", "multi": "multi_discrete"}


def as_declared(actions):
    """rl_games wants several choices declared as a Tuple, though it gives them as an array."""
    env = Puck(actions)
    if actions == "multi":
        env.action_space = Tuple(map(Discrete, env.action_space.nvec))
    return env


class Pucks(IVecEnv):
    def __init__(self, name, count, actions, seed):
        self._actions = actions
        self._envs = gymnasium.vector.SyncVectorEnv(
            [lambda: Puck(actions)] * count, autoreset_mode="SameStep"
        )

    def reset(self):
        return self._envs.reset(seed=100)[0]

    def step(self, actions):
        seen, rewards, _, ends, _ = self._envs.step(actions)
        return seen, rewards, ends, {}

    def get_env_info(self):
        return env_configurations.get_env_info(as_declared(self._actions))


def settings_for(actions, network):
    kind, default = KINDS[actions], {"name": "default"}
    space = {"mu_activation": "tanh" if network else "None", "sigma_activation": "None"}
    space |= {"fixed_sigma": True, "sigma_init": default}
    # Large enough for the player to clamp some means.
    space["mu_init"] = {"name": "orthogonal_initializer", "gain": 4}
    mlp = {"units": [8, 6], "activation": "elu", "initializer": default}
    config = {
        "name": "puck",
        "env_name": "puck",
        "env_config": {"actions": actions},
        "device": "cpu",
        "device_name": "cpu",
        "torch_compile": False,
        "reward_shaper": {},
        "normalize_input": True,
        "normalize_value": True,
        "normalize_advantage": True,
        "gamma": 0.99,
        "tau": 0.95,
        "learning_rate": 0.01,
        "lr_schedule": None,
        "e_clip": 0.2,
        "entropy_coef": 0,
        "critic_coef": 1,
        "grad_norm": 1,
        "clip_value": True,
        "num_actors": 8,
        "horizon_length": STEPS,
        "minibatch_size": 48,
        "mini_epochs": 2,
        "max_epochs": 5,
        "save_best_after": 1,
        "mixed_precision": False,
        "bounds_loss_coef": 0,
    }
    return {
        "params": {
            "seed": 1,
            "algo": {"name": "a2c_continuous" if actions == "box" else "a2c_discrete"},
            "model": {"name": f"{kind}_a2c_logstd" if actions == "box" else f"{kind}_a2c"},
            "network": {"name": "actor_critic", "space": {kind: space}, "mlp": mlp, **network},
            "config": config,
        }
    }


def train(folder, actions, network):
    settings = settings_for(actions, network)
    shutil.rmtree(folder, ignore_errors=True)
    for name in ("params", "nn"):
        (folder / name).mkdir(parents=True)
    (folder / "params" / "agent.yaml").write_text(yaml.dump(settings))
    with tempfile.TemporaryDirectory() as logs:
        runner = Runner()
        runner.load(copy.deepcopy(settings))
        runner.params["config"]["train_dir"] = logs
        trainer = runner.algo_factory.create(
            runner.algo_name, base_name="run", params=runner.params
        )
        trainer.train()
        trainer.writer.close()
        shutil.copy(next(Path(logs).glob("*/nn/puck.pth")), folder / "nn")
    player = runner.create_player()
    player.restore(str(folder / "nn" / "puck.pth"))

    def new_policy():
        player.reset()
        return lambda seen: player.get_action(torch.tensor(seen), player.is_deterministic)

    record(folder, "nn/puck.pth", new_policy, actions=actions)


if __name__ == "__main__":
    vecenv.register("PUCKS", Pucks)
    env_configurations.register("puck", {"vecenv_type": "PUCKS", "env_creator": as_declared})
    for name, case in CASES.items():
        train(Path(__file__).parent / "trained" / name, *case)
