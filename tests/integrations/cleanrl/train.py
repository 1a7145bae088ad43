"""Run CleanRL's own scripts for a few steps, and save what its own evaluation does.

    PYTHONPATH=../shared/cleanrl python -m tests.integrations.cleanrl.train

That folder is a checkout of vwxyzjn/cleanrl, which needs tyro and Gymnasium 0.29.1. `trained/` was
made at its commit fe8d8a0. The large files of DDPG and TD3 go to ../shared/trained/cleanrl.
"""

import contextlib
import importlib
import runpy
import shutil
import sys
import tempfile
from pathlib import Path

import gymnasium
import numpy as np
import torch

from tests.kit.needs import ROOT
from tests.kit.trained import Puck, record

TRAINED, LARGE = Path(__file__).with_name("trained"), ROOT.parent / "shared/trained/cleanrl"
OFF_POLICY = "--total-timesteps 200 --learning-starts 100 --batch-size 16 --buffer-size 200"
SCRIPTS = {
    "ppo_continuous_action": (
        "box",
        "--total-timesteps 256 --num-steps 128 --num-minibatches 2 --learning-rate 0.01",
    ),
    "dqn": ("discrete", f"{OFF_POLICY} --train-frequency 1"),
    "c51": ("discrete", f"{OFF_POLICY} --train-frequency 1 --n-atoms 5"),
    "ddpg_continuous_action": ("box", OFF_POLICY),
    "td3_continuous_action": ("box", OFF_POLICY),
}


class Taken(Exception):
    """Carries an action out of CleanRL's loop."""


class OneStep(gymnasium.Wrapper):
    """Shows one observation, and ends the loop with the action that it gets."""

    def __init__(self, env, seen):
        super().__init__(env)
        self._seen = seen

    def reset(self, **_):
        return self._seen, {}

    def step(self, action):
        raise Taken(action)


def train(script, actions, flags):
    family = script.partition("_")[0]
    evaluation = importlib.import_module(f"cleanrl_utils.evals.{family}_eval")
    evaluate, called = evaluation.evaluate, {}

    def note(model_path, *_, **keywords):  # its own call would film ten episodes
        called.update(keywords, model_path=model_path)
        return []

    evaluation.evaluate = note
    sys.argv = [script, "--env-id", f"Puck-{actions}-v0", "--save-model", *flags.split()]
    variables = runpy.run_module(f"cleanrl.{script}", run_name="__main__", alter_sys=True)
    folder = (LARGE if family in ("ddpg", "td3") else TRAINED) / family
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    shutil.copy(called["model_path"], folder)
    [log] = Path(called["model_path"]).parent.glob("events.out.tfevents.*")
    shutil.copy(log, folder / "events.out.tfevents.0")
    called.update({name: 0 for name in ("epsilon", "exploration_noise") if name in called})
    if family == "ppo":
        statistics = variables["envs"].envs[0].get_wrapper_attr("obs_rms")
        np.savez(folder / "normaliser.npz", mean=statistics.mean, var=statistics.var)
        statistics.update = lambda _: None

    def play(seen):
        gymnasium.register("OneStep-v0", lambda: OneStep(Puck(actions), seen))

        def make_env(*arguments):
            env = variables["make_env"](*arguments)()
            if family == "ppo":  # the training's statistics, in place of new ones
                layer = env
                while not isinstance(layer, gymnasium.wrappers.NormalizeObservation):
                    layer = layer.env
                layer.obs_rms = statistics
            return lambda: env

        try:
            evaluate(make_env=make_env, env_id="OneStep-v0", capture_video=False, **called)
        except Taken as taken:
            return taken.args[0]

    record(folder, f"{script}.cleanrl_model", lambda: play, actions=actions)


def keep_seed(reset):
    """Gymnasium 0.29 has no `np_random_seed`."""

    def keeping(self, *, seed=None, options=None):
        self.np_random_seed = seed
        return reset(self, seed=seed, options=options)

    return keeping


def train_all():
    Puck.reset = keep_seed(Puck.reset)
    for actions in ("box", "discrete"):
        gymnasium.register(f"Puck-{actions}-v0", Puck, kwargs={"actions": actions})
    sample = torch.distributions.Normal.sample
    # PPO's evaluation samples with gradients on, and its training with them off.
    torch.distributions.Normal.sample = lambda self: (
        self.mean.detach() if torch.is_grad_enabled() else sample(self)
    )
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for script, (actions, flags) in SCRIPTS.items():
            train(script, actions, flags)


if __name__ == "__main__":
    train_all()
