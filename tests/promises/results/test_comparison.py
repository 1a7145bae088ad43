import json
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy import stats

import lanewise
from benchmarks import statistics as simulated
from lanewise.statistics import differences, methods
from lanewise.statistics.intervals import mean_across_tasks
from tests.kit.coins import Coin, Skilled, luck
from tests.kit.needs import needs

RNG = np.random.default_rng(0)
REWARDS = RNG.normal(size=(2, 30)).round(1) + np.array([[0], [0.4]])
SUCCESSES = (RNG.random((2, 40)) < [[0.5], [0.8]]) * 1.0


def test_reward_tests_match_scipy():
    a, b = REWARDS
    for ours, theirs in [
        (differences.paired(a, b, False), stats.ttest_rel(b, a)),
        (differences.unpaired(a, b[:20], False), stats.ttest_ind(b[:20], a, equal_var=False)),
    ]:
        assert [ours.p, *ours.ci95] == pytest.approx([theirs.pvalue, *theirs.confidence_interval()])
    assert differences.probability_of_improvement(a, b) == pytest.approx(
        stats.mannwhitneyu(b, a).statistic / 900
    )


def test_the_mean_across_tasks_without_skew_has_welchs_interval():
    a, b = (np.concatenate([own, 1 - own]) for own in (REWARDS[0], 3 * REWARDS[1, :4]))
    theirs = stats.ttest_ind(a / 2, -b / 2, equal_var=False).confidence_interval()
    assert mean_across_tasks([(None, a), (None, b)]).ci95 == pytest.approx(theirs, abs=2e-3)


@pytest.mark.parametrize(("of_a", "of_b", "is_yuens"), [(4, 5, True), (9, 14, False)])
def test_one_tasks_interquartile_mean_has_yuens_interval_or_the_bootstraps(of_a, of_b, is_yuens):
    a, b = REWARDS[0, :of_a], REWARDS[1, :of_b]
    yuens = list(stats.ttest_ind(b, a, equal_var=False, trim=0.25).confidence_interval())
    drawn = [np.random.default_rng(len(own)).choice(own, (20_000, len(own))) for own in (a, b)]
    ends = np.percentile(np.diff([stats.trim_mean(e, 0.25, 1) for e in drawn], axis=0), [2.5, 97.5])
    ours = methods.interquartile_means(a[:, None], b[:, None])[2]
    assert ours.ci95 == (pytest.approx(yuens) if is_yuens else pytest.approx(ends, abs=0.05))
    assert ours.ci95[0] - 1e-6 <= yuens[0] < yuens[1] <= ours.ci95[1] + 1e-6


@needs("statsmodels")
def test_success_tests_and_holm_match_statsmodels():
    from statsmodels.stats import contingency_tables, multitest, proportion

    a, b = SUCCESSES
    table = [[np.sum((a == i) & (b == j)) for j in (0, 1)] for i in (0, 1)]
    assert differences.paired(a, b, True).p == pytest.approx(
        contingency_tables.mcnemar(table, exact=True).pvalue
    )
    expected = proportion.confint_proportions_2indep(b.sum(), 40, a.sum(), 40, method="newcomb")
    assert differences.unpaired(a, b, True).ci95 == pytest.approx(expected)
    values = [0.04, 0.001, 0.5, 0.03, 0.012]
    assert differences.holm(values) == pytest.approx(
        multitest.multipletests(values, method="holm")[1]
    )


@needs("rliable")
@pytest.mark.filterwarnings("ignore")
def test_the_interquartile_mean_matches_rliable():
    from rliable import metrics

    a, b = REWARDS.reshape(2, 6, 5)
    assert methods.interquartile_means(a, b)[0].iqm == pytest.approx(metrics.aggregate_iqm(a))
    chance = np.mean(list(map(differences.probability_of_improvement, a.T, b.T)))
    assert chance == pytest.approx(metrics.probability_of_improvement(b, a))


@pytest.mark.parametrize("name", simulated.SOUND)
def test_intervals_cover_as_they_claim(name):
    assert simulated.coverage(*simulated.SOUND[name], trials=1000)[0] >= 0.93


async def test_nine_of_ten_against_eight_is_not_shown(runtime):
    lucks = sorted(map(luck, range(10)))
    eight, nine = [
        await runtime.evaluate(Coin, Skilled(lucks[n] - 1e-9), seeds="0-9") for n in (8, 9)
    ]
    assert nine.summary["tasks"]["Coin"]["success"]["ci95"] == pytest.approx(
        [0.596, 0.982], abs=5e-4
    )
    compared = lanewise.compare(eight, nine)
    assert (compared.verdict, "more episodes" in compared.sentence) == ("not shown", True)
    # One pair in ten differs: (1.96 + 0.84)^2 * 0.1 / 0.1^2 pairs, less the ten that there are.
    assert compared.summary["more_episodes"] == 69
    assert luck(compared.summary["tasks"]["Coin"]["changed_most"][0]["seed"]) == lucks[8]
    assert "equal" in lanewise.compare(nine, nine).sentence


async def test_compare_from_the_command_line(runtime, cli):
    for name, skill, settings in [
        ("old", 0.8, {}),
        ("new", 0.4, {"env_arg": {"bad": 0}}),
        ("other", 0.4, {"seed": 1}),
    ]:
        await runtime.evaluate(Coin, Skilled(skill), out=cli.folder / name, **settings)
    printed = cli("compare old new other --fail-if-worse --junit j.xml", 3).stdout
    for words in [
        "1 errors and 0 missing",
        "1 episodes have no partner",
        "compared unpaired",
        "env_arg differ",
    ]:
        assert words in printed
    assert printed.endswith("other is worse than old on Coin.\n")
    assert len(ElementTree.parse(cli.folder / "j.xml").findall(".//failure")) == 2
    (compared,) = json.loads(cli("compare new old --fail-if-worse --json").stdout)["comparisons"]
    assert (compared["verdict"], compared["tasks"]["Coin"]["episodes"]) == ("better", [99, 99])


async def test_methods_are_compared_by_run_and_never_by_episode(runtime, tmp_path):
    rates = {}
    for method, skills in {
        "a": [0.1, 0.2, 0.3, 0.9],
        "b": [0.15, 0.25, 0.35, 0.6],
        "c": [0.9, 0.95, 1, 1],
    }.items():
        results = [
            await runtime.evaluate(Coin, Skilled(s), out=tmp_path / method / str(n))
            for n, s in enumerate(skills)
        ]
        rates[method] = [each.summary["tasks"]["Coin"]["success"]["rate"] for each in results]
    compared = lanewise.compare(tmp_path / "a", f"{tmp_path}/b/*")
    assert compared.summary["methods"]["a"]["iqm"] == pytest.approx(
        stats.trim_mean(rates["a"], 0.25)
    )
    assert (compared.verdict, lanewise.compare(tmp_path / "b", results).verdict) == (
        "not shown",
        "better",
    )
    assert "at least 3" in lanewise.compare(tmp_path / "b", results[:2]).sentence
