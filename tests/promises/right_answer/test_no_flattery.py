"""No setting, error or silence makes a score look better than it is."""

import html
import json

import numpy as np
import pytest
from scipy import stats

import lanewise
from tests.kit.scripted import PAYS_ACTION, fail, only_task, scripted


def succeeds_on(seeds):
    """Its info has `is_success` only when that is true."""
    return scripted(lambda seed, *_: (0, True, {"is_success": True} if seed in seeds else {}))


async def test_an_episode_that_never_reports_success_has_failed(runtime):
    result = await runtime.evaluate(
        succeeds_on([7]), "random", seeds="0-99", require="success>=0.9"
    )
    task = only_task(result)
    assert (task["success"]["rate"], task["gates"][0]["passed"]) == (0.01, False)
    assert task["success"]["ci95"] == pytest.approx(
        stats.binomtest(1, 100).proportion_ci(method="wilson")
    )
    assert [record.success for record in result.episodes] == [None] * 7 + [True] + [None] * 92
    assert "99 of the 100 done episodes" in result.summary["warnings"][0]


async def test_silence_is_failure_in_comparisons_and_early_stops(runtime, tmp_path):
    def make():
        def script(seed, step, action):
            return 0, True, {"is_success": True} if seed % 100 < action else {}

        return scripted(script)()

    def play(skill, **settings):
        return runtime.evaluate(make, lambda seen: skill, seeds="0-199", **settings)

    good, poor, hopeless = await play(80, out=tmp_path), await play(1), await play(0)
    for other, gap in [(poor, -0.79), (hopeless, -0.8)]:
        found = lanewise.compare(good, other)
        assert found.verdict == "worse"
        assert found.summary["tasks"]["make"]["success"]["difference"] == pytest.approx(gap)
    assert only_task(await play(1, against=tmp_path))["stopped_by"] == "worse"
    narrow = only_task(await play(1, until_width=0.2))
    assert narrow["success"]["rate"] == 1 / narrow["stopped_at"]
    assert narrow["success"]["ci95"][1] < 0.25


@pytest.mark.parametrize(("each_step", "error_counts_as"), [(-1, -8), (1, 2)])
async def test_a_scored_error_is_no_better_than_the_worst_done_episode(
    runtime, each_step, error_counts_as
):
    env = scripted(lambda seed, n, _: fail() if seed % 2 and n == 3 else (each_step, n == 8, {}))
    result = await runtime.evaluate(env, "random", seeds="0-9", on_error="score", retries=0)
    assert only_task(result)["total_reward"]["mean"] == (8 * each_step + error_counts_as) / 2


def steady(observation):
    return 210


def fragile(observation):
    return fail() if observation[0] >= 4 else 592


async def two_runs(runtime, folder, on_error):
    env = scripted(lambda seed, step, action: (action, True, {}))
    settings = {"seeds": "0-31", "on_error": on_error, "retries": 0}
    return [
        await runtime.evaluate(env, agent, out=folder / name, **settings)
        for name, agent in [("a", steady), ("b", fragile)]
    ]


async def test_a_verdict_uses_the_episodes_that_the_score_uses(runtime, cli):
    a, b = await two_runs(runtime, cli.folder, "score")
    assert only_task(b)["total_reward"]["mean"] == 74
    found = lanewise.compare(a, b)
    assert found.verdict == "worse"
    assert found.summary["tasks"]["make"]["total_reward"]["difference"] == 74 - 210
    cli("report a b")
    page = html.unescape((cli.folder / "report.html").read_text())
    assert ("b is worse than a" in page, "b is better" in page) == (True, False)


async def test_survivors_alone_do_not_make_an_agent_better(runtime, tmp_path):
    a, b = await two_runs(runtime, tmp_path, "record")
    assert only_task(b)["total_reward"]["mean"] == 592
    for found in (lanewise.compare(a, b), lanewise.compare(b, a)):
        assert found.verdict == "not shown"
        assert "its errors (28) could account for the gap" in found.sentence


def test_survivors_alone_do_not_win_a_sweep(cli):
    (cli.folder / "steady.py").write_text("def act(seen): return 5")
    (cli.folder / "fragile.py").write_text(
        "class Agent:\n    batch_size = 1\n"
        "    def act(self, batch): return [9 // int(batch.episodes[0] == 0)]"
    )
    sweep = "--agent fragile.py:Agent --agent steady.py:act --episodes 8 --lanes 1 --retries 0"
    ranked = json.loads(cli(f"run --env {PAYS_ACTION} {sweep} --json", 1).stdout)
    assert "steady" in next(iter(ranked))


async def test_a_tie_in_success_does_not_hide_a_gap_in_reward(runtime):
    env = scripted(lambda seed, step, action: (action, True, {"success": True}))
    a = await runtime.evaluate(env, lambda seen: 43, episodes=10)
    b = await runtime.evaluate(env, lambda seen: 496, episodes=10)
    sentence = lanewise.compare(a, b).sentence
    assert "success is tied, and B's reward is 453" in sentence
    assert "equal" not in sentence


@pytest.mark.parametrize(("needed", "rate"), [(100, 0), (0, 1)])
async def test_the_overall_success_interval_has_width_at_its_ends(runtime, tmp_path, needed, rate):
    tasks = "".join(f'[[task]]\nname = "{name}"\nenv = "{PAYS_ACTION}"\n' for name in "ab")
    (tmp_path / "suite.toml").write_text(f"episodes = 2\nsuccess_reward = {needed}\n{tasks}")
    result = await runtime.evaluate(tmp_path / "suite.toml", "random")
    low, high = result.summary["overall"]["success"]["ci95"]
    of_seeds = stats.binomtest(2 * rate, 2).proportion_ci(method="wilson")
    assert low <= of_seeds.low < of_seeds.high <= high
    assert high - low < 0.85


async def test_tasks_that_repeat_each_other_on_their_seeds_narrow_no_interval(runtime, tmp_path):
    tasks = "".join(f'[[task]]\nname = "{name}"\nenv = "CartPole-v1"\n' for name in "abcd")
    (tmp_path / "suite.toml").write_text(f"episodes = 10\nsuccess_reward = 20\n{tasks}")
    summary = (await runtime.evaluate(tmp_path / "suite.toml", "random")).summary
    for measure in ("success", "total_reward"):
        (low, high), alone = summary["overall"][measure]["ci95"], summary["tasks"]["a"][measure]
        assert high - low >= 0.99 * np.ptp(alone["ci95"])


async def test_a_negative_success_reward_is_met_at_the_end(runtime):
    env = scripted(lambda seed, step, action: (-1, step == 5, {}))
    result = await runtime.evaluate(env, "random", episodes=1, success_reward=-10)
    assert (result.episodes[0].success, result.episodes[0].steps_to_success) == (True, 5)
