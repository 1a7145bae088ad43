"""A pattern's fields name each checkpoint's method, environment, training run and step."""

import csv
import io
import json

import numpy as np
import pytest

import lanewise
from lanewise.plan.sweep import named_agents
from tests.kit.needs import needs
from tests.kit.onnx_models import linear_model

LOGS = "logs/{method}/{env}/seed{run}/*_{step}_steps.onnx"
SHAPES = {"CartPole-v1": (4, 2), "MountainCar-v0": (2, 3)}
SUITE = """
episodes = 2
max_steps = 12
[[task]]
env = "CartPole-v1"
reference = [0, 12]
[[task]]
env = "MountainCar-v0"
reference = [-24, 0]
"""


@pytest.fixture(autouse=True)
def _in_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def touch(tmp_path, *paths):
    for path in paths:
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).touch()


def train(tmp_path, method, seeds=(1, 2), steps=(500,)):
    for env, shape in SHAPES.items():
        for seed in seeds:
            (folder := tmp_path / "logs" / method / env / f"seed{seed}").mkdir(parents=True)
            for step in steps:
                weights = np.random.default_rng([seed, step]).normal(size=shape).astype("f")
                linear_model(folder / f"model_{step}_steps.onnx", weights, "free")


@pytest.mark.parametrize(
    ("pattern", "path", "origin"),
    [
        (LOGS, "logs/a b/X-v1/seed07/rl_2_30_steps.onnx", ["a b", "X-v1", 7, 30]),
        ("{method}/{env}_{run}/{env}.onnx", "ppo/My_X-v1_2/My_X-v1.onnx", ["ppo", "My_X-v1", 2]),
        (
            "{method}-{env}-{run}-{step}.onnx",
            "td3-Hop-v5-1-1.5M.onnx",
            ["td3", "Hop-v5", 1, 1500000],
        ),
        ("./**/{method}/{run}/[a-m]*{step}.onnx", "x/y/sac/oak/m120.onnx", ["sac", "oak", 120]),
    ],
)
def test_fields_are_read_from_paths_as_trainers_write_them(tmp_path, pattern, path, origin):
    touch(tmp_path, path, "ppo/My_X-v1_2/best.onnx", "logs/a b/X-v1/seed07/rl_last_steps.onnx")
    (found,) = named_agents(pattern).values()
    assert (found.path, list(found.origin.values())) == (path, origin)


def test_agents_with_the_same_file_name_keep_distinct_names(tmp_path):
    methods = ["α", "β", "a b", "a_b", "x" * 90 + "1", "x" * 90 + "2"]  # noqa: RUF001
    touch(tmp_path, *(f"logs/{each}/{'deep' * 20}/model.onnx" for each in methods))
    for pattern in ("logs/{method}/*/model.onnx", "logs/*/*/model.onnx"):
        assert len(named_agents(pattern)) == len(methods)
    assert list(named_agents(["a/model.zip", "b/model.zip"])) == ["a_model", "b_model"]


@pytest.mark.parametrize(
    ("words", "why"),
    [
        ("--agent 'logs/{algo}/*/*/*.onnx'", "Did you mean {method}?"),
        ("--agent 'logs/{method}/*/seed{seed}/*.onnx'", "Did you mean {run}?"),
        ("--agent 'logs/{method}/*/*/*_{step:d}_steps.onnx'", "no field {step:d}"),
        ("--agent 'log/{method}/*.onnx'", "no checkpoint matches log/{method}/*.onnx"),
        ("--agent 'logs/{step}/*/*/*.onnx'", "{step} must be a number"),
        ("--agent 'logs/{method}/{env}/seed{run}'", "cannot be told apart"),
        ("--agent 'logs/{method}/*a*a*a*a*a{step}'", "write some of them out"),
        (f"--agent '{LOGS}' --agent random", "a folder of its own"),
        (f"--agent '{LOGS}' --agent 'logs/b/{{env}}/*/*.onnx'", "its method's name once"),
        (f"--agent '{LOGS}' --pick-best", "no fair sample"),
        (f"--agent '{LOGS}' --env Pendulum-v1", "{env} is CartPole-v1, and --env Pendulum-v1"),
        (f"suite.toml --agent '{LOGS}' --task 'Cart*' --task Hopper", "matches 'Hopper'"),
        ("mixed.toml", "task 2: its agent has no field"),
    ],
)
def test_a_bad_pattern_is_refused_with_what_to_write(cli, words, why):
    touch(cli.folder, *(f"logs/a/CartPole-v1/seed1/m_{step}_steps.onnx" for step in (1, 2)))
    (cli.folder / "suite.toml").write_text(SUITE)
    (cli.folder / "mixed.toml").write_text(f'agent = "{LOGS}"{SUITE}agent = "random"')
    assert why in cli(f"run {words} --dry-run", 2).stderr


def test_run_sends_a_pattern_to_sweep(tmp_path):
    (tmp_path / "suite.toml").write_text(f'agent = "{LOGS}"{SUITE}')
    for arguments in (["suite.toml"], ["CartPole-v1", LOGS]):
        with pytest.raises(lanewise.InputError, match=r"lanewise\.sweep"):
            lanewise.run(*arguments)


@needs("onnx", "onnxruntime", "pandas")
async def test_a_study_is_played_grows_and_is_read_back(runtime, cli):
    train(cli.folder, "a", steps=(500, 1000))
    same = {"episodes": 2, "max_steps": 12, "out": "paper"}
    first = await runtime.sweep(None, LOGS, **same)
    assert (first.best, len(first.results)) == (None, 8)
    records = (cli.folder / "paper/a_CartPole-v1_run2_step500/episodes.jsonl").read_text()
    alone = await runtime.evaluate(
        "CartPole-v1", "logs/a/CartPole-v1/seed2/model_500_steps.onnx", episodes=2, max_steps=12
    )
    assert [json.loads(line)["digest"] for line in sorted(records.splitlines())] == [
        each.digest for each in alone.episodes
    ]

    # A method that is added, and a suite that brings references, play nothing again.
    train(cli.folder, "b", steps=[1000])
    (cli.folder / "suite.toml").write_text(f'agent = "{LOGS}"{SUITE}')
    await runtime.sweep("suite.toml", out="paper")
    assert (cli.folder / "paper/a_CartPole-v1_run2_step500/episodes.jsonl").read_text() == records
    frame = lanewise.load("paper").to_pandas()
    assert frame.groupby(["method", "task", "run", "step"]).size().to_dict() == {
        (method, env, run, step): 2
        for method, step in [("a", 500), ("a", 1000), ("b", 1000)]
        for env in SHAPES
        for run in (1, 2)
    }
    last = frame.query("method == 'a' and step == 1000 and task == 'CartPole-v1'").total_reward
    row = next(r for r in lanewise.table("paper").rows if (r.run, r.task) == ("a", "CartPole-v1"))
    assert (row.mean, row.trainings) == (last.mean(), 2)
    assert "IQM (normalised)" in cli("show paper").stdout
    assert cli("show paper --format markdown").stdout.startswith("| Task | a | b |")
    assert len(json.loads(cli("show paper --json").stdout)) == 12


@needs("onnx", "onnxruntime")
async def test_each_task_of_a_suite_may_have_its_own_pattern(runtime, cli):
    train(cli.folder, "a", seeds=[3])
    (cli.folder / "suites [1]").mkdir()
    (suite := cli.folder / "suites [1]/own.toml").write_text(
        "".join(
            f'[[task]]\nname = "{env[:4]}"\nenv = "{env}"\n'
            f'agent = "../logs/{{method}}/{env}/seed{{run}}"\n'
            for env in SHAPES
        )
    )
    vary = {"action_delay": [0, 1]}
    await runtime.sweep(suite, episodes=1, max_steps=3, vary=vary, out="paper")
    rows = csv.DictReader(io.StringIO(cli("show paper --format csv").stdout))
    columns = ("agent", "method", "run", "condition.action_delay")
    assert [[row[each] for each in columns] for row in rows] == [
        [f"a_{task}_run3", "a", "3", delay] for task in ("Cart", "Moun") for delay in "01"
    ]
    named = {"Mine": "logs/a/{env}/seed{run}/*.onnx"}
    swept = await runtime.sweep("CartPole-v1", named, episodes=1, out="named")
    assert list(swept.results) == ["Mine_CartPole-v1_run3"]


async def test_a_stored_pick_leads_with_its_score_on_fresh_seeds(runtime, cli):
    agents = ["random", "first-legal"]
    picked = await runtime.sweep("CartPole-v1", agents, episodes=4, pick_best=True, out="pick")
    loaded = lanewise.load("pick")
    assert (loaded.best, loaded.confirmation) == (picked.best, picked.confirmation)
    assert len(loaded.episodes) == loaded.summary["episodes_played"] == 12
    fresh = np.mean([each.total_reward for each in picked.confirmation.episodes])
    above, below = cli("show pick").stdout.split("It was picked on these scores")
    assert (f"{fresh:.2f}" in above, "Rank" in below) == (True, True)
