import numpy as np
import pytest

import lanewise
from lanewise.settings.seeds import SeedList
from lanewise_lanes.batch.seeds import derived_seed


def test_seeds_are_the_published_ones():
    assert [derived_seed(0, k) for k in range(4)] == [0, 2135587861, 2123692074, 2111796287]
    assert [derived_seed(42, k) for k in range(3)] == [42, 2135587903, 2123692032]


def test_neighbouring_seeds_share_no_episode():
    assert len({derived_seed(seed, k) for seed in range(20) for k in range(2000)}) == 40_000


@pytest.mark.parametrize("given", ["3-5,1", " 3 - 5, 1,", "3\N{EN DASH}5,1", [3, 4, 5, 1]])
def test_a_list_keeps_its_order_however_it_is_typed(given):
    seeds = SeedList(given)
    assert [seeds[k] for k in range(len(seeds))] == [3, 4, 5, 1]
    assert str(seeds) == "3-5,1"


@pytest.mark.parametrize("given", [5, np.int64(5), np.array([5]), 5.0, "5"])
def test_one_number_is_that_one_seed(given):
    result = lanewise.run("CartPole-v1", "random", seeds=given, in_process=True)
    assert [record.seed for record in result.episodes] == [5]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"seeds": "0-5,3"}, "duplicate 3"),
        ({"seeds": [1, -2]}, "-2 is negative"),
        ({"seeds": "9-2"}, "write 2-9"),
        ({"seeds": "a"}, "cannot read 'a'"),
        ({"seeds": []}, "empty"),
        ({"seeds": True}, "whole numbers"),
        ({"seeds": [1, 2.5]}, "whole numbers"),
        ({"success_reward": -1, "stop_on_success": True}, "could succeed at its first step"),
        ({"seeds": "0-2000000000"}, "at most"),
        ({"seeds": [1], "seed": 1}, "exclude each other"),
        ({"seeds": [1], "episodes": 2}, "leave --episodes out"),
        ({"seed": -1}, "--seed is -1; it must be from 0"),
        ({"seed": 2**31}, "--seed is 2147483648"),
        ({"episodes": 0}, "--episodes is 0; it must be from 1"),
        ({"episodes": 2.5}, "whole number"),
        ({"episode": 3}, "Did you mean episodes"),
        ({"step_timeout": float("nan")}, "above 0"),
        ({"on_error": "skip"}, "record or stop or score"),
    ],
)
def test_bad_settings_are_refused_before_anything_starts(settings, message):
    with pytest.raises(lanewise.InputError, match=message):
        lanewise.run("CartPole-v1", "random", **settings)
