"""Settings from a listing, a recipe, a suite, flags and a condition merge in one order."""

from itertools import combinations

import pytest

from lanewise import InputError
from lanewise.settings.merging import merged

LEVELS = ["listing", "recipe", "suite", "task", "given", "condition"]


@pytest.mark.parametrize(("lower", "upper"), list(combinations(LEVELS, 2)))
def test_later_level_wins_and_tables_merge_by_key(lower, upper):
    levels = {
        lower: {"max_steps": 1, "retries": 1, "env_arg": {"a": 1, "b": 1}},
        upper: {"max_steps": 2, "env_arg": {"b": 2}},
    }
    assert merged(**levels) == {"max_steps": 2, "retries": 1, "env_arg": {"a": 1, "b": 2}}


def test_wrappers_add_to_those_of_plugins_and_replace_those_of_a_suite():
    levels = {name: {"wrapper": name} for name in ("listing", "recipe", "suite", "given")}
    assert merged(**levels) == {"wrapper": ("listing", "recipe", "given")}


def test_seeds_and_a_count_of_episodes_replace_each_other():
    assert list(merged(recipe={"episodes": 5, "seed": 1}, given={"seeds": "0-2"})) == ["seeds"]
    assert merged(suite={"seeds": "0-2"}, task={}, given={"episodes": 5}) == {"episodes": 5}


def test_listing_takes_away_an_argument_that_only_it_reads():
    assert merged(listing={"env_arg": {"split": None}}, given={"env_arg": {"split": "a"}}) == {}


def test_bad_value_is_named_as_it_was_written():
    with pytest.raises(InputError, match='max_steps is "many"'):
        merged(suite={"max_steps": "many"}, task={})
    with pytest.raises(InputError, match="--max-steps is 'many'"):
        merged(given={"max_steps": "many"})
