"""Checkpoints that RL Zoo has just trained play as its own loading code plays them."""

import subprocess
import sys

import numpy as np
import pytest

from lanewise_lanes.wire.codec import read_entries
from tests.kit.needs import ROOT, needs
from tests.kit.oracle import answers

pytestmark = needs("rl_zoo3", "ale_py")

CONFIG = """
Pendulum-v1:
  policy: MlpPolicy
  n_timesteps: 512
  n_envs: 2
  n_steps: 64
  learning_rate: 0.01
  normalize: "dict(norm_obs=True, norm_reward=False)"
  frame_stack: 3
  env_wrapper:
    - sb3_contrib.common.wrappers.TimeFeatureWrapper
    - gymnasium.wrappers.ClipReward:
        min_reward: -1
atari:
  policy: CnnPolicy
  policy_kwargs: "dict(features_extractor_kwargs=dict(features_dim=16), ortho_init=False)"
  n_timesteps: 96
  n_steps: 32
  batch_size: 32
  n_epochs: 1
  frame_stack: 4
  env_wrapper:
    - stable_baselines3.common.atari_wrappers.AtariWrapper
"""
RUNS = {
    "Pendulum-v1": "--save-freq 256 --eval-freq 256 --env-kwargs g:7.0",
    "BreakoutNoFrameskip-v4": "--save-freq 32 --eval-freq 64",
}
SEEDS = [3, 11]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Each checkpoint's episodes by the zoo. It patches Gymnasium, so it has its own process."""
    folder = tmp_path_factory.mktemp("zoo")
    (folder / "ppo.yml").write_text(CONFIG)
    runs = [f"--env {env} {flags}" for env, flags in RUNS.items()]
    subprocess.run(
        [sys.executable, ROOT / "tests/integrations/sb3/rl_zoo.py", *runs], cwd=folder, check=True
    )
    return {folder / k: v for k, v in np.load(folder / "episodes.npz").items()}


@pytest.mark.parametrize("env", RUNS)
@pytest.mark.parametrize("kind", ["final", "best_model", "rl_model"])
async def test_each_episode_is_the_zoos_own(runtime, trained, tmp_path, env, kind):
    prefix = env if kind == "final" else kind
    (path,) = (each for each in trained if env in each.parent.name and each.name.startswith(prefix))
    expected = trained[path]
    result = await runtime.evaluate(
        agent=path, seeds=SEEDS, batch_size=1, record_trajectories=True, out=tmp_path
    )
    for record in result.episodes:
        own = expected[expected[:, 0] == record.seed]
        entries = read_entries(tmp_path / f"trajectories/episode-{record.episode}.msgpack")
        actions = [entry["action"] for entry in entries if "action" in entry]
        assert np.ravel(actions).tolist() == own[:, 1].tolist()
        assert record.total_reward == pytest.approx(own[-1, 2], abs=1e-6)  # Monitor rounds


async def test_an_atari_game_is_the_same_after_one_that_was_cut_short(runtime, trained):
    path = next(each for each in trained if each.name.startswith("Breakout"))
    settings = {"agent": path, "episodes": 4, "batch_size": 2, "max_steps": 60}
    reused = await runtime.evaluate(**settings, slots=1)
    fresh = await runtime.evaluate(**settings, fresh_env=True, placement="driver")
    assert answers(reused) == answers(fresh)
