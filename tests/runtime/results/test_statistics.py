import numpy as np
import pytest
from scipy import stats

from lanewise.results.statistics import mean_with_interval, wilson_interval


@pytest.mark.parametrize("count", [2, 3, 4, 11, 100, 1001, 1002, 50_000])
def test_the_mean_has_scipys_t_interval(count):
    values = np.random.default_rng(count).normal(5, 3, count)
    got = mean_with_interval(values)
    assert got["ci95"] == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval(), 1e-9)
    assert got["std"] == pytest.approx(stats.tstd(values))


def test_one_episode_has_no_interval():
    assert mean_with_interval(np.array([2.0])) == {"mean": 2.0, "std": None, "ci95": None}


@pytest.mark.parametrize(("wins", "count"), [(0, 1), (0, 10), (9, 10), (10, 10), (333, 1000)])
def test_success_has_scipys_wilson_interval(wins, count):
    expected = stats.binomtest(wins, count).proportion_ci(method="wilson")
    assert wilson_interval(wins, count) == pytest.approx(expected)
