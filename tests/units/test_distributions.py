import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from lanewise.statistics.distributions import fisher_p, sign_test_p, t_quantile, t_test_p

FREEDOM = st.floats(1, 100) | st.integers(1, 10**7)
COUNTS = st.integers(0, 30) | st.integers(0, 3000)


@given(st.floats(-60, 60), FREEDOM)
def test_students_t_is_scipys(t, freedom):
    assert t_test_p(t, freedom) == pytest.approx(2 * stats.t.sf(abs(t), freedom), 1e-6, 1e-290)
    assert t_quantile(freedom) == pytest.approx(stats.t.ppf(0.975, freedom), 1e-7)


@given(COUNTS, COUNTS.filter(bool))
def test_the_sign_test_is_scipys(better, worse):
    wanted = stats.binomtest(better, better + worse).pvalue
    assert sign_test_p(better, worse) == pytest.approx(wanted, 1e-8, 1e-290)


@given(COUNTS, COUNTS, COUNTS, COUNTS)
def test_fishers_test_is_scipys(a, not_a, b, not_b):
    wanted = stats.fisher_exact([[a, not_a], [b, not_b]]).pvalue
    assert fisher_p(a, a + not_a, b, b + not_b) == pytest.approx(wanted, 1e-8, 1e-290)
