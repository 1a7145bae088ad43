"""Statistics beside a checkpoint are applied only if they are its own, in really trained runs."""

import shutil

import gymnasium
import numpy as np
import pytest

import lanewise
from tests.kit.needs import needs
from tests.kit.onnx_models import SCORES, linear_model
from tests.kit.oracle import outcome, plain_loop

pytestmark = [needs("stable_baselines3"), pytest.mark.filterwarnings("ignore")]

ENV = "CartPole-v1"


def train(name, folder, normalised=True, seed=0, steps=256, callback=None, **keywords):
    """Save `name`.zip and, if it is normalised, vecnormalize.pkl. Return the model."""
    import stable_baselines3
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    env = make_vec_env(ENV, seed=seed)
    env = VecNormalize(env, **keywords) if normalised else env
    own = {"n_steps": 64} if name != "DQN" else {"buffer_size": 999, "learning_starts": 999}
    model = getattr(stable_baselines3, name)("MlpPolicy", env, seed=seed, **own)
    model.learn(steps, callback).save(folder / name)
    if normalised:
        env.save(folder / "vecnormalize.pkl")
    return model


async def assert_plays_as(runtime, path, model, statistics=None, **settings):
    def policy(seen):
        seen = statistics.normalize_obs(seen) if statistics else seen
        return model.predict(seen, deterministic=True)[0]

    result = await runtime.evaluate(ENV, path, episodes=3, batch_size=1, **settings)
    env = gymnasium.make(ENV)
    assert [outcome(r) for r in result.episodes] == [
        plain_loop(env, policy, r.seed) for r in result.episodes
    ]


@pytest.mark.parametrize("name", ["PPO", "DQN"])
async def test_a_checkpoint_needs_the_statistics_that_it_was_trained_with(runtime, tmp_path, name):
    model, path = train(name, tmp_path), tmp_path / f"{name}.zip"
    await assert_plays_as(runtime, path, model, model.get_vec_normalize_env())
    (tmp_path / "vecnormalize.pkl").unlink()
    with pytest.raises(lanewise.InputError, match=r"trained under VecNormalize.*=PATH.*=false"):
        await runtime.evaluate(ENV, path)
    await assert_plays_as(runtime, path, model, agent_arg={"vecnormalize": False})


async def test_another_runs_statistics_are_not_applied(runtime, tmp_path, caplog):
    plain, dqn = (train(name, tmp_path, normalised=False) for name in ("A2C", "DQN"))
    await assert_plays_as(runtime, tmp_path / "DQN.zip", dqn)
    train("PPO", tmp_path)
    await assert_plays_as(runtime, tmp_path / "A2C.zip", plain)
    assert "A2C.zip was trained without VecNormalize" in caplog.text
    with pytest.raises(lanewise.InputError, match=r"may not belong.*vecnormalize\.pkl;.*=false"):
        await runtime.evaluate(ENV, tmp_path / "DQN.zip")


async def test_statistics_that_a_later_run_has_overwritten_are_refused(runtime, tmp_path):
    train("A2C", tmp_path)
    train("PPO", tmp_path, seed=1)
    with pytest.raises(lanewise.InputError, match=r"saved with PPO\.zip"):
        await runtime.evaluate(ENV, tmp_path / "A2C.zip")
    (tmp_path / "PPO.zip").unlink()
    with pytest.raises(lanewise.InputError, match="not as it was when that training ended"):
        await runtime.evaluate(ENV, tmp_path / "A2C.zip")


@pytest.mark.parametrize("name", ["A2C", "DQN"])
async def test_the_usual_ways_of_saving_a_run_are_taken(runtime, tmp_path, name):
    from stable_baselines3.common.callbacks import CheckpointCallback
    from stable_baselines3.common.evaluation import evaluate_policy

    periodic = CheckpointCallback(128, tmp_path, save_vecnormalize=True)
    model = train(name, tmp_path, callback=periodic)
    statistics = model.get_vec_normalize_env()
    for steps in (128, 256):
        await runtime.evaluate(ENV, tmp_path / f"rl_model_{steps}_steps.zip", episodes=1)
    if name == "A2C":
        best = shutil.copy(tmp_path / "rl_model_128_steps.zip", tmp_path / "best_model.zip")
        await assert_plays_as(runtime, best, type(model).load(best), statistics)
    evaluate_policy(model, statistics, 1)
    statistics.save(tmp_path / "vecnormalize.pkl")
    await assert_plays_as(runtime, tmp_path / f"{name}.zip", model, statistics)


async def test_statistics_of_rewards_alone_change_nothing(runtime, tmp_path):
    await assert_plays_as(runtime, tmp_path / "A2C.zip", train("A2C", tmp_path, norm_obs=False))


@needs("onnx", "onnxruntime")
async def test_an_export_takes_only_statistics_that_have_its_name(runtime, tmp_path):
    statistics = train("A2C", tmp_path).get_vec_normalize_env()
    path = linear_model(tmp_path / "policy.onnx", SCORES, "free")
    with pytest.raises(lanewise.InputError, match=r"may not belong.*vecnormalize\.pkl;.*=false"):
        await runtime.evaluate(ENV, path)

    class Linear:
        def predict(self, seen, deterministic):
            return np.argmax(seen @ SCORES), None

    statistics.save(tmp_path / "policy_vecnormalize.pkl")
    await assert_plays_as(runtime, path, Linear(), statistics)
