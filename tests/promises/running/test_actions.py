import numpy as np
import pytest
from gymnasium import spaces

import lanewise
from tests.kit import envs
from tests.kit.needs import needs


def as_torch(array):
    import torch

    return torch.tensor(array, requires_grad=True)


def as_jax(array):
    import jax.numpy

    return jax.numpy.array(array)


class Returns:
    def __init__(self, make):
        self.act = lambda batch: make(len(batch))


async def last_action(runtime, space, agent, **settings):
    result = await runtime.evaluate(
        envs.Sampled, agent, env_arg={"action_space": space}, metrics=["action"], **settings
    )
    return result.episodes[-1].metrics["action"]


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        pytest.param(as_torch, marks=needs("torch")),
        pytest.param(as_jax, marks=needs("jax")),
    ],
)
async def test_actions_may_be_lists_or_any_kind_of_array(runtime, convert):
    action = np.array([0.25, -0.5], np.float32)
    for agent in (
        Returns(lambda rows: convert(np.tile(action, (rows, 1)))),
        lambda _: convert(action),
    ):
        assert await last_action(runtime, envs.Glide.action_space, agent, episodes=3) == [
            0.25,
            -0.5,
        ]


async def test_dict_and_tuple_actions_may_be_given_by_part_or_by_row(runtime):
    space = spaces.Dict(move=spaces.Tuple([spaces.Discrete(9), spaces.MultiBinary(2)]))
    by_part = Returns(lambda rows: {"move": (np.arange(rows), np.ones((rows, 2), int))})
    by_row = Returns(lambda rows: [{"move": (row, [1, 1])} for row in range(rows)])
    for agent in (by_part, by_row):
        assert await last_action(runtime, space, agent, episodes=3) == {"move": [2, [1, 1]]}


@pytest.mark.parametrize("placement", ["driver", "lane"])
@pytest.mark.parametrize(
    ("agent", "message"),
    [
        (Returns(lambda rows: np.zeros((rows - 1, 2))), "15 actions for a batch of 16 rows"),
        (Returns(lambda rows: np.zeros((rows, 3))), r"shape \(3,\), but .* takes shape \(2,\)"),
        (Returns(lambda rows: None), "one NoneType for a batch"),
        (lambda _: "left", "must be numbers"),
        (lambda _: (np.zeros(2), None), "must be numbers"),
    ],
)
async def test_a_misshapen_first_action_is_bad_input(runtime, agent, message, placement):
    with pytest.raises(lanewise.InputError, match=message):
        await runtime.evaluate(envs.Glide, agent, placement=placement)


async def test_executing_more_than_the_horizon_is_bad_input(runtime):
    with pytest.raises(lanewise.InputError, match="has no horizon"):
        await runtime.evaluate(envs.Walk, "random", execute=2)
