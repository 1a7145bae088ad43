import dataclasses
import itertools
import json

import numpy as np
import pytest

import lanewise
from lanewise.plan.suite import make_tasks
from tests.kit import agents, coins, envs
from tests.kit.joining import RECALLS, WALK, beside, join, listening
from tests.kit.needs import ROOT
from tests.kit.oracle import answers

RUN = f"run --env {WALK} --agent {RECALLS}"


def answers_of(result, task):
    own = dataclasses.replace(result, episodes=[r for r in result.episodes if r.task == task])
    return answers(own, without=("task", "record_id"))


async def test_each_condition_plays_as_a_plain_run_with_its_settings(runtime):
    vary = {"env_arg.longest": np.array([6, 9]), "execute": [1, None], "action_delay": range(2)}
    usual = {"episodes": 5, "seed": 3}
    result = await runtime.evaluate(
        envs.Walk, agents.Chunks, env_arg={"shortest": 5}, vary=vary, **usual
    )
    grid = list(itertools.product([6, 9], [1, None], [0, 1]))
    tasks = result.summary["tasks"]
    assert [task["condition"] for task in tasks.values()] == [
        dict(zip(vary, values, strict=True)) for values in grid
    ]
    assert list(tasks)[3] == "Walk[env_arg.longest=6,execute=null,action_delay=1]"
    for name, (longest, execute, delay) in zip(tasks, grid, strict=True):
        own = {"env_arg": {"shortest": 5, "longest": longest}, "execute": execute}
        alone = await runtime.evaluate(envs.Walk, agents.Chunks, action_delay=delay, **own, **usual)
        assert answers_of(result, name) == answers_of(alone, "Walk")
    assert len({task["total_reward"]["mean"] for task in tasks.values()}) == len(grid)


@pytest.mark.parametrize("placement", ["driver", "lane"])
async def test_an_agents_argument_varies(runtime, placement):
    skills, seeds = [0.2, 0.9], range(20)
    vary = {"agent_arg.skill": iter(skills)}
    result = await runtime.evaluate(
        coins.Coin, coins.Skilled, seeds=iter(seeds), vary=vary, placement=placement
    )
    assert [task["success"]["rate"] for task in result.summary["tasks"].values()] == [
        np.mean([coins.luck(seed) < skill for seed in seeds]) for skill in skills
    ]


def test_conditions_resume_replay_and_verify(cli):
    command = f"{RUN} --vary env-arg.longest=5,9 --out a --episodes"
    cli(f"{command} 3")
    before = (cli.folder / "a/episodes.jsonl").read_text()
    assert "6 of 10 are done" in cli(f"{command} 5").stderr
    assert (cli.folder / "a/episodes.jsonl").read_text().startswith(before)
    entry = json.loads((cli.folder / "a/run.json").read_text())["tasks"][1]
    assert (entry["condition"], entry["base_task"]) == ({"env_arg.longest": 9}, "envs.py:Walk")
    assert "matches" in cli("replay a --task envs.py:Walk[env_arg.longest=9] --episode 4").stdout
    assert cli("verify a").stdout.count("All 5 episodes") == 2
    assert "also holds the task" in cli(f"{command.replace('5,9', '5,8')} 5", 2).stderr


async def test_a_lane_that_joins_offers_the_conditions(runtime):
    settings = {"episodes": 3, "vary": {"env_arg.longest": [5, 9], "action_delay": [0, 1]}}
    local = await runtime.evaluate(WALK, RECALLS, **settings)
    own = {"vary": {"env_arg.longest": [5, 9]}}
    async with listening() as driver, beside(join(driver.address, WALK, RECALLS, **own)):
        assert answers(await driver.evaluate(WALK, RECALLS, **settings)) == answers(local)


SUITE = """
agent = "random"
vary = { action_delay = [0, 2] }

[[task]]
env = "Pendulum-v1"
vary = { env_arg.g = [2, 9.8] }

[[task]]
env = "CartPole-v1"
action_delay = 1

[[task]]
env = "Acrobot-v1"
vary = { action_delay = [5], adapter = ["code.py:a"] }
"""


@pytest.fixture
def suite(tmp_path):
    (tmp_path / "code.py").write_text("a = None")
    (tmp_path / "suite.toml").write_text(SUITE)
    return tmp_path / "suite.toml"


def test_a_suites_levels_merge_and_later_ones_win(suite):
    tasks = make_tasks(suite, None, {})
    assert [task.name for task in tasks] == [
        "Pendulum-v1[action_delay=0,env_arg.g=2]",
        "Pendulum-v1[action_delay=0,env_arg.g=9.8]",
        "Pendulum-v1[action_delay=2,env_arg.g=2]",
        "Pendulum-v1[action_delay=2,env_arg.g=9.8]",
        "CartPole-v1",
        "Acrobot-v1[action_delay=5,adapter=code.py:a]",
    ]
    assert [task.settings.action_delay for task in tasks] == [None, None, 2, 2, 1, 5]
    assert tasks[-1].settings.adapter == f"{suite.parent}/code.py:a"
    flags = {"env_arg": {"g": 1}, "vary": {"action_delay": [7]}, "task": ["Pend*", "CartPole-v1"]}
    assert [(t.name, t.settings.action_delay) for t in make_tasks(suite, None, flags)] == [
        ("Pendulum-v1[action_delay=7]", 7),
        ("CartPole-v1[action_delay=7]", 7),
    ]


def test_one_condition_can_be_chosen_and_keeps_its_place(suite):
    (task,) = make_tasks(suite, None, {"task": "Pendulum-v1[action_delay=2,env_arg.g=2]"})
    assert (task.place, task.settings.env_arg) == ((2, 6), {"g": 2})


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("env_arg.size=[1, 2], (3,4)", ["env_arg.size=[1,2]", "env_arg.size=[3,4]"]),
        (
            "env_arg.say='a,b',it's,[/b]",
            ["env_arg.say=a,b", "env_arg.say=it's", "env_arg.say=[/b]"],
        ),
        ("env_var.N=01,1.50", ["env_var.N=01", "env_var.N=1.50"]),
        ("wrapper=null,Clip(a=0,b=1)", ["wrapper=null", "wrapper=Clip(a=0,b=1)"]),
        ('options={"x":1,"y":2},[]', ['options={"x":1,"y":2}', "options=[]"]),
        ("fresh-env=true,False", ["fresh_env=true", "fresh_env=false"]),
    ],
)
def test_values_are_split_at_the_commas_between_them(cli, text, labels):
    quoted = json.dumps(f"--vary={text}")
    lines = cli(f"run --env Pendulum-v1 --agent random --dry-run {quoted}").stdout.splitlines()
    assert [line.split()[0] for line in lines[2:-1]] == [f"Pendulum-v1[{e}]" for e in labels]


THIRTY = ",".join(map(str, range(1, 31)))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--vary acton_noise=1", "Did you mean action_noise"),
        ("--vary g=1,2", "write env_arg.g"),
        ("--vary seed=1,2", "the same seeds"),
        ("--vary lanes=1,2", "the whole run"),
        ("--vary agent=a,b", "makes a sweep"),
        ("--vary execute=1,0", "a value of execute is 0"),
        ("--vary execute.a=1", "names no key"),
        ("--vary execute=1,", "an empty value"),
        ("--vary execute=1,1", "execute=1 twice"),
        ("--vary execute=1 --vary execute=2", "given twice"),
        ("--vary env_arg.a=[1,2", "brackets"),
        ("--vary env_arg.a=1,2 --env-arg a=3", "env_arg.a is set twice"),
        ("--vary success_key=a --success-reward 1", "condition [success_key=a]"),
        (" ".join(f"--vary env_arg.{key}={THIRTY}" for key in "abcd"), "810,000 tasks"),
    ],
)
def test_bad_input_is_refused_before_anything_starts(cli, flags, message):
    assert message in cli(f"{RUN} {flags}", 2).stderr
    assert not list(cli.folder.iterdir())


@pytest.mark.parametrize(
    "vary",
    [["execute"], {"execute": 1}, {"execute": []}, {"execute": itertools.count(1)}],
    ids=type,
)
def test_a_keyword_of_the_wrong_form_is_refused(vary):
    with pytest.raises(lanewise.InputError, match="--vary"):
        lanewise.run("CartPole-v1", "random", vary=vary)


def test_the_limit_is_on_all_of_a_suites_tasks():
    with pytest.raises(lanewise.InputError, match="a run may have 50,000"):
        make_tasks(ROOT / "suites/mujoco.toml", "random", {"vary": {"max_steps": range(1, 25_001)}})
