import numpy as np
import pytest
from scipy import stats

from lanewise.statistics.intervals import mean_with_interval, wilson_interval


@pytest.mark.parametrize("count", [1, 2, 11, 100, 1001, 25_000])
def test_a_mean_without_skew_has_scipys_t_interval(count):
    values = np.random.default_rng(count).normal(5, 3, count)
    values = np.concatenate([values, 10 - values])
    got = mean_with_interval(values)
    assert got.ci95 == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval(), 1e-9)
    assert got.std == pytest.approx(stats.tstd(values))


@pytest.mark.parametrize("scale", [1, -1e-200, 1e200])
def test_the_interval_reaches_into_the_long_tail_as_far_as_an_exact_one(scale):
    values = 1.0 * (np.arange(100) < 2)
    near, far = sorted(np.array(mean_with_interval(values * scale).ci95) / scale)
    assert near == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval().low)
    assert far == pytest.approx(stats.binomtest(2, 100).proportion_ci().high, rel=0.1)


@pytest.mark.parametrize("values", [[0, 0, 0], [0.1] * 100, [0.3, 0.1 + 0.2]])
def test_equal_values_have_no_interval(values):
    got = mean_with_interval(np.array(values, float))
    assert (got.ci95, got.all_equal) == (None, True)


def test_one_episode_has_no_interval():
    assert mean_with_interval(np.array([2.0])).as_dict() == {"mean": 2.0, "std": None, "ci95": None}


@pytest.mark.parametrize(("wins", "count"), [(0, 1), (0, 10), (9, 10), (10, 10), (333, 1000)])
def test_success_has_scipys_wilson_interval(wins, count):
    expected = stats.binomtest(wins, count).proportion_ci(method="wilson")
    assert wilson_interval(wins, count) == pytest.approx(expected)
