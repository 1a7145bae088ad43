import numpy as np
import pytest
from scipy import stats

import lanewise
from benchmarks import statistics as simulated
from lanewise.statistics.sequential import sequence_interval
from tests.kit import envs
from tests.kit.coins import Coin, Skilled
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
