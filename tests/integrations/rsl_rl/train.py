"""Train the policies in trained/ with rsl_rl, and record what its inference policy does.

    python -m tests.integrations.rsl_rl.train

It makes those of the release that is installed. They are from 2.3.3, 3.1.2, 5.4.2 and 6.1.0.
The settings are saved as mjlab and Isaac Lab save them.
"""

import copy
import shutil
import tempfile
from importlib.metadata import version
from pathlib import Path

import gymnasium
import torch
import yaml
from rsl_rl.runners import OnPolicyRunner
from tensordict import TensorDict

from tests.kit.trained import STEPS, Puck, record

RELEASE = int(version("rsl-rl-lib")[0])
JOINED = ("speed", "place")  # not the order of the Dict


def _old(activation, rnn_type=None, **more):
    policy = {"class_name": "ActorCritic", "activation": activation, **more}
    if rnn_type:
        policy.update(class_name="ActorCriticRecurrent", rnn_type=rnn_type, rnn_hidden_dim=5)
    return {"policy": {**policy, "actor_hidden_dims": [8, 6], "critic_hidden_dims": [2]}}


def _new(activation, distribution, bounds=None, **more):
    actor = {"class_name": "RNNModel" if more else "MLPModel", "activation": activation, **more}
    actor["distribution_cfg"] = {"class_name": distribution, **(bounds or {})}
    return {
        "actor": {**actor, "hidden_dims": (8, 6), "obs_normalization": True},
        "critic": {"class_name": "MLPModel", "hidden_dims": (2,)},
        "obs_groups": {"actor": ("policy",), "critic": ("policy",)},
    }


CASES = {
    2: {
        "mlp": {**_old("lrelu"), "empirical_normalization": True},
        "lstm": {**_old("elu", "lstm"), "empirical_normalization": True},
    },
    3: {
        "gru": {
            **_old("tanh", "gru", actor_obs_normalization=True, state_dependent_std=True),
            "obs_groups": {"policy": JOINED, "critic": ["critic"]},
        }
    },
    5: {"mlp": {**_new("elu", "GaussianDistribution"), "clip_actions": 0.2}},
    6: {
        "lstm": {
            **_new(
                "swish", "HeteroscedasticGaussianDistribution", rnn_hidden_dim=5, rnn_num_layers=2
            ),
            "obs_groups": {"actor": JOINED, "critic": ("critic",)},
        },
        "beta": _new("crelu", "BetaDistribution", {"action_range": (-2.0, 1.0)}),
        "squashed": _new("relu", "SquashedGaussianDistribution", {"action_range": (-2.0, 1.0)}),
    },
}


def observed(seen):
    if RELEASE < 3:
        return torch.as_tensor(seen)
    groups = seen if isinstance(seen, dict) else {"policy": seen}
    return TensorDict({k: torch.as_tensor(v) for k, v in groups.items()}).auto_batch_size_(1)


class Pucks:
    num_envs, num_actions, max_episode_length, device = 8, 2, STEPS, "cpu"

    def __init__(self, groups):
        self.cfg = {}
        self._envs = gymnasium.vector.SyncVectorEnv(
            [lambda: Puck(groups=groups)] * self.num_envs, autoreset_mode="SameStep"
        )
        self._seen = observed(self._envs.reset(seed=100)[0])

    def get_observations(self):
        return (self._seen, {"observations": {}}) if RELEASE < 3 else self._seen

    def step(self, actions):
        seen, rewards, _, ends, _ = self._envs.step(actions.numpy())
        self._seen = observed(seen)
        return self._seen, torch.tensor(rewards).float(), torch.tensor(ends), {"observations": {}}


def train(folder, own):
    algorithm = {"class_name": "PPO", "num_mini_batches": 2, "schedule": "fixed"}
    settings = {"num_steps_per_env": STEPS, "save_interval": 100, "algorithm": algorithm, **own}
    groups = JOINED in settings.get("obs_groups", {}).values()
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "params").mkdir(parents=True)
    (folder / "params" / "agent.yaml").write_text(yaml.dump(settings))
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as logs:
        runner = OnPolicyRunner(Pucks(groups), copy.deepcopy(settings), logs)
        runner.learn(5)
        shutil.copy(Path(logs, "model_4.pt"), folder)
        getattr(runner, "logger", runner).writer.close()
    policy, limit = runner.get_inference_policy(), settings.get("clip_actions", torch.inf)

    @torch.inference_mode()
    def act(seen):
        rows = {k: v[None] for k, v in seen.items()} if groups else seen[None]
        return policy(observed(rows)).clamp(-limit, limit)  # as the simulators' wrappers do

    def new_policy():
        (runner.alg.policy if RELEASE < 4 else policy).reset()
        return act

    record(folder, "model_4.pt", new_policy, groups=groups)


if __name__ == "__main__":
    for name, own in CASES[RELEASE].items():
        train(Path(__file__).parent / "trained" / f"{RELEASE}-{name}", own)
