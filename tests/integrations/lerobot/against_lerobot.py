"""Checks that need LeRobot itself. test_lerobot.py runs them in its Python, in one process."""
# ruff: noqa: E402

import json
import shutil
import subprocess
import sys
from collections import defaultdict
from dataclasses import asdict
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest

import lanewise
from lanewise_lanes.integrations.lerobot.release import import_lerobot

import_lerobot("policies", "scripts.lerobot_eval")  # which is quicker than a plain import

import torch
from gym_pusht.envs import PushTEnv
from lerobot import envs, policies, processor
from lerobot.configs import PreTrainedConfig
from lerobot.scripts import lerobot_eval

from lanewise_lanes.integrations.lerobot import files as lerobot_files
from lanewise_lanes.integrations.lerobot import policy as lerobot_policy
from lanewise_lanes.integrations.lerobot import simulator
from lanewise_lanes.loading.listing import Request
from tests.integrations.lerobot.checkpoints import FEATURES, save
from tests.integrations.lerobot.uneven import steps_for

torch.set_num_threads(1)  # as in the lanes
UNEVEN = f"{Path(__file__).with_name('uneven.py')}:Uneven"
SEED = 72  # the first of three on which the untrained ACT moves the block


@pytest.fixture(scope="module")
def act(tmp_path_factory):
    return save(tmp_path_factory.mktemp("act"), env_options={"episode_length": 25})


@pytest.fixture
def played(monkeypatch):
    """The actions that PushT is given in this process, and where its block then is, by seed."""
    steps, step = defaultdict(list), PushTEnv.step

    def noting(env, action):
        result = step(env, action)
        steps[env.np_random_seed].append([*action, *env.block.position])
        return result

    def take():
        taken = {seed: np.array(each) for seed, each in steps.items()}
        steps.clear()
        return taken

    monkeypatch.setattr(PushTEnv, "step", noting)
    return take


def run(agent, env=None, episodes=1, **options):
    seeds = range(SEED, SEED + episodes)
    return lanewise.run(env, agent, in_process=True, seeds=seeds, self_check=False, **options)


def assert_same_play(ours, theirs):
    assert ours.keys() == theirs.keys()
    for seed in theirs:
        np.testing.assert_allclose(ours[seed], theirs[seed], rtol=1e-5, atol=1e-3)


def plain_loop(checkpoint, seeds):
    """Play each episode alone with LeRobot's `select_action`, after seeding torch."""
    config = PreTrainedConfig.from_pretrained(folder := checkpoint / "pretrained_model")
    policy = policies.get_policy_class(config.type).from_pretrained(folder)
    before, after = policies.make_pre_post_processors(config, folder)
    processor.bind_relative_anchor(policy, before)
    env = envs.make_task_env(envs.make_env_config("pusht"))
    for seed in seeds:
        torch.manual_seed(seed), policy.reset(), before.reset(), after.reset()
        observation, _ = env.reset(seed=[seed])
        for _ in range(steps_for(seed)):
            action = policy.select_action(before(envs.prepare_canonical_observation(observation)))
            observation = env.step(after(action).numpy())[0]


@pytest.mark.parametrize("options", [{}, {"n_action_steps": 1, "temporal_ensemble_coeff": 0.01}])
def test_act_plays_as_in_lerobot_eval(act, options, played, tmp_path, monkeypatch):
    flags = {
        "policy.path": act / "pretrained_model", "env.type": "pusht", "env.episode_length": 25,
        "eval.n_episodes": 3, "eval.batch_size": 3, "eval.use_async_envs": "false", "seed": SEED,
        "output_dir": tmp_path, **{f"policy.{name}": value for name, value in options.items()},
    }  # fmt: skip
    monkeypatch.setattr(sys, "argv", ["lerobot-eval", *(f"--{k}={v}" for k, v in flags.items())])
    monkeypatch.setattr(lerobot_eval, "write_video", lambda *_: None)
    lerobot_eval.eval_main()
    expected = json.loads((tmp_path / "eval_info.json").read_text())["per_task"][0]["metrics"]
    theirs = played()
    assert all(np.ptp(steps[:, 2:], axis=0).max() > 1 for steps in theirs.values())  # it moves

    records = run(act, episodes=3, slots=3, agent_arg=options).episodes  # no prefix, and no env
    assert_same_play(played(), theirs)
    assert [r.total_reward for r in records] == pytest.approx(expected["sum_rewards"], rel=1e-5)
    assert [r.metrics["max_reward"] for r in records] == pytest.approx(
        expected["max_rewards"], 1e-5
    )
    assert [r.success for r in records] == expected["successes"]


def test_diffusion_plays_as_a_plain_loop_and_the_same_in_two_lanes(played, tmp_path, monkeypatch):
    checkpoint = save(tmp_path, "diffusion")
    plain_loop(checkpoint, range(SEED, SEED + 6))
    theirs, plans = played(), []
    predict = (kind := policies.get_policy_class("diffusion")).predict_action_chunk
    monkeypatch.setattr(kind, "predict_action_chunk", lambda *a: plans.append(1) or predict(*a))
    one = run(f"lerobot:{checkpoint}", "lerobot:pusht", episodes=6, slots=4, wrapper=UNEVEN)
    assert_same_play(played(), theirs)
    assert len(plans) <= sum(-(-len(steps) // 4) for steps in theirs.values()) / 2  # they share

    command = f"run --agent lerobot:{checkpoint} --env lerobot:pusht --lanes 2"
    flags = f"--seeds {SEED}-{SEED + 5} --wrapper {UNEVEN} --out {tmp_path / 'two'}"
    subprocess.run([sys.executable, "-m", "lanewise", *f"{command} {flags}".split()], check=True)
    two = lanewise.load(tmp_path / "two")
    assert [(r.digest, r.total_reward) for r in two.episodes] == [
        (r.digest, r.total_reward) for r in one.episodes
    ]
    loaded = json.loads((tmp_path / "two/run.json").read_text())["loaded"]["lanes"]
    for package in ("lerobot", "gym-pusht", "pymunk", "diffusers"):
        assert loaded[package] == metadata.version(package)


def test_a_policy_that_cannot_be_batched_keeps_episodes_apart(played, tmp_path):
    checkpoint = save(tmp_path, "vqbet", n_obs_steps=2)
    plain_loop(checkpoint, [SEED, SEED + 1])
    theirs = played()
    run(checkpoint, "lerobot:pusht", episodes=2, wrapper=UNEVEN)
    assert_same_play(played(), theirs)


def test_each_episode_has_its_own_processor_state(played, tmp_path):
    features = {**FEATURES["pusht"], "action": ((2,), 0, 50)}
    checkpoint = save(tmp_path, features=features, relative=True, n_action_steps=4)
    plain_loop(checkpoint, range(SEED, SEED + 3))
    theirs = played()
    for batched in (True, False):
        options = {"wrapper": UNEVEN, "slots": 2, "agent_arg": {"batched": batched}}
        run(checkpoint, "lerobot:pusht", episodes=3, **options)
        assert_same_play(played(), theirs)


def test_a_block_on_its_goal_is_a_success():
    env = PushTEnv()
    env.reset(options={"reset_to_state": [50, 50, 256, 256, np.pi / 4]})
    x, y = 2 * np.array([256, 256]) - env.block.position  # turning it has moved it
    options = {"reset_to_state": [50, 50, x, y, np.pi / 4]}
    (record,) = run("random", "lerobot:pusht", options=options).episodes
    assert (record.steps, record.success, record.metrics) == (1, True, {"max_reward": 1})


def test_other_cameras_are_refused_with_a_rename_that_works(played, tmp_path):
    features = {k.replace("image", "images.top"): v for k, v in FEATURES["pusht"].items()}
    checkpoint = save(tmp_path, features=features)
    with pytest.raises(lanewise.InputError) as refusal:
        run(checkpoint)
    assert "checkpoint has: observation.images.top (3x96x96)" in str(refusal.value)
    assert "environment has: observation.image (3x96x96)" in str(refusal.value)
    assert not played()
    rename_map = json.loads(str(refusal.value).rpartition("rename_map=")[2].rstrip("'"))
    (record,) = run(checkpoint, max_steps=2, agent_arg={"rename_map": rename_map}).episodes
    assert record.steps == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"env_arg": {"obs_type": "pixels"}}, "obs_type"),
        ({"env_arg": {"obs_type": "environment_state_agent_pos"}}, "observation.image is missing"),
        ({"env_arg": {"episode_lenght": 3}}, "Did you mean .?episode_length"),
        ({"env_arg": {"episode_length": "long"}}, "long.* Check --env-arg"),
        ({"env_arg": {"task": "PushU-v0"}}, "PushU"),
        ({"env": "lerobot:pushy", "env_arg": {"task_id": 0}}, "Did you mean .?pusht"),
        ({"env": "Pendulum-v1"}, "needs observations in a dict"),
        ({"agent_arg": {"n_action_step": 1}}, "Did you mean .?n_action_steps"),
        ({"agent_arg": {"n_action_steps": 99}}, "config.json is refused"),
        ({"agent_arg": {"dim_model": 64}}, "cannot be loaded"),
        ({"agent_arg": {"n_encoder_layers": 2}}, "lacks some of the policy's weights"),
        ({"agent_arg": {"use_vae": False}}, "does not use.*partial_weights=true"),
        ({"agent_arg": {"device": "abacus"}}, "device abacus cannot be used"),
    ],
)
def test_bad_input_is_refused_before_the_first_step(act, played, options, message):
    with pytest.raises(lanewise.InputError, match=message) as refusal:
        run(act, **options)
    assert not played()
    assert "Traceback" not in str(refusal.value)


def test_a_cut_file_of_weights_is_refused(act, tmp_path):
    folder = shutil.copytree(act / "pretrained_model", tmp_path / "cut")
    with open(folder / "model.safetensors", "r+b") as file:
        file.truncate(1 << 20)
    with pytest.raises(lanewise.InputError, match="Check that the files are whole"):
        lerobot_policy.Policy(folder, "cpu", None, {})


def test_the_images_the_prompt_and_the_limit_are_lerobots():
    theirs, ours = envs.make_task_env(envs.make_env_config("pusht")), simulator.find("pusht")()
    for seed in range(10):
        expected, observation = theirs.reset(seed=[seed])[0], ours.reset(seed=seed)[0]
        assert np.array_equal(observation["observation.image"], expected["observation.image"][0])
    assert observation["task"] == theirs.call("task_description")[0]
    assert ours._max_episode_steps == theirs.call("_max_episode_steps")[0]


def test_max_steps_lifts_lerobots_limit():
    result = lanewise.run("lerobot:pusht", "random", episodes=1, max_steps=303, in_process=True)
    assert (result.episodes[0].steps, result.summary["warnings"]) == (303, [])


def test_pusht_gives_the_same_rewards_to_the_last_bit():
    env, rewards = simulator.find("pusht")(), set()
    for _ in range(10):
        env.reset(seed=SEED + 2)
        rewards.add(tuple(env.step([280, 90 + 9 * step])[1] for step in range(10)))
    assert len(rewards) == 1
    assert len(set(*rewards)) > 1


def test_a_type_with_many_tasks_is_a_suite():
    arguments = {"task": "libero_goal,libero_10", "task_ids": [1, 4]}
    request = Request("libero", {"env_arg": arguments}, None, lambda call, *given: call(*given))
    tasks = simulator.list_tasks(request).tasks
    assert list(tasks) == ["libero_goal/1", "libero_goal/4", "libero_10/1", "libero_10/4"]
    env = simulator.find("libero")(**{**arguments, **tasks["libero_10/4"]["env_arg"]})
    assert (env.unwrapped._env.task_id, env._max_episode_steps) == (4, 520)


@pytest.mark.parametrize("env_type", lerobot_files.ENV_DEFAULTS)
def test_the_defaults_that_recipes_leave_out_are_lerobots(env_type):
    theirs = asdict(envs.make_env_config(env_type))
    assert lerobot_files.ENV_DEFAULTS[env_type].items() <= theirs.items()
