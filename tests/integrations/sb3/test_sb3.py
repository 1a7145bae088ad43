import importlib
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from scipy import stats

import lanewise
from lanewise_lanes.integrations.sb3.observations import StackedFrames
from tests.kit import envs
from tests.kit.needs import needs
from tests.kit.oracle import answers, outcome, plain_loop

pytestmark = needs("stable_baselines3", "sb3_contrib")


def pendulum():
    return gymnasium.make("Pendulum-v1", max_episode_steps=20)


def cartpole():
    return gymnasium.make("CartPole-v1")


def untrained(name, env, path, policy="MlpPolicy", **keywords):
    package, _, algorithm = name.rpartition(".")
    cls = getattr(importlib.import_module(package or "stable_baselines3"), algorithm)
    model = cls(policy, env, seed=0, device="cpu", **keywords)
    model.save(path)
    return model


def own_policy(model, env):
    """One episode's policy, through the model's own `predict`."""
    state = None

    def policy(observation):
        nonlocal state
        masks = {"action_masks": env.action_masks()} if hasattr(env, "action_masks") else {}
        action, state = model.predict(observation, state, deterministic=True, **masks)
        return action

    return policy


@pytest.mark.parametrize(
    ("name", "make", "keywords"),
    [
        ("PPO", cartpole, {}),
        ("PPO", pendulum, {"use_sde": True}),
        ("A2C", lambda: envs.Masked("key"), {"policy": "MultiInputPolicy"}),
        ("DQN", cartpole, {"buffer_size": 1}),
        ("SAC", pendulum, {"buffer_size": 1}),
        ("TD3", pendulum, {"buffer_size": 1}),
        ("DDPG", pendulum, {"buffer_size": 1}),
        ("sb3_contrib.TQC", pendulum, {"buffer_size": 1}),
        ("sb3_contrib.QRDQN", cartpole, {"buffer_size": 1}),
        ("sb3_contrib.MaskablePPO", envs.Masked, {}),
        ("sb3_contrib.RecurrentPPO", pendulum, {"policy": "MlpLstmPolicy"}),
    ],
)
async def test_a_checkpoint_plays_as_its_own_model_does(runtime, tmp_path, name, make, keywords):
    path, env = tmp_path / "model.zip", make()
    model = untrained(name, make(), path, **keywords)
    alone = await runtime.evaluate(make, path, episodes=4, batch_size=1)
    expected = [plain_loop(env, own_policy(model, env), r.seed) for r in alone.episodes]
    assert list(map(outcome, alone.episodes)) == expected
    sampled = {"episodes": 12, "batch_size": 4, "agent_arg": {"deterministic": False}}
    one = await runtime.evaluate(make, path, **sampled)
    other = await runtime.evaluate(make, path, slots=3, placement="driver", **sampled)
    assert answers(one) == answers(other)
    assert {record.status for record in one.episodes} == {"done"}


async def test_samples_follow_the_policys_distribution(runtime, tmp_path):
    def make():
        return envs.Sampled(spaces.Discrete(1), spaces.Box(-9, 9, (1,)))

    untrained("PPO", make(), tmp_path / "model.zip", policy_kwargs={"log_std_init": np.log(0.5)})
    result = await runtime.evaluate(
        make, tmp_path / "model.zip", agent_arg={"deterministic": False}, metrics=["action"]
    )
    actions = [record.metrics["action"][0] for record in result.episodes]
    assert stats.kstest(actions, stats.norm(0, 0.5).cdf).pvalue > 0.01


async def test_statistics_are_applied_as_vecnormalize_applies_them(runtime, tmp_path):
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    normalised = VecNormalize(DummyVecEnv([pendulum]), clip_obs=1.5)
    normalised.obs_rms.update(np.random.default_rng(0).normal(0.3, 0.5, (50, 3)))
    normalised.save(tmp_path / "elsewhere.pkl")
    model = untrained("PPO", normalised, tmp_path / "model.zip")
    arguments = {"vecnormalize": tmp_path / "elsewhere.pkl"}
    result = await runtime.evaluate(
        pendulum, tmp_path / "model.zip", agent_arg=arguments, episodes=3, batch_size=1
    )

    def policy(observation):
        return model.predict(normalised.normalize_obs(observation), deterministic=True)[0]

    assert [outcome(r) for r in result.episodes] == [
        plain_loop(pendulum(), policy, r.seed) for r in result.episodes
    ]


async def test_a_cut_off_checkpoint_is_bad_input(runtime, tmp_path):
    path = tmp_path / "model.zip"
    untrained("PPO", cartpole(), path)
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(lanewise.InputError, match="not a whole Stable-Baselines3 checkpoint"):
        await runtime.evaluate(cartpole, path)


async def test_other_bounds_of_actions_are_refused_until_the_user_chooses(runtime, tmp_path):
    narrow = gymnasium.wrappers.RescaleAction(pendulum(), np.float32(-1), np.float32(1))
    model = untrained("SAC", narrow, path := tmp_path / "model.zip", buffer_size=1)
    with pytest.raises(lanewise.InputError, match=r"rescale=true.*rescale=false") as refusal:
        await runtime.evaluate(pendulum, path, episodes=1)
    assert f"{narrow.action_space}, but the environment has {pendulum().action_space}" in str(
        refusal.value
    )
    for rescale, env in [(True, narrow), (False, pendulum())]:
        result = await runtime.evaluate(pendulum, path, episodes=1, agent_arg={"rescale": rescale})
        (record,) = result.episodes
        expected = plain_loop(env, own_policy(model, env), record.seed)[0]
        assert record.total_reward == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("name", "keywords"), [("PPO", {}), ("SAC", {"buffer_size": 1})])
async def test_gsde_keeps_one_matrix_for_an_episode(runtime, tmp_path, name, keywords):
    import torch

    model = untrained(name, pendulum(), path := tmp_path / "model.zip", use_sde=True, **keywords)
    result = await runtime.evaluate(pendulum, path, episodes=3, agent_arg={"deterministic": False})
    noise = getattr(model.policy, "actor", model.policy).action_dist
    model.policy.reset_noise()
    for record in result.episodes:
        spread = noise.weights_dist.scale.detach()
        draws = np.random.default_rng([record.seed, 1]).standard_normal(spread.shape, np.float32)
        noise.exploration_mat = spread * torch.from_numpy(draws)
        expected = plain_loop(pendulum(), lambda seen: model.predict(seen)[0], record.seed)[0]
        assert record.total_reward == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("order", [1, -1])
async def test_pixels_of_another_range_are_refused(runtime, tmp_path, order):
    own, given = [spaces.Box(0, 255, (3, 8, 8), np.uint8), spaces.Box(0, 1, (3, 8, 8))][::order]
    untrained("PPO", envs.Sampled(own, spaces.Discrete(2)), tmp_path / "model.zip")
    with pytest.raises(lanewise.InputError) as refusal:
        await runtime.evaluate(
            lambda: envs.Sampled(given, spaces.Discrete(2)), tmp_path / "model.zip"
        )
    assert f"{own}, but the environment has {given}" in str(refusal.value)


async def test_the_users_own_classes_load_as_stable_baselines3_loads_them(runtime, tmp_path):
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import DummyVecEnv

    from tests.integrations.sb3 import own_vec_env as own

    arguments = {"generator": np.random.default_rng(5), "space": spaces.Box(-3, 3, (3,))}
    keywords = {"features_extractor_class": own.Extractor, "features_extractor_kwargs": arguments}
    normalised = own.Halving(DummyVecEnv([pendulum]))
    normalised.save(tmp_path / "vecnormalize.pkl")
    untrained("PPO", normalised, path := tmp_path / "model.zip", own.Policy, policy_kwargs=keywords)
    model = PPO.load(path)

    def policy(observation):
        return model.predict(normalised.normalize_obs(observation), deterministic=True)[0]

    result = await runtime.evaluate(pendulum, path, episodes=2, batch_size=1)
    assert [outcome(r) for r in result.episodes] == [
        plain_loop(pendulum(), policy, r.seed) for r in result.episodes
    ]


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(0, 255, (1, 6, 5), np.uint8),
        spaces.Dict(eye=spaces.Box(0, 255, (6, 5, 3), np.uint8), grid=spaces.Box(0, 1, (2, 3))),
    ],
)
def test_frames_are_stacked_as_vecframestack_stacks_them(space):
    from stable_baselines3.common.vec_env.stacked_observations import StackedObservations

    theirs, ours = StackedObservations(1, 3, space), StackedFrames(3, space)
    assert ours.space == theirs.stacked_observation_space
    space.seed(0)
    rows, batch = batch_space(space, 1), SimpleNamespace(memory=[{}])
    for step in range(8):
        seen, is_first = rows.sample(), step % 5 == 0
        expected = theirs.reset(seen) if is_first else theirs.update(seen, [False], [{}])[0]
        np.testing.assert_equal(ours(seen, batch, [is_first]), expected)


class Rounding(gymnasium.ActionWrapper):
    action_space = spaces.Box(-2, 2, (1,), np.int64)

    def action(self, action):
        return np.round(200 * action).clip(-2, 2)


async def test_floats_for_a_box_of_integers_reach_the_environment(runtime, tmp_path):
    env = Rounding(pendulum())
    model = untrained("PPO", env, path := tmp_path / "model.zip")
    result = await runtime.evaluate(pendulum, path, wrapper=Rounding, episodes=2, batch_size=1)
    expected = [plain_loop(env, own_policy(model, env), r.seed) for r in result.episodes]
    assert list(map(outcome, result.episodes)) == expected


@needs("ale_py")
async def test_clipped_single_lives_are_whole_games_or_are_warned_of(runtime):
    from stable_baselines3.common.atari_wrappers import AtariWrapper

    play = {"env": "BreakoutNoFrameskip-v4", "agent": "random", "episodes": 1}
    whole = await runtime.evaluate(**play, wrapper=AtariWrapper)
    hidden = await runtime.evaluate(**play, wrapper=lambda env: AtariWrapper(env))
    assert whole.episodes[0].steps > 3 * hidden.episodes[0].steps
    assert whole.summary["warnings"] == []
    assert "not the game's score" in hidden.summary["warnings"][0]
