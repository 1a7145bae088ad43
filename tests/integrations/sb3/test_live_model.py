import pickle

import gymnasium
import numpy as np
import pytest

import lanewise
from tests.kit.needs import needs

pytestmark = [needs("stable_baselines3"), pytest.mark.filterwarnings("ignore")]

ENV, SEEDS = "Pendulum-v1", [3, 4]


def stacked(training=True):
    from stable_baselines3.common import env_util, vec_env

    normalised = vec_env.VecNormalize(env_util.make_vec_env(ENV), training=training)
    return vec_env.VecFrameStack(normalised, 2)


def trained():
    from stable_baselines3 import PPO

    return PPO("MlpPolicy", stacked(), n_steps=64, n_epochs=1, seed=0).learn(128)


async def rewards(runtime, model, **settings):
    result = await runtime.evaluate(ENV, model, seeds=SEEDS, batch_size=2, **settings)
    return [record.total_reward for record in result.episodes]


async def test_a_live_model_scores_as_evaluate_policy_does_and_is_left_as_it_was(runtime):
    import torch
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.vec_env import sync_envs_normalization

    model, expected = trained(), []
    model.seed = None  # so that nothing but Lanewise puts the generators back

    def state():
        counted = model.get_vec_normalize_env().obs_rms.count
        return pickle.dumps([torch.get_rng_state().numpy(), np.random.get_state(), counted])  # noqa: NPY002

    before, ours = state(), await rewards(runtime, model)
    assert await rewards(runtime, model, agent_arg={"deterministic": False}) != ours
    assert state() == before
    sync_envs_normalization(model.env, env := stacked(training=False))
    for seed in SEEDS:
        env.seed(seed)
        expected.append(evaluate_policy(model, env, 1)[0])
    assert ours == pytest.approx(expected, rel=1e-5)


async def test_a_loaded_model_without_its_statistics_is_refused(runtime, tmp_path):
    model = trained()
    model.save(tmp_path / "model")
    model.get_vec_normalize_env().save(statistics := str(tmp_path / "statistics.pkl"))
    for env, words in [(None, "has none now"), (stacked(), "has seen no step")]:
        loaded = type(model).load(tmp_path / "model", env)
        with pytest.raises(lanewise.InputError, match=words):
            await rewards(runtime, loaded)
    given = await rewards(runtime, loaded, agent_arg={"vecnormalize": statistics})
    assert given == await rewards(runtime, model)


def test_a_vector_wrapper_that_lanes_cannot_follow_is_refused():
    from stable_baselines3 import PPO
    from stable_baselines3.common import vec_env

    class Doubling(vec_env.VecCheckNan):
        pass

    model = PPO("MlpPolicy", Doubling(vec_env.DummyVecEnv([lambda: gymnasium.make(ENV)])))
    with pytest.raises(lanewise.InputError, match="cannot follow this Doubling"):
        lanewise.run(ENV, model)
