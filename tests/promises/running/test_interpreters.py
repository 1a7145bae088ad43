import importlib.util
import json
import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import numpy as np
import pytest

import lanewise
from tests.kit.needs import ROOT, needs_python
from tests.kit.oracle import answers

DICE = f"{ROOT}/tests/kit/old_gym.py:Dice"


@pytest.fixture(scope="session")
def bare(tmp_path_factory):
    """A virtual environment with what a lane needs, and nothing else."""
    folder = tmp_path_factory.mktemp("bare")
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    for module, libraries in [("numpy", "numpy"), ("msgpack", "msgpack"), ("zmq", "pyzmq")]:
        source = Path(importlib.util.find_spec(module).origin).parent
        for name in (module, f"{libraries}.libs"):
            (packages / name).symlink_to(source.parent / name)
    return folder


async def test_a_lane_is_lent_nothing_else_of_the_drivers(runtime, bare, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", sysconfig.get_path("purelib"))
    result = await runtime.evaluate(
        DICE, "random", lane_python=bare, metrics=["prefix", "importable"], episodes=4
    )
    assert [r.metrics for r in result.episodes] == [{"prefix": str(bare), "importable": []}] * 4


async def test_the_old_interface_is_seeded_and_tells_truncation_apart(runtime, bare):
    settings = {"env_arg": {"weights": np.array([1.5, 0.5])}, "episodes": 20}
    there = await runtime.evaluate(DICE, lambda _: 0, lane_python=bare, **settings)
    for record in there.episodes:
        rolls = np.random.RandomState(record.seed).randint(6, size=4).tolist()
        played = rolls[: rolls.index(5) + 1] if 5 in rolls else rolls
        assert record.total_reward == 2 * sum(played)
        assert (record.terminated, record.truncated) == (5 in rolls, 5 not in rolls)
    assert answers(there) == answers(await runtime.evaluate(DICE, lambda _: 0, **settings))


def test_one_suite_mixes_interpreters_and_variables(cli, bare):
    (cli.folder / "suites").mkdir()
    (cli.folder / "suites/bare").symlink_to(bare)
    (cli.folder / "suites/mixed.toml").write_text(
        f"""agent = "random"\nepisodes = 4\nmetrics = ["prefix", "colour"]
        [[task]]\nname = "there"\nenv = "{DICE}"\npython = "bare"\nenv_var = {{ COLOUR = "red" }}
        [[task]]\nname = "here"\nenv = "{DICE}"
        """
    )
    cli("run suites/mixed.toml --out run")
    seen = {r.task: r.metrics for r in lanewise.load(cli.folder / "run").episodes}
    assert seen == {
        "there": {"prefix": str(cli.folder / "suites/bare"), "colour": "red"},
        "here": {"prefix": sys.prefix, "colour": None},
    }
    assert (
        "digest matches" in cli("replay run --task there --episode 2 --env-var COLOUR=red").stdout
    )
    changed = cli("run suites/mixed.toml --out run --env-var COLOUR=1.50", 2)
    assert 'env_var was {"COLOUR": "<secret-' in changed.stderr


async def test_devices_are_dealt_to_lanes(runtime):
    for gpus, dealt in [("3,5", {"3", "5"}), ([7], {"7"})]:
        result = await runtime.evaluate(DICE, "random", gpus=gpus, metrics=["gpu"], episodes=8)
        by_lane = {(record.lane, record.metrics["gpu"]) for record in result.episodes}
        assert len(by_lane) == 2
        assert {gpu for _, gpu in by_lane} == dealt


async def test_what_cannot_work_in_another_python_is_named(runtime, bare, tmp_path):
    venv.create(tmp_path / "empty", symlinks=True)
    for env, settings, message in [
        (DICE, {"lane_python": tmp_path / "empty"}, "pip install numpy msgpack pyzmq"),
        (DICE, {"lane_python": tmp_path / "absent"}, "there is no Python at"),
        (DICE, {"lane_python": "true"}, "does not run as Python"),
        (DICE, {"lane_python": bare, "in_process": True}, "leave --in-process out"),
        (DICE, {"env_var": {"A=B": "c"}}, "--env-var"),
        (DICE, {"gpus": "0,,1"}, "as in 0,1"),
        (lambda: None, {"lane_python": bare}, "name code as file.py:name"),
        ("CartPole-v1", {"lane_python": bare}, "neither Gymnasium nor gym"),
    ]:
        with pytest.raises(lanewise.InputError, match=message):
            await runtime.evaluate(env, "random", **settings)


PLAIN_LOOP = """
import gym, json, sys
env, totals = gym.make("CartPole-v1"), []
for seed in range(20):
    seen, done, total = env.reset(seed=seed), False, 0
    while not done:
        seen, reward, done, info = env.step(int(seen[2] + seen[3] > 0))
        total += reward
    totals.append([total, info.get("TimeLimit.truncated", False)])
json.dump(totals, sys.stdout)
"""


@needs_python("LANEWISE_OLD_GYM")
async def test_gym_0_23_on_python_3_9_scores_as_a_plain_loop_does(runtime, tmp_path):
    python = os.environ["LANEWISE_OLD_GYM"]
    result = await runtime.evaluate(
        "CartPole-v1",
        lambda seen: int(seen[2] + seen[3] > 0),
        lane_python=python,
        seeds="0-19",
        out=tmp_path,
    )
    expected = json.loads(subprocess.check_output([python, "-c", PLAIN_LOOP]))  # noqa: ASYNC221
    assert [[record.total_reward, record.truncated] for record in result.episodes] == expected
    assert {truncated for _, truncated in expected} == {True, False}
    versions = json.loads((tmp_path / "run.json").read_text())["tasks"][0]["versions"]
    assert (versions["python"][:3], versions["numpy"][0], versions["gym"]) == ("3.9", "1", "0.23.1")
    assert np.__version__.startswith("2")


@needs_python("LANEWISE_OLD_GYM")
def test_old_gym_takes_wrappers_adapters_and_a_camera(cli):
    cli(
        f"run --env Pendulum-v1 --agent random --lane-python {os.environ['LANEWISE_OLD_GYM']} "
        f"--wrapper ClipAction --adapter {ROOT}/tests/kit/old_gym.py:gentle "
        "--episodes 2 --max-steps 5 --video 1 --out run"
    )
    assert (cli.folder / "run/videos/episode-0.mp4").stat().st_size
    cli("verify run")


OWN_EVALUATION = """
import gymnasium, json, metaworld, numpy, sys
from metaworld.evaluation import evaluation
from metaworld.policies import ENV_POLICY_MAP

class Scripted:
    def reset(self, ended): pass
    def eval_action(self, seen):
        names = [list(metaworld.env_dict.MT10_V3)[row[39:].argmax()] for row in seen]
        return numpy.array([ENV_POLICY_MAP[n]().get_action(o[:39]) for n, o in zip(names, seen)])

envs = gymnasium.make_vec("Meta-World/MT10", seed=7, use_one_hot=True, task_select="pseudorandom")
goals = int(sys.argv[1])
for env in envs.envs:
    del env.get_wrapper_attr("tasks")[goals:]
envs.call("toggle_sample_tasks_on_reset", True)
json.dump(evaluation(Scripted(), envs, goals)[2:], sys.stdout)
"""


@needs_python("LANEWISE_METAWORLD")
def test_meta_world_scores_as_its_own_evaluation_does(cli):
    python = os.environ["LANEWISE_METAWORLD"]
    with subprocess.Popen([python, "-c", OWN_EVALUATION, "4"], stdout=subprocess.PIPE) as own:
        cli(
            f"run {ROOT}/suites/metaworld-mt10.toml --lane-python {python} --out run --episodes 4 "
            "--task 'door-*' --task 'peg-*' --env-arg seed=7 --env-arg use_one_hot=true"
        )
        rates, returns = json.load(own.stdout)
    result = lanewise.load(cli.folder / "run")
    for task in ("door-open-v3", "peg-insert-side-v3"):
        totals = [record.total_reward for record in result.episodes if record.task == task]
        assert sorted(totals) == pytest.approx(sorted(returns[task]), rel=1e-5)  # it sums float32
        assert result.summary["tasks"][task]["success"]["rate"] == rates[task]
