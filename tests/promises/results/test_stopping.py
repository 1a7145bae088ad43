import json
import math
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

import lanewise
from benchmarks import statistics as simulated
from benchmarks import stopping
from lanewise.statistics import betting
from lanewise.statistics.sequential import Baseline, StopRule, sequence_interval
from lanewise.store.schema import Entry
from tests.kit import envs
from tests.kit.coins import Coin, Paid, Skilled
from tests.kit.oracle import answers


def test_the_intervals_ends_are_where_the_evidence_is_twenty_to_one():
    for rate in sequence_interval(14, 40):
        assert stats.betabinom.pmf(14, 40, 1, 1) / stats.binom.pmf(14, 40, rate) == pytest.approx(
            20
        )
    assert (sequence_interval(0, 9)[0], sequence_interval(9, 9)[1]) == (0, 1)


def test_looking_after_every_episode_raises_few_false_alarms():
    assert np.mean([bool(stop) for stop in simulated.stops(0.7, 0.7, 400, 400)]) <= 0.05
    assert {stop.reason for stop in simulated.stops(0.7, 0.9, 1000, 30)} == {"better"}


async def test_the_stop_is_the_same_on_any_lanes_and_scores_the_episodes_before_it(
    runtime, tmp_path
):
    def play(**settings):
        return runtime.evaluate(
            Coin, Skilled(0.7), **{"episodes": 10**6, "until_width": 0.3, **settings}
        )

    one, two = await play(lanes=1, slots=3), await play(out=tmp_path)
    task = two.summary["tasks"]["Coin"]
    (low, high), stop = task["success"]["ci95"], task["stopped_at"]
    assert (answers(one), one.summary["tasks"]) == (answers(two), two.summary["tasks"])
    assert answers(two) == answers(await play(episodes=stop, until_width=None))
    assert (task["done"], 0.29 < high - low <= 0.3, two.summary["partial"]) == (stop, True, False)
    assert lanewise.load(tmp_path).summary == two.summary
    assert (await play(out=tmp_path, agent_id="x", overwrite=True)).episodes
    assert (await play(out=tmp_path, agent_id="x")).summary["tasks"] == two.summary["tasks"]
    narrower = await play(out=tmp_path, agent_id="x", until_width=0.2)
    assert answers(narrower) == answers(await play(until_width=0.2))


async def test_against_another_run(runtime, tmp_path):
    await runtime.evaluate(Coin, Skilled(0.7), episodes=300, out=tmp_path)
    for skill, reason in [(0.9, "better"), (0.4, "worse"), (0.7, None)]:
        result = await runtime.evaluate(Coin, Skilled(skill), episodes=300, against=tmp_path)
        assert result.summary["tasks"]["Coin"].get("stopped_by") == reason
        assert (len(result.episodes) < 100) == bool(reason)
    with pytest.raises(lanewise.InputError, match="same task and seeds"):
        await runtime.evaluate(Coin, Skilled(), seed=1, against=tmp_path)


async def test_an_error_or_silence_holds_the_decision_back(runtime):
    for env, agent, arguments, words in [
        (Coin, Skilled(), {"bad": 2}, "episode 2 is an error"),
        (envs.Walk, "random", {}, "no success"),
    ]:
        result = await runtime.evaluate(
            env, agent, env_arg=arguments, seeds="0-99", until_width=0.6
        )
        assert (len(result.episodes), words in result.summary["warnings"][0]) == (100, True)


def test_a_bounded_interval_holds_that_of_the_bettors_exact_wealth_and_is_little_wider():
    values, sequence = 1e9 + np.random.default_rng(0).beta(1, 4, 200), betting.MeanSequence()
    for value in values:
        sequence.add(float(value))

    def wealth(tested, edge):
        gains = 1 + np.outer((values - tested) / (tested - edge), betting._FRACTIONS)
        return gains.prod(axis=0) @ betting._SHARES

    for end, edge in zip(sequence.within((1e9, 1e9 + 1), 0.05), (1e9, 1e9 + 1), strict=True):
        assert wealth(end + 0.15 * (values.mean() - end), edge) < 40 <= wealth(end, edge)


def skewed_pair():
    """Returns that mostly agree, but for the one seed in thirty on which B meets a disaster."""
    rng = np.random.default_rng(0)
    a = 100 * rng.normal(size=900)
    return a, a + rng.normal(size=900) - 120 * (np.arange(900) < 30)


@pytest.mark.parametrize("width", [None, 1500])
def test_the_benchmark_stops_where_the_rule_does(width):
    trials, gap = stopping.Trials(*skewed_pair(), 3, 400), -25
    bounds = width and [-width / 2, width / 2]
    for a, b, expected in zip(trials.a, trials.b, trials.stops(gap, -1, width), strict=True):
        entry = Entry("task", 400, decide_on="total_reward", bounds=bounds)
        rule = StopRule(entry, Baseline({(seed, None): own for seed, own in enumerate(a)}))
        blank = dict.fromkeys(["seat", "success", "fault", "game"])
        records = (
            SimpleNamespace(episode=n, seed=n, total_reward=own + gap, **blank)
            for n, own in enumerate(b.tolist())
        )
        stop = next(filter(None, map(rule.add, records)))
        assert (stop.at, stop.reason) == (expected, "worse")


def test_skewed_rewards_give_few_false_verdicts_where_a_t_test_gives_many():
    trials = stopping.Trials(*skewed_pair(), 400, 500)
    assert max(trials.false_verdicts(), trials.false_verdicts(1500)) <= 0.05
    assert trials.fixed_power(0, 1)[30] > 0.2


@pytest.mark.skipif(not (stopping.SHARED / "returns").is_dir(), reason="needs ../shared/returns")
def test_real_returns_give_few_false_verdicts_in_fewer_episodes():
    a, b = map(stopping.returns_of, ["mountaincar-dqn", "mountaincar-ppo"])
    trials = stopping.Trials(a, b, 400, 1000)
    assert trials.false_verdicts() <= 0.05
    assert trials.shares((b - a).mean() / 2, 0.9)[2].mean() <= 0.6


async def test_a_reward_stops_alike_on_any_lanes_and_on_resuming(runtime, tmp_path):
    await runtime.evaluate(Paid, Skilled(0.5), episodes=200, out=tmp_path / "a")

    async def play(skill, **settings):
        own = {"episodes": 200, "decide_on": "total_reward", "against": tmp_path / "a"}
        result = await runtime.evaluate(Paid, Skilled(skill), agent_id="b", **own | settings)
        return result.summary["tasks"]["Paid"]

    task = await play(0.6, lanes=1, slots=3)
    assert (task["stopped_by"], task["decided_on"]) == ("better", "total_reward")
    assert 0 < task["gap_ci95"][0] < 10 < task["gap_ci95"][1]
    assert "stopped_at" not in await play(0.6, episodes=10, out=tmp_path / "b")
    assert await play(0.6, out=tmp_path / "b") == task
    assert lanewise.load(tmp_path / "b").summary["tasks"]["Paid"] == task
    assert (await play(0.4, bounds=[0, 200]))["stopped_by"] == "worse"
    assert "stopped_at" not in await play(0.5)


async def test_until_width_on_a_metric_records_it_and_gives_that_interval(runtime):
    for measure, width, truth in [("cost", 0.5, 1.0), ("slipped", 0.4, 0.5)]:
        result = await runtime.evaluate(
            Paid, Skilled(), episodes=10**6, decide_on=f"metrics.{measure}", until_width=width
        )
        low, high = result.summary["tasks"]["Paid"]["metrics"][measure]["ci95"]
        assert (0.9 * width < high - low <= width, low < truth < high) == (True, True)


async def test_no_worse_by_passes_only_what_is_shown(runtime, tmp_path):
    await runtime.evaluate(Paid, Skilled(0.5), episodes=200, metrics="cost", out=tmp_path)
    reward, cost = {"decide_on": "total_reward"}, {"decide_on": "metrics.cost"}
    for skill, settings, verdict in [
        (0.49, {**reward, "no_worse_by": 10}, "no_worse"),
        (0.3, {**reward, "no_worse_by": 10}, "worse"),
        (0.4, {**reward, "no_worse_by": 10}, "not shown"),
        (0.5, {**reward, "no_worse_by": 10, "env_arg": {"bad": 1}}, "not shown"),
        (0.9, {**cost, "no_worse_by": 0.1, "lower_is_better": True}, "worse"),
        (0.1, {**cost, "no_worse_by": 0.001, "lower_is_better": True}, "better"),
    ]:
        result = await runtime.evaluate(
            Paid, Skilled(skill), episodes=200, against=tmp_path, **settings
        )
        (gate,) = result.summary["tasks"]["Paid"]["gates"]
        assert (gate["verdict"], gate["passed"]) == (verdict, verdict in ("better", "no_worse"))


async def test_no_worse_by_on_success_needs_the_seeds_that_a_rare_failure_would(runtime, tmp_path):
    await runtime.evaluate(Coin, Skilled(), episodes=100, out=tmp_path)
    result = await runtime.evaluate(Coin, Skilled(), against=tmp_path, no_worse_by=0.1)
    task = result.summary["tasks"]["Coin"]
    assert task["gates"][0]["passed"]
    assert task["stopped_at"] >= math.log(0.025) / math.log(0.9)


async def test_equal_rewards_decide_nothing_without_bounds(runtime):
    settings = {"decide_on": "metrics.steps", "until_width": 2}
    result = await runtime.evaluate(Paid, Skilled(), **settings)
    assert (len(result.episodes), "give --bounds" in result.summary["warnings"][0]) == (100, True)
    assert len((await runtime.evaluate(Paid, Skilled(), bounds=[1, 10], **settings)).episodes) < 40


@pytest.mark.parametrize(("high", "is_slow"), [(1e5, True), (300, False)])
async def test_a_reference_that_holds_a_run_up_is_named(runtime, high, is_slow):
    settings = {"decide_on": "total_reward", "until_width": 1, "reference": [-100, high]}
    result = await runtime.evaluate(Paid, Skilled(), episodes=400, slots=1, **settings)
    assert any("--bounds none stops" in text for text in result.summary["warnings"]) == is_slow


async def test_a_value_outside_its_bounds_is_named_and_nothing_is_lost(runtime, tmp_path):
    def play(**settings):
        own = {"decide_on": "total_reward", "until_width": 40, "agent_id": "x", "out": tmp_path}
        return runtime.evaluate(Paid, Skilled(), **own | settings)

    with pytest.raises(lanewise.RunError, match=r"reward of episode \d+ .* outside --bounds, 0 to"):
        await play(bounds=[0, 120])
    stored = json.loads((tmp_path / "summary.json").read_text())
    assert stored["tasks"] == lanewise.load(tmp_path).summary["tasks"]
    with pytest.raises(lanewise.InputError, match="--reference gives, 0 to 120"):
        await play(reference=[0, 120])
    assert (await play(reference=[0, 120], bounds="none")).summary["tasks"]["Paid"]["stopped_at"]
    with pytest.raises(lanewise.InputError, match=r"reward of seed \d+ in .* is outside"):
        await play(against=tmp_path, out=None, bounds=[0, 60])
    with pytest.raises(lanewise.InputError, match="Run it with --metrics cost"):
        await play(against=tmp_path, out=None, decide_on="metrics.cost")
    with pytest.raises(lanewise.InputError, match="add --decide-on total_reward"):
        await runtime.evaluate(Paid, Skilled(), against=tmp_path)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"decide_on": "reward", "until_width": 1}, "success, total_reward or metrics.KEY"),
        ({"decide_on": "total_reward"}, "needs --against or --until-width"),
        ({"no_worse_by": 0.1}, "need --against"),
        ({"no_worse_by": 0, "against": "a"}, "above 0"),
        ({"no_worse_by": 5, "against": "a"}, "add --decide-on"),
        ({"until_width": 5}, "from 0.001 to 1 for success"),
        ({"until_width": 0.1, "bounds": [0, 5]}, "not for success"),
        ({"bounds": [5, 0]}, "the lowest and the highest"),
        ({"no_worse_by": 0.1, "against": "a", "until_width": 0.1}, "exclude each other"),
        ({"require": "p5(success)>=0.5"}, "no percentile"),
        ({"require": "p101(total_reward)>=0"}, "rules such as"),
        ({"require": "low(errors)<=0"}, "rules such as"),
    ],
)
def test_settings_that_make_no_sense_are_refused(settings, words):
    with pytest.raises(lanewise.InputError, match=words):
        lanewise.run(Paid, "random", **settings)


async def test_a_gate_tests_a_percentile_or_an_end_of_the_interval(runtime):
    rules = ["p5(total_reward)>=50", "median( metrics.cost )<1", "p97.5(total_reward)<100"]
    rules += ["low(total_reward)>=90", "high(metrics.cost)<=2", "low(metrics.steps)>=1"]
    result = await runtime.evaluate(Paid, Skilled(), seeds="0-39", require=rules)
    task, rewards = result.summary["tasks"]["Paid"], [e.total_reward for e in result.episodes]
    expected = [np.percentile(rewards, 5), np.median([e.metrics["cost"] for e in result.episodes])]
    expected += [np.percentile(rewards, 97.5), task["total_reward"]["ci95"][0]]
    expected += [task["metrics"]["cost"]["ci95"][1], 1]
    assert [gate["value"] for gate in task["gates"]] == pytest.approx(expected)
    assert [task["gates"][place]["passed"] for place in (0, 2, 4, 5)] == [True, False, True, True]


async def test_such_a_gate_must_hold_whatever_an_error_would_have_scored(runtime):
    rules = ["p10(total_reward)>=0", "p1(total_reward)>=0", "low(total_reward)>=0"]
    ends = [
        stats.binomtest(wins, count).proportion_ci(method="wilson").low
        for wins, count in [(39, 39), (39, 40)]
    ]
    rules += [f"low(success)>={ends[1] - 0.001}", f"low(success)>={ends[1] + 0.001}"]
    result = await runtime.evaluate(
        Coin, Skilled(1), seeds="0-39", env_arg={"bad": 2}, require=rules
    )
    gates = result.summary["tasks"]["Coin"]["gates"]
    assert [gate["passed"] for gate in gates] == [True, False, False, True, False]
    assert gates[4]["value"] == pytest.approx(ends[0])
