"""Metrics, tails and conditions in a summary, in gates and in comparisons."""

import csv
import io
import json
import tracemalloc
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy import stats

import lanewise
from benchmarks.reading import write_run
from tests.kit import games
from tests.kit.needs import ROOT, needs
from tests.kit.scores import Shifted, costs, noise, scoring, skewed_interval

SHIFTED = "--env tests.kit.scores:Shifted --agent random --seeds 0-29"


@pytest.fixture
def play(runtime):
    async def play(out=None, metrics="cost", seeds="0-29", **arguments):
        settings = {"out": out, "metrics": metrics, "seeds": seeds, "retries": 0}
        return await runtime.evaluate(Shifted, "random", env_arg=arguments, **settings)

    return play


def only_task(result):
    (task,) = result.summary["tasks"].values()
    return task


def interval(test):
    return pytest.approx(list(test.confidence_interval()))


async def test_a_metrics_summary_matches_scipy(play):
    result = await play(metrics=["cost:sum", "hit", "sometimes"], bad=[29])
    found, values = only_task(result)["metrics"], costs(0, range(29))
    assert found["cost:sum"] == {
        "mean": pytest.approx(values.mean()),
        "std": pytest.approx(values.std(ddof=1)),
        "ci95": pytest.approx(skewed_interval(values)),
        "measured": 29,
    }
    wilson = stats.binomtest(int((values > 5).sum()), 29).proportion_ci(method="wilson")
    assert found["hit"]["ci95"] == pytest.approx(list(wilson))
    assert found["sometimes"]["mean"] == pytest.approx(values[1::2].mean())
    assert any("only 14 of the 29 done episodes" in each for each in result.summary["warnings"])


async def test_the_games_of_a_seed_are_one_sample_of_a_metric(runtime):
    result = await runtime.evaluate(games.Nim, "random", episodes=40, metrics="steps")
    by_seed = np.reshape([record.steps for record in result.episodes], (-1, 2)).mean(axis=1)
    assert only_task(result)["metrics"]["steps"]["ci95"] == pytest.approx(skewed_interval(by_seed))


async def test_a_game_whose_seats_share_their_reward_has_no_wins_anywhere(runtime):
    result = await runtime.evaluate(games.Together, "random", vary={"env_arg.pay": [0, 3, 4]})
    summary, said = result.summary, result._repr_html_()
    nothing, three, four = summary["tasks"]
    assert (f"{nothing}: Moving" in said, f"{three}: Moving" in said) == (True, False)
    assert summary["overall"]["success"] is summary["tasks"][four]["from_first"]["success"] is None
    for other in (nothing, three):  # a team that earned nothing looks like a drawn contest
        assert lanewise.compare(result, task=(other, four)).verdict == "better"


def test_a_rule_on_a_metric_records_and_tests_it(cli):
    mean = costs(0).mean()
    rules = f"--require metrics.cost:sum<={mean + 0.01} --require metrics.steps<2"
    assert cli(f"run {SHIFTED} {rules} --out r").stdout.count("Passed") == 2
    assert "cost:sum" in cli("show r --format markdown").stdout
    assert "Failed" in cli(f"run {SHIFTED} --require metrics.cost<={mean - 0.01}", 3).stdout
    for rule in ("metrics.<=1", "metrics.cost=>1", "cost<=1"):
        assert "metrics.cost:sum<=25" in cli(f"run {SHIFTED} --require {rule}", 2).stderr


def test_a_metric_that_is_absent_or_no_number_is_said_so_and_passes_no_gate(cli):
    keys = ["cots", "word", "word:sum", "cost", "steps_to_success", "hit,word"]
    rules = " ".join(f"--require metrics.{key}{sign}" for key in keys for sign in ("<1e9", ">-1e9"))
    ended = cli(f"run {SHIFTED} --env-arg spoil=inf {rules} --out r", 3)
    assert (ended.stdout.count("Failed"), ended.stdout.count("Passed")) == (12, 0)
    assert "succeeded, so none has steps_to_success" in ended.stderr
    assert "give --metrics once for each key" in ended.stderr
    assert "reported the metric cots; check" in ended.stderr
    assert "word is not a finite number in 30 of the 30" in ended.stderr
    assert "cost is not a finite number in 1 of the 30" in ended.stderr
    for key, words in [
        ("metrics.cost", "first in episode 3"),
        ("metrics.cots", "reported the metric cots"),
        ("metrics.other", "did not record the metric other"),
        ("cost", "as in metrics.cost"),
    ]:
        assert words in cli(f"compare r r --metric {key} --fail-if-worse", 2).stderr
        assert words in cli(f"table r --metric {key}", 2).stderr
    assert "needs --metric" in cli("compare r r --lower-is-better", 2).stderr


async def test_runs_are_compared_by_a_metric_in_either_direction(play):
    a, b = await play(), await play(shift=-1)
    lower = lanewise.compare(a, b, metric="metrics.cost", lower_is_better=True)
    higher = lanewise.compare(a, b, metric="metrics.cost")
    assert (lower.verdict, higher.verdict) == ("better", "worse")
    assert "by cost (lower is better)" in lower.sentence
    test, theirs = only_task(lower)["metrics.cost"], stats.ttest_rel(costs(-1), costs(0))
    assert (test["p"], test["ci95"]) == (pytest.approx(theirs.pvalue), interval(theirs))
    beats = stats.mannwhitneyu(costs(0), costs(-1)).statistic / 900
    assert test["probability_of_improvement"] == pytest.approx(beats)
    other = await play(shift=-1, seeds="30-49")
    welch = stats.ttest_ind(costs(-1, range(30, 50)), costs(0), equal_var=False)
    test = only_task(lanewise.compare(a, other, metric="metrics.cost"))["metrics.cost"]
    assert test["ci95"] == interval(welch)


async def test_errors_do_not_make_a_cost_look_lower(play):
    a, crashing = await play(), await play(shift=-1, bad=list(range(8)))
    for metric, b in [
        ("metrics.cost", crashing),
        ("total_reward", await play(shift=1, bad=[0, 1])),
    ]:
        compared = lanewise.compare(a, b, metric=metric, lower_is_better=True)
        assert (compared.verdict, "its errors" in compared.sentence) == ("not shown", True)


async def test_a_verdict_says_that_some_episodes_lack_the_metric(play):
    a, b = await play(metrics="sometimes"), await play(metrics="sometimes", shift=1)
    assert "only 15 of 30" in lanewise.compare(a, b, metric="metrics.sometimes").sentence


async def test_methods_are_compared_by_a_metric(play):
    a, b = [[await play(shift=base + n / 10) for n in range(4)] for base in (5, 0)]
    compared = lanewise.compare(a, b, metric="metrics.cost", lower_is_better=True)
    expected = stats.trim_mean([costs(n / 10).mean() for n in range(4)], 0.25)
    assert compared.summary["methods"]["b"]["iqm"] == pytest.approx(expected)
    assert compared.summary["methods"]["probability_of_improvement"] == 1
    assert compared.verdict == "better"
    assert lanewise.compare(a, b, metric="metrics.cost").verdict == "worse"


def test_an_old_folder_gets_the_figures_that_its_records_allow():
    old = lanewise.load(ROOT / "tests/samples/run-format-1")
    done = [record for record in old.episodes if not record.fault]
    assert only_task(old)["total_reward"]["median"] == 1.0
    left = np.mean([record.metrics["left"] for record in done])
    assert only_task(old)["metrics"]["left"]["mean"] == pytest.approx(left)
    steps = only_task(lanewise.compare(old.folder, old, metric="metrics.steps"))["metrics.steps"]
    assert steps["a"] == steps["b"] == pytest.approx(np.mean([record.steps for record in done]))


@pytest.mark.parametrize("disasters", [(), (17, 80)])
async def test_tails_match_numpy_and_disasters_are_named(runtime, disasters):
    rewards = [-500.0 if seed in disasters else noise(seed) for seed in range(105)]
    env = scoring(lambda seed: (rewards[seed], {}))
    result = await runtime.evaluate(env, "random", seeds="0-104")
    found = only_task(result)["total_reward"]
    assert [found["median"], found["p5"], found["worst_tenth"]] == pytest.approx(
        [np.median(rewards), np.percentile(rewards, 5), np.mean(sorted(rewards)[:11])]
    )
    said = [each for each in result.summary["warnings"] if "dominate" in each]
    assert len(said) == bool(disasters)
    assert all("2 of 105 (episode 17 scored -500, episode 80" in each for each in said)


def test_conditions_are_paired_with_the_first(cli):
    ran = cli(f"run {SHIFTED} --env-arg wins=9 --vary env_arg.shift=0,1,2 --metrics cost --out r")
    summary = json.loads((cli.folder / "r/summary.json").read_text())
    (first, none), _, (last, task) = summary["tasks"].items()
    assert (task["condition"], "from_first" in none) == ({"env_arg.shift": 2}, False)
    theirs, gap = stats.ttest_rel(costs(2), costs(0)), (costs(2) - costs(0)).mean()
    assert task["from_first"]["metrics"]["cost"]["ci95"] == interval(theirs)
    assert task["from_first"]["success"]["difference"] == 0
    for text in (ran.stdout, cli("show r").stdout, cli("show r --format markdown").stdout):
        assert (f" {-gap:.2f} " in text, f" +{gap:.2f} " in text) == (True, True)
    rows = list(
        csv.DictReader(io.StringIO(cli("table r --metric metrics.cost --format csv").stdout))
    )
    assert float(rows[2]["difference"]) == pytest.approx(gap)
    rows = list(csv.DictReader(io.StringIO(cli("show r --format csv").stdout)))
    assert {row["condition.env_arg.shift"] for row in rows if row["task"] == last} == {"2"}
    # The conditions meet the same 30 seeds, so their mean is no surer than one of them is.
    low, high = summary["overall"]["total_reward"]["ci95"]
    assert high - low == pytest.approx(2 * 1.96 * stats.sem(costs(1)), rel=0.1)

    both = f"compare r --task '{first}' --task '{last}'"
    assert (
        f"{last} is worse than {first}, by cost"
        in cli(f"{both} --metric metrics.cost --lower-is-better --fail-if-worse", 3).stdout
    )
    assert "--task twice" in cli("compare r", 2).stderr
    assert "Did you mean" in cli(f"compare r --task '{first}' --task '{last[:-1]}'", 2).stderr
    assert "name one task, or two" in cli(f"{both} --task '{last}'", 2).stderr


async def test_two_tasks_are_compared_as_two_runs_are(runtime, play):
    settings = {"seeds": "0-29", "metrics": "cost", "retries": 0, "env_arg": {"bad": [4]}}
    run = await runtime.evaluate(Shifted, "random", vary={"env_arg.shift": [0, 1]}, **settings)
    runs = lanewise.compare(await play(bad=[4]), await play(bad=[4], shift=1))
    first, second = run.summary["tasks"]
    for tasks in (lanewise.compare(run), lanewise.compare(run, run, task=(first, second))):
        assert (only_task(tasks), tasks.summary["b"]) == (only_task(runs), second)
    assert "equal" in lanewise.compare(run, run, task=first).sentence


def test_comparing_two_folders_keeps_no_records(tmp_path):
    write_run(tmp_path, episodes := 4000, seed=0)
    lanewise.compare(tmp_path, tmp_path)  # so that its imports do not count
    tracemalloc.start()
    try:
        lanewise.compare(tmp_path, tmp_path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 200 * 2 * episodes  # a record takes over twice that


@needs("IPython")
async def test_results_display_as_tables_in_ipython(runtime):
    from IPython.core.formatters import DisplayFormatter

    name = "<script>$a$&</table>"
    settings = {"seeds": "0-3", "metrics": name, "vary": {"env_arg.name": [name, *range(21)]}}
    env = scoring(lambda seed, name: (noise(seed), {}))
    result = await runtime.evaluate(env, "random", lanes=1, **settings)
    first, second, *_ = result.summary["tasks"]
    for shown, count in [(result, 20), (lanewise.compare(result, task=(second, first)), 1)]:
        page = ElementTree.fromstring(DisplayFormatter().format(shown)[0]["text/html"])
        rows = page.findall("table[1]/tbody/tr")
        assert (len(rows), "".join(rows[0][0].itertext())) == (count, first)
        assert (name in first, page.find(".//script")) == (True, None)
