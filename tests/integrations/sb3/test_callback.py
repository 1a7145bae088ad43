import gymnasium
import numpy as np
import pytest

import lanewise
from tests.kit.needs import needs

pytestmark = [needs("stable_baselines3"), pytest.mark.filterwarnings("ignore")]


def trained(env, callback=None, steps=192):
    from stable_baselines3 import PPO

    return PPO("MlpPolicy", env, n_steps=64, n_epochs=1, seed=0).learn(steps, callback)


def test_each_snapshot_scores_as_the_model_did_then_and_training_is_unchanged(tmp_path, caplog):
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common import callbacks, vec_env
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    from lanewise.sb3 import EvalCallback

    def make(training):
        # Around the Monitor, so it must not change the score.
        clip = {"wrapper_class": lambda env: gymnasium.wrappers.ClipReward(env, -1, 1)}
        env = make_vec_env("Pendulum-v1", monitor_dir=str(tmp_path / "monitor"), **clip)
        return vec_env.VecFrameStack(vec_env.VecNormalize(env, training=training), 2)

    expected, env = [], make(False)

    class InPlace(callbacks.BaseCallback):
        def _on_step(self):
            if self.n_calls % 64 == 0:
                vec_env.sync_envs_normalization(self.training_env, env)
                expected.append([])
                for seed in (3, 4):
                    env.seed(seed)
                    expected[-1].append(evaluate_policy(self.model, env, 1)[0])
            return True

    paths = {"log_path": tmp_path, "best_model_save_path": tmp_path}
    ours = EvalCallback(make(False), n_eval_episodes=2, eval_freq=64, seeds=[3, 4], **paths)
    one, other = trained(make(True), ours), trained(make(True), InPlace())
    assert all(map(torch.equal, one.policy.parameters(), other.policy.parameters()))
    saved = np.load(tmp_path / "evaluations.npz")
    assert (saved["timesteps"].tolist(), saved["ep_lengths"].shape) == ([64, 128, 192], (3, 2))
    np.testing.assert_allclose(saved["results"], expected, rtol=1e-5)
    best = np.mean(expected, axis=1).argmax()
    assert PPO.load(tmp_path / "best_model.zip").num_timesteps == saved["timesteps"][best]
    assert (tmp_path / "best_model_vecnormalize.pkl").is_file()
    assert not caplog.messages


def test_the_files_log_keys_and_stopping_are_those_of_the_original(tmp_path):
    from stable_baselines3 import PPO
    from stable_baselines3.common import callbacks, logger

    from lanewise.sb3 import EvalCallback

    class Succeeds(gymnasium.Wrapper):
        def step(self, action):
            return *self.env.step(action)[:4], {"is_success": True}

    found = []
    for kind in (callbacks.EvalCallback, EvalCallback):
        folder = tmp_path / kind.__module__
        model = PPO("MlpPolicy", "CartPole-v1", n_steps=64, n_epochs=1, seed=0)
        model.set_logger(logger.configure(str(folder), ["csv"]))
        stop = callbacks.StopTrainingOnRewardThreshold(1)
        env = Succeeds(gymnasium.make("CartPole-v1"))
        model.learn(6400, kind(env, stop, None, 2, 64, str(folder), str(folder)))
        assert model.num_timesteps <= 5 * 64
        keys = (folder / "progress.csv").read_text().split()[0].split(",")
        files = sorted(path.name for path in folder.iterdir())
        columns = sorted(np.load(folder / "evaluations.npz"))
        found.append((sorted(key for key in keys if "eval/" in key), files, columns))
    assert found[0] == found[1]


def scores(env, after_building=lambda: None, train_on="Pendulum-v1"):
    """One seed's score by our callback, and then by Stable-Baselines3's on the same `env`."""
    from stable_baselines3 import PPO
    from stable_baselines3.common import callbacks

    from lanewise.sb3 import EvalCallback

    found = []
    for kind, settings in [
        (EvalCallback, {"seeds": [3], "lanes": 1}),
        (callbacks.EvalCallback, {}),
    ]:
        callback = kind(env, n_eval_episodes=1, eval_freq=8, **settings)
        after_building()
        env.seed(3)
        model = PPO("MlpPolicy", train_on, n_steps=8, batch_size=8, n_epochs=1, seed=0)
        model.policy.action_net.weight.data *= 100
        model.learn(8, callback)
        found.append(callback.last_mean_reward)
    return found


def test_the_score_follows_every_layer_of_eval_env_as_it_is_when_scored():
    from stable_baselines3.common import vec_env
    from stable_baselines3.common.env_util import make_vec_env

    halve = {"wrapper_class": lambda env: gymnasium.wrappers.TransformReward(env, lambda r: r / 2)}
    monitored = vec_env.VecMonitor(make_vec_env("Pendulum-v1", **halve))
    env = vec_env.VecNormalize(monitored, training=False, clip_obs=1.5)
    env.obs_rms.update(np.random.default_rng(0).normal(0.3, 0.5, (50, 3)))
    ours, theirs = scores(env, lambda: env.env_method("set_wrapper_attr", "g", 2.0))
    assert ours == pytest.approx(theirs, rel=1e-4)


@needs("mujoco")
def test_a_change_to_a_mujoco_model_is_copied():
    from stable_baselines3.common.env_util import make_vec_env

    env = make_vec_env("Hopper-v5", env_kwargs={"max_episode_steps": 20})
    env.envs[0].unwrapped.model.opt.gravity[2] = -1
    ours, theirs = scores(env, train_on="Hopper-v5")
    assert ours == pytest.approx(theirs, rel=1e-4)


@pytest.mark.parametrize(
    "name", ["CartPole-v1", pytest.param("LunarLander-v3", marks=needs("Box2D"))]
)
def test_the_users_environments_are_never_reset_or_stepped(name):
    import torch
    from stable_baselines3.common.env_util import make_vec_env

    from lanewise.sb3 import EvalCallback

    shared = make_vec_env(name, 2, seed=0)
    callback = EvalCallback(shared, n_eval_episodes=1, eval_freq=32, lanes=1, max_steps=5)
    assert [each.total_steps for each in shared.envs] == [0, 0]
    one, other = trained(shared, callback, 128), trained(make_vec_env(name, 2, seed=0), None, 128)
    assert [each.total_steps for each in shared.envs] == [64, 64]
    assert all(map(torch.equal, one.policy.parameters(), other.policy.parameters()))


@needs("Box2D")
def test_a_change_that_no_copy_keeps_is_refused():
    from lanewise.sb3 import EvalCallback

    env = gymnasium.make("BipedalWalker-v3")
    EvalCallback(env)
    env.unwrapped.world.gravity = (0, -1)
    with pytest.raises(lanewise.InputError, match="plays differently"):
        EvalCallback(env)


def test_an_environment_that_lanes_would_score_differently_is_refused():
    from stable_baselines3.common import vec_env
    from stable_baselines3.common.env_util import make_vec_env

    from lanewise.sb3 import EvalCallback

    mixed = make_vec_env("Pendulum-v1", 2)
    mixed.env_method("set_wrapper_attr", "g", 2.0, indices=1)
    for env, words in [
        (mixed, "play differently"),
        (vec_env.VecNormalize(make_vec_env("Pendulum-v1")), "training=False"),
        (
            vec_env.VecMonitor(vec_env.VecNormalize(make_vec_env("Pendulum-v1"))),
            "norm_reward=False",
        ),
    ]:
        with pytest.raises(lanewise.InputError, match=words):
            trained("Pendulum-v1", EvalCallback(env))
    stacked = vec_env.VecFrameStack(vec_env.DummyVecEnv([lambda: gymnasium.make("CartPole-v1")]), 2)
    with pytest.raises(lanewise.InputError, match="cannot follow this VecFrameStack"):
        trained(vec_env.VecNormalize(stacked), EvalCallback("CartPole-v1"))


def test_make_vec_env_gives_what_it_gives_with_its_own_vector(tmp_path):
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.monitor import Monitor, load_results

    from lanewise.sb3 import VecEnv

    played = []
    for kind, settings in [(None, {}), (VecEnv, {"lanes": 1})]:
        folder = tmp_path / str(len(played))
        envs = make_vec_env(
            "CartPole-v1", 3, 5, monitor_dir=str(folder), vec_env_cls=kind, vec_env_kwargs=settings
        )
        steps = [envs.reset(), *(envs.step(np.array([0, 1, 1]))[:3] for _ in range(30))]
        facts = envs.env_is_wrapped(Monitor), envs.render_mode
        envs.close()
        files = sorted(path.name for path in folder.iterdir())
        played.append([steps, facts, files, sorted(load_results(str(folder)).r)])
    np.testing.assert_equal(*played)
