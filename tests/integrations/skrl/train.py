"""Train the policies in trained/ with skrl's Runner, and record what its evaluation would do.

    python -m tests.integrations.skrl.train

It makes those of the release that is installed. They are from 1.4.3 and 2.1.1. skrl saves no
settings, so they are saved where Isaac Lab saves them.
"""

import copy
import shutil
import tempfile
from importlib.metadata import version
from pathlib import Path

import gymnasium
import torch
import yaml
from skrl.envs.wrappers.torch import wrap_env
from skrl.utils.runner.torch import Runner

from tests.kit.trained import STEPS, Puck, record

RELEASE = int(version("skrl")[0])
SEEN = "STATES" if RELEASE == 1 else "OBSERVATIONS"
SCALER = "state_preprocessor" if RELEASE == 1 else "observation_preprocessor"
ONE = [{"name": "net", "input": SEEN, "layers": [8, 6], "activations": "elu"}]
TWO = [
    {"name": "first", "input": SEEN, "layers": [8, 7], "activations": ["tanh", "leaky_relu"]},
    {"name": "net", "input": "first", "layers": [6], "activations": "selu"},
]
GAUSSIAN = {"class": "GaussianMixin", "clip_actions": True, "network": ONE, "output": "ACTIONS"}
CLIPPED = {**GAUSSIAN, "clip_mean_actions": True, "network": TWO, "output": "2 * tanh(ACTIONS)"}
CATEGORICAL = {"class": "CategoricalMixin", "network": ONE, "output": "ACTIONS"}
CASES = {  # the actions, the policy, whether it has a network of its own, and the scaler's settings
    1: {"shared": ("box", GAUSSIAN, False, {})},
    2: {
        "shared": ("box", GAUSSIAN, False, {}),
        "chain": ("box", CLIPPED, True, {"clip_threshold": 1.5, "epsilon": 0.1}),
        "discrete": ("discrete", CATEGORICAL, True, {}),
    },
}


def train(folder, actions, policy, separate, scaler):
    value = {"class": "DeterministicMixin", "network": ONE, "output": "ONE"}
    agent = {"class": "PPO", "rollouts": STEPS, "learning_epochs": 2, "mini_batches": 2}
    agent |= {SCALER: "RunningStandardScaler", f"{SCALER}_kwargs": scaler}
    settings = {
        "seed": 1,
        "models": {"separate": separate, "policy": policy, "value": value},
        "memory": {"class": "RandomMemory", "memory_size": -1},
        "agent": agent,
        "trainer": {"class": "SequentialTrainer", "timesteps": 60, "headless": True},
    }
    shutil.rmtree(folder, ignore_errors=True)
    for name in ("params", "checkpoints"):
        (folder / name).mkdir(parents=True)
    (folder / "params" / "agent.yaml").write_text(yaml.dump(settings, sort_keys=False))
    with tempfile.TemporaryDirectory() as logs:
        agent["experiment"] = {"directory": logs, "write_interval": 0, "checkpoint_interval": 60}
        envs = gymnasium.vector.SyncVectorEnv([lambda: Puck(actions)] * 8)
        runner = Runner(wrap_env(envs, "gymnasium"), copy.deepcopy(settings))
        runner.run("train")
        shutil.copy(next(Path(logs).glob("*/checkpoints/agent_60.pt")), folder / "checkpoints")
    runner.agent.load(str(folder / "checkpoints" / "agent_60.pt"))

    @torch.no_grad()
    def act(seen):
        given = [torch.tensor(seen)[None], None][:RELEASE]
        outputs = runner.agent.act(*given, timestep=60, timesteps=60)[-1]
        return outputs["mean_actions"] if actions == "box" else outputs["net_output"].argmax()

    record(folder, "checkpoints/agent_60.pt", lambda: act, actions=actions)


if __name__ == "__main__":
    for name, case in CASES[RELEASE].items():
        train(Path(__file__).parent / "trained" / f"{RELEASE}-{name}", *case)
