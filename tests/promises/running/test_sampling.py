import json
import re

import numpy as np
import pytest
from scipy import stats

import lanewise
from benchmarks import sampling as simulated
from lanewise.plan.suite import make_tasks
from lanewise.settings.ranges import Ranges
from tests.kit import cliffs
from tests.kit.joining import beside, join, listening
from tests.kit.oracle import answers

CLIFF, LEANS, DOUBLED, HALVED = (
    f"{cliffs.__file__}:{name}" for name in ("Cliff", "Leans", "doubled", "halved")
)
WINDS = {"env_arg.wind": "0:1", "env_arg.slope": "0:1", "env_arg.paint": "0:1"}


def as_keywords(condition):
    given = {}
    for name, value in condition.items():
        setting, _, key = name.partition(".")
        given[setting] = {**given.get(setting, {}), key: value} if key else value
    return given


@pytest.mark.parametrize(
    ("env", "agent", "sample"),
    [
        (
            CLIFF,
            LEANS,
            {"env_arg.wind": "0:2", "action_noise": "0.01:1:log", "action_delay": (0, 2)},
        ),
        (CLIFF, LEANS, {"agent_arg.gain": "0:2", "observation_noise": [0, 0.5]}),
        (CLIFF, LEANS, {"wrapper": [DOUBLED, HALVED, None], "max_steps": "1:3"}),
        (CLIFF, LEANS, {"env_arg.size": "1:3:int", "env_arg.wind": "0:1"}),
        ("vector:CartPole-v1", "random", {"max_steps": [3, 5], "sticky_actions": "0:1"}),
        ("vector:CartPole-v1", "random", {"env_arg.max_episode_steps": "1:300:log:int"}),
    ],
    ids=["in the lane", "the agent's", "code and limits", "other spaces", "waves", "batched"],
)
async def test_an_episode_plays_as_a_plain_run_with_its_condition(runtime, env, agent, sample):
    usual = {"episodes": 5, "batch_size": 2}
    result = await runtime.evaluate(env, agent, sample=sample, **usual)
    assert len({json.dumps(record.condition) for record in result.episodes}) > 2
    for record in result.episodes:
        assert record.condition.keys() == sample.keys()
        plain = await runtime.evaluate(
            env, agent, lanes=1, **usual, **as_keywords(record.condition)
        )
        assert record.digest == plain.episodes[record.episode].digest


async def test_a_value_follows_from_the_seed_and_the_name_alone(runtime):
    one = await runtime.evaluate(CLIFF, LEANS, sample=WINDS, seeds=range(9))
    other = await runtime.evaluate(
        CLIFF,
        "random",
        sample={"action_noise": "0:1", "env_arg.slope": "0:1"},
        seeds=[8, 3],
        lanes=1,
    )
    slopes = {record.seed: record.condition["env_arg.slope"] for record in one.episodes}
    assert [r.condition["env_arg.slope"] for r in other.episodes] == [slopes[8], slopes[3]]


def test_values_are_spread_as_asked():
    ranges = Ranges({"a": "-1:3", "b": "0.001:10:log", "c": "2:5:int", "d": ["x", "y", None]})
    a, b, c, d = zip(*(ranges.drawn(seed).values() for seed in range(2000)), strict=True)
    assert stats.kstest(a, stats.uniform(-1, 4).cdf).pvalue > 0.01
    assert stats.kstest(b, stats.loguniform(0.001, 10).cdf).pvalue > 0.01
    assert stats.chisquare([c.count(each) for each in (2, 3, 4, 5)], [500] * 4).pvalue > 0.01
    assert stats.chisquare([d.count(each) for each in ("x", "y", None)]).pvalue > 0.01
    assert abs(np.corrcoef(a, np.log(b))[0, 1]) < 0.06


async def test_a_run_resumes_verifies_and_notices_other_ranges_or_code(runtime, tmp_path):
    (code := tmp_path / "mine.py").write_text("def same(env):\n    return env\n")
    sample = {"env_arg.wind": "0:2", "wrapper": [DOUBLED, f"{code}:same"]}
    given = {"sample": sample, "out": tmp_path / "run"}
    await runtime.evaluate(CLIFF, LEANS, episodes=3, **given)
    resumed = await runtime.evaluate(CLIFF, LEANS, episodes=8, **given)
    whole = await runtime.evaluate(CLIFF, LEANS, episodes=8, sample=sample, lanes=1)
    assert answers(resumed) == answers(whole) == answers(lanewise.load(tmp_path / "run"))
    assert await runtime.verify(resumed, sample=3)
    with pytest.raises(lanewise.InputError, match="another experiment: sample"):
        await runtime.evaluate(
            CLIFF, LEANS, **{**given, "sample": {**sample, "env_arg.wind": "0:3"}}
        )
    code.write_text("def same(env):\n    return env.unwrapped\n")
    with pytest.raises(lanewise.InputError, match=r"sample wrapper 1 .* changed"):
        await runtime.evaluate(CLIFF, LEANS, **given)


async def test_the_summary_and_the_report_say_what_matters_and_where(runtime, tmp_path):
    sample = {**WINDS, "env_arg.wind": "0:1.5"}
    result = await runtime.evaluate(CLIFF, LEANS, sample=sample, episodes=400, out=tmp_path)
    (task,) = result.summary["tasks"].values()
    effects = task["sensitivity"]
    assert [effects[name]["matters"] for name in sample] == [True, True, False]
    shares = np.array([list(r.condition.values()) for r in result.episodes]) / [1.5, 1, 1]
    terms = np.column_stack([shares, shares * (1 - shares), np.ones(400)])
    slopes = np.linalg.lstsq(terms, [float(r.success) for r in result.episodes], rcond=None)[0]
    assert [effects[name]["effect"] for name in sample] == pytest.approx(slopes[:3], abs=1e-4)
    region = task["worst_region"]
    assert region["where"]["env_arg.wind"]["high"] == 1.5
    assert region["mean"] < 0.3 < 0.7 < region["elsewhere"]
    page = lanewise.report(tmp_path).path.read_text()
    assert all(f"Success by {name}" in page for name in sample)
    assert "It fails most where env_arg.wind is" in page


@pytest.mark.parametrize("world", [simulated.successes, simulated.rewards])
def test_two_of_eight_are_named_and_six_cleared(world):
    both, cleared = simulated.named(world, 500, runs=40)
    assert both >= 38
    assert cleared >= stats.binom.ppf(0.01, 40, 0.95)


async def test_a_rule_stops_a_task_in_parts_where_it_would_stop_any_other(runtime):
    given = {"episodes": 500, "until_width": 0.3}
    plain = await runtime.evaluate(CLIFF, LEANS, **given)
    sampled = await runtime.evaluate(CLIFF, LEANS, sample={"agent_arg.gain": [1, 2]}, **given)
    assert len(sampled.episodes) == len(plain.episodes) < 500


async def test_a_lane_that_joins_plays_the_same_conditions(runtime):
    given = {"sample": {"env_arg.wind": "0:2", "action_noise": "0:1"}}
    async with listening() as driver, beside(join(driver.address, CLIFF, **given)):
        remote = await driver.evaluate(CLIFF, LEANS, episodes=4, **given)
    assert answers(remote) == answers(await runtime.evaluate(CLIFF, LEANS, episodes=4, **given))


def test_a_later_level_of_a_suite_adds_to_what_is_sampled_or_fixes_it(tmp_path):
    (tmp_path / "mine.py").write_text("def same(env):\n    return env\n")
    (suite := tmp_path / "suite.toml").write_text(
        'sample = { env_arg.g = "2:20", action_noise = "0:1" }\n'
        '[[task]]\nenv = "Pendulum-v1"\nsample = { wrapper = ["mine.py:same", "ClipAction"] }\n'
    )
    (task,) = make_tasks(suite, "random", {"action_noise": 0.5, "sample": {"action_delay": "0:2"}})
    assert task.settings.sample == {
        "env_arg.g": "2:20",
        "wrapper": [f"{tmp_path}/mine.py:same", "ClipAction"],
        "action_delay": "0:2:int",
    }


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"sample": {"action_noise": "1:1"}}, "action_noise=1:1 is empty"),
        ({"sample": {"action_noise": "2:1"}}, "is reversed; write 1:2"),
        ({"sample": {"action_noise": ""}}, "is no range"),
        ({"sample": {"action_noise": "0:1:0.1"}}, "is no range"),
        ({"sample": {"action_noise": "0:nan"}}, "must lie between"),
        ({"sample": {"action_noise": "0:1:log"}}, "must start above 0"),
        ({"sample": {"action_noise": "0:1@2"}}, "must hold the mildest"),
        ({"sample": {"action_noise": []}}, "must list from 2 to 200"),
        ({"sample": {"action_noise": [1, 1]}}, "--sample has action_noise=1 twice"),
        ({"sample": {"sticky_actions": "0:2"}}, "--sample: a value of sticky_actions is 2"),
        ({"sample": {"action_delay": "0:1.5"}}, "must be a whole number"),
        ({"sample": {"acton_noise": "0:1"}}, "Did you mean action_noise"),
        ({"sample": {"seed": "0:9"}}, "the same seeds"),
        ({"sample": {"until_width": "0.1:0.2"}}, "all of a task's episodes"),
        ({"sample": {"agent_arg.api_key": ["a" * 20, "b" * 20]}}, "holds a key"),
        ({"sample": {"env_arg.g": "1:2"}, "env_arg": {"g": 3}}, "env_arg.g is set twice"),
        ({"sample": {"max_steps": "1:2"}, "vary": {"max_steps": [1]}}, "max_steps is set twice"),
        ({"sample": {"max_steps": "1:2"}, "listen": "ipc://unused"}, "cannot change max_steps"),
        ({"sample": ["max_steps"]}, "a table of names"),
        ({"search": True}, "give --sample"),
        ({"sample": {"max_steps": "1:2"}, "search": True, "require": "success>0"}, "no score"),
    ],
)
def test_bad_input_is_refused_before_anything_is_built(given, message):
    with pytest.raises(lanewise.InputError, match=re.escape(message)):
        make_tasks("Pendulum-v1", "random", given)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"sample": {"env_arg.nope": "0:1"}}, "nope"),
        ({"sample": {"env_arg.nope": [1, 2]}}, "nope"),
        ({"sample": {"env_attr.nope": "0:1"}}, "no attribute"),
        ({"sample": {"image_blur": "0:2"}}, "have none"),
        ({"image_blur": 1}, "have none"),
    ],
)
async def test_what_only_an_environment_can_refuse_leaves_no_folder(
    runtime, tmp_path, given, message
):
    with pytest.raises(lanewise.InputError, match=message):
        await runtime.evaluate("Pendulum-v1", "random", out=tmp_path / "run", **given)
    assert not (tmp_path / "run").exists()
