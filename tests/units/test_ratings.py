"""A tournament's statistics, on simulated games."""

import numpy as np
import pytest
from scipy.optimize import linprog

from benchmarks.tournament import covered, gap_from_choix, picked, planted
from lanewise.statistics.ratings import cycles_in, equilibrium, first_movers_score, ratings_of
from tests.kit.needs import needs


def test_planted_ratings_are_covered_and_no_cycle_is_made_up():
    share, cycles = covered(80, 5, 50)
    assert 0.92 <= share <= 0.98
    assert cycles == 0


@needs("choix")
@pytest.mark.parametrize("agents", [2, 5, 20])
def test_the_fit_is_that_of_choix(agents):
    assert gap_from_choix(np.random.default_rng(0), agents) < 1e-4


def test_the_best_of_32_is_found_in_a_quarter_of_the_games():
    (found, loss, games), (_, _, of_full_round) = picked(10, planted).values()
    assert (found >= 0.8, loss < 3, games <= of_full_round / 4) == (True, True, True)


def test_a_seeds_games_are_one_sample():
    outcomes = np.arange(200) % 2.0
    apart, alike = outcomes.reshape(2, 100).T.copy(), outcomes[:100, None].repeat(2, 1)
    apart[:50, 1] = 1 - apart[:50, 1]
    margins = [ratings_of(2, {(0, 1): each}).margins[0] for each in (apart, alike)]
    assert margins[1] / margins[0] == pytest.approx(2**0.5, rel=0.1)
    assert first_movers_score([alike])[1] == pytest.approx([0.4003, 0.5997], abs=1e-4)


def test_an_unbeaten_agent_is_above_one_that_lost_once_and_has_a_wide_interval():
    unbeaten, beaten = np.ones((2, 50, 2))
    beaten[0, 0] = 0
    high, low = (ratings_of(2, {(0, 1): each}) for each in (unbeaten, beaten))
    assert (high.is_bounded, low.is_bounded) == (False, True)
    assert high.values[0] > low.values[0] == pytest.approx(200 * np.log10(99))
    assert high.margins[0] > 200
    few, enough = (ratings_of(2, {(0, 1): unbeaten[:seeds]}) for seeds in (2, 6))
    assert (few.near_the_top.tolist(), enough.near_the_top.tolist()) == ([1, 1], [1, 0])


def test_a_cycle_needs_more_than_a_few_games_and_may_be_long():
    def ring(seeds):
        won, drawn = np.ones((seeds, 2)), np.full((seeds, 2), 0.5)
        return {(0, 1): won, (1, 2): won, (2, 3): won, (0, 3): 1 - won, (0, 2): drawn}

    assert (cycles_in(4, ring(2)), cycles_in(4, ring(20))) == ([], [[0, 1, 2, 3]])


@pytest.mark.parametrize("agents", [3, 6, 40])
def test_the_mix_is_that_of_a_linear_program(agents):
    for seed in range(4):
        noise = np.random.default_rng(seed).uniform(-0.25, 0.25, (agents, agents))
        payoffs, zeros = noise - noise.T, np.zeros(agents)
        exact = linprog(zeros, payoffs, zeros, np.ones((1, agents)), [1]).x
        assert equilibrium(payoffs + 0.5) == pytest.approx(exact, abs=2e-3)
