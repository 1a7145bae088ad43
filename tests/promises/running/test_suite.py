import json
import os

import numpy as np
import pytest

import lanewise
from tests.kit import agents, envs
from tests.kit.needs import ROOT, needs
from tests.kit.oracle import answers

SUITE = """
agent = "code/policy.py:Counts"
episodes = 6
max_steps = 7

[[task]]
env = "code/policy.py:Walk"
name = "../walk"
reference = [-10, 10]
require = ["errors<=0"]

[[task]]
env = "CartPole-v1"
agent = "first-legal"
seeds = "3-6"
reference = [0, 14]

[[task]]
env = "code/policy.py:Walk"
name = "short"
env_arg = { shortest = 1, longest = 2 }
reference = [0, 1]
"""
POLICY = """
from tests.kit.agents import Steer
from tests.kit.envs import Walk

class Counts(Steer):
    def __init__(self):
        print("building the agent")
"""


@pytest.fixture
def suite(tmp_path):
    (tmp_path / "in/code").mkdir(parents=True)
    (tmp_path / "in/code/policy.py").write_text(POLICY)
    (tmp_path / "in/suite.toml").write_text(SUITE)
    return tmp_path / "in/suite.toml"


async def test_each_task_plays_as_it_would_alone(runtime, suite, capsys):
    result = await runtime.evaluate(suite)
    assert capsys.readouterr().out.count("building the agent") == 1
    alone = await runtime.evaluate(envs.Walk, agents.Steer, episodes=6, max_steps=7)
    assert [r.digest for r in result.episodes if r.task == "../walk"] == [
        r.digest for r in alone.episodes
    ]
    places = ["../walk", "CartPole-v1", "short"]
    assert [r.record_id for r in result.episodes] == [
        f"ep-{r.episode * 3 + places.index(r.task) + 1:06d}" for r in result.episodes
    ]
    walk, pole, short = (task["total_reward"]["mean"] for task in result.summary["tasks"].values())
    overall = result.summary["overall"]["total_reward"]
    assert overall["mean"] == pytest.approx(np.mean([(walk + 10) / 20, pole / 14, short]))
    assert overall["ci95"][0] < overall["mean"] < overall["ci95"][1]
    again = await runtime.evaluate(suite, lanes=1, slots=2)
    assert (answers(again), again.summary["overall"]) == (
        answers(result),
        result.summary["overall"],
    )


def test_flags_override_and_filter_and_a_suite_resumes_and_replays(cli, suite):
    plan = cli("run in/suite.toml --dry-run --episodes 9 --task 'C*' --task short").stdout
    assert ("18 episodes" in plan, "walk" in plan, (cli.folder / "runs").exists()) == (
        True,
        False,
        False,
    )
    cli("run in/suite.toml --task short --out r --record-trajectories")
    run = cli("run in/suite.toml --out r --json --record-trajectories")
    assert "6 of 16 are done" in run.stderr
    assert json.loads(run.stdout) == lanewise.load(cli.folder / "r").summary
    assert sorted(os.listdir(cli.folder / "r/trajectories")) == [
        "0-_._walk",
        "1-CartPole-v1",
        "2-short",
    ]
    assert "also holds the task" in cli("run in/suite.toml --task short --out r", 2).stderr
    assert (
        "in task '../walk', max_steps was 7"
        in cli("run in/suite.toml --max-steps 3 --out r", 2).stderr
    )
    assert "matches" in cli("replay r --task short --episode 5").stdout
    assert "--task" in cli("replay r --episode 0", 2).stderr
    assert cli("verify r --sample 1").stdout.count("match their records") == 3


class Waits(envs.Walk):
    """Seed 0 cannot step until the pipe's other end is opened, which the next task does."""

    def __init__(self, pipe, mode):
        super().__init__(1, 1)
        self.pipe, self.mode = pipe, mode

    def step(self, action):
        if self.seed == 0:
            open(self.pipe, self.mode).close()
        return super().step(action)


async def test_a_free_lane_moves_on_without_waiting_for_the_others(runtime, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    task = f'[[task]]\nenv = "{__file__}:Waits"\nname = "MODE"\nenv_arg = {{ mode = "MODE" }}\n'
    (tmp_path / "s.toml").write_text(task.replace("MODE", "r") + task.replace("MODE", "w"))
    result = await runtime.evaluate(
        tmp_path / "s.toml",
        "random",
        seeds="0-1",
        env_arg={"pipe": tmp_path / "pipe"},
        step_timeout=20,
        self_check=False,  # which would play seed 0 again, with nobody at the other end
    )
    assert [(r.status, r.attempts) for r in result.episodes] == [("done", 1)] * 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            SUITE.replace("seeds =", "sedes ="),
            r"suite.toml, task 2 \('CartPole-v1'\): .*'sedes'. Did you mean seeds",
        ),
        (SUITE.replace("max_steps", "max-steps"), "Did you mean max_steps"),
        (SUITE.replace("[[task]]", "[[tasks]]"), "Did you mean task"),
        (SUITE.replace('"short"', '"../walk"'), "an earlier task has this name"),
        (SUITE.replace("episodes = 6", 'episodes = "6"'), "task 1.*a whole number"),
        (SUITE.replace("errors<=0", "sucess>=90"), "rules such as"),
        (SUITE + "lanes = 2", "holds for the whole run"),
        (SUITE + "[[task]]\nenv = 5", "it needs an env"),
        (SUITE + "[[task]]", "task 4.*or an agent whose recipe names one"),
        (SUITE + "oops", "not valid TOML"),
        ("", "no tasks"),
        ("a = " + "[" * 40 + "]" * 40, "nests deeper"),
        ("a = " + "[" * 9999, "nests deeper"),
        ("#" * (17 << 20), "16 MiB"),
    ],
    ids=lambda value: value[-12:],
)
def test_a_bad_suite_is_refused_by_name(suite, text, message):
    suite.write_text(text)
    with pytest.raises(lanewise.InputError, match=message):
        lanewise.run(suite)


async def test_a_suite_saved_on_windows_is_the_same(runtime, suite):
    expected = answers(await runtime.evaluate(suite))
    suite.write_bytes(SUITE.replace("\n", "\r\n").encode("utf-8-sig"))
    assert answers(await runtime.evaluate(suite)) == expected


async def test_a_bad_task_is_found_before_any_is_played(runtime, suite, tmp_path):
    suite.write_text(SUITE + '[[task]]\nenv = "CartPol-v1"')
    with pytest.raises(lanewise.InputError, match=r"task 'CartPol-v1'.*Did you mean"):
        await runtime.evaluate(suite, out=tmp_path / "r")
    assert not (tmp_path / "r").exists()


@pytest.mark.parametrize(
    "name",
    [
        "classic-control",
        pytest.param("mujoco", marks=needs("mujoco")),
        pytest.param("atari", marks=needs("ale_py", "cv2")),
    ],
)
async def test_the_shipped_suites_run(runtime, name):
    result = await runtime.evaluate(ROOT / f"suites/{name}.toml", "random", episodes=2, max_steps=3)
    assert {task["done"] for task in result.summary["tasks"].values()} == {2}
    assert result.summary["overall"]["normalised"] == (name == "atari")


class Starts(envs.Counted):
    """Its `near` is true in the second step only."""

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=options["start"] if options else seed)

    def step(self, action):
        *rest, _ = super().step(action)
        return *rest, {"near": self.steps == 2, "success": True}


async def test_episodes_cycle_through_options_or_are_started_by_a_function(runtime):
    for settings, expected in [
        ({"options": {"start": 4}}, [4] * 5),
        ({"options": [{"start": 7}, {"start": 8}]}, [7, 8, 7, 8, 7]),
        (
            {"reset": lambda env, episode, seed: env.reset(seed=episode + seed)},
            [10, 12, 14, 16, 18],
        ),
    ]:
        result = await runtime.evaluate(
            Starts, agents.stay, seeds="10-14", metrics="start", **settings
        )
        assert [record.metrics["start"] for record in result.episodes] == expected


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"success_key": "near"}, (True, 2, 3)),
        ({"success_key": "near", "success_at": "last"}, (False, None, 3)),
        ({"success_key": "near", "success_at": "last", "max_steps": 2}, (True, 2, 2)),
        ({"success_key": "near", "stop_on_success": True}, (True, 2, 2)),
        ({"success_key": "absent"}, (None, None, 3)),
        ({"stop_on_success": True}, (True, 1, 1)),
        ({"success_reward": 3}, (True, 3, 3)),
        ({"success_reward": 3.5, "success_at": "any"}, (False, None, 3)),
    ],
)
async def test_success_is_as_the_task_defines_it(runtime, settings, expected):
    (record,) = (await runtime.evaluate(Starts, agents.stay, episodes=1, **settings)).episodes
    assert (record.success, record.steps_to_success, record.steps) == expected
