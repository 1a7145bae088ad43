"""MuJoCo's profiler is off only where no result can tell."""

import ctypes
import time

import gymnasium
import numpy as np
import pytest

import lanewise
from lanewise_lanes.integrations.mujoco.profiler import stop_profiler
from tests.kit.needs import needs

pytestmark = needs("mujoco")


def played(env):
    """An episode's observations, and the seconds that the profiler has counted for it."""
    seen = [env.reset(seed=0)[0].tobytes()]
    seen += [env.step(np.full(env.action_space.shape, 0.1))[0].tobytes() for _ in range(20)]
    return seen, env.unwrapped.data.timer[0].duration


def push_if_profiled(observation):
    """Its action tells whether the profiler is on in the process that it runs in."""
    import mujoco

    clock = ctypes.c_void_p.in_dll(ctypes.CDLL(mujoco._functions.__file__), "mjcb_time")
    return np.full(3, float(bool(clock.value)))


class ShowTimer(gymnasium.Wrapper):
    def step(self, action):
        *result, info = super().step(action)
        return *result, {**info, "timer": self.unwrapped.data.timer[0].duration}


@pytest.mark.parametrize("name", ["Hopper-v5", "Ant-v5", "Humanoid-v5"])
def test_stopping_it_changes_only_the_timer(name):
    seen, seconds = played(env := gymnasium.make(name))
    start_again = stop_profiler(env.unwrapped)
    try:
        assert played(env) == (seen, 0.0)
    finally:
        start_again()
    assert min(seconds, played(env)[1]) > 0


def test_the_users_own_clock_is_left():
    import mujoco

    env = gymnasium.make("Hopper-v5")
    mujoco.set_mjcb_time(time.perf_counter)
    try:
        assert stop_profiler(env.unwrapped) is None
        assert played(env)[1] > 0
    finally:
        mujoco.set_mjcb_time(None)


@pytest.mark.parametrize(
    ("settings", "is_on"),
    [({}, False), ({"fresh_env": True}, False), ({"in_process": True}, True)],
    ids=["usual", "fresh", "in the user's process"],
)
def test_a_lane_process_stops_it(settings, is_on):
    result = lanewise.run(
        "Hopper-v5",
        push_if_profiled,
        episodes=3,
        max_steps=5,
        slots=2,
        placement="lane",
        metrics=["reward_ctrl"],
        **(settings if is_on else {"lanes": 1, **settings}),
    )
    assert [record.metrics["reward_ctrl"] < 0 for record in result.episodes] == [is_on] * 3


async def test_a_later_task_on_the_same_lanes_can_read_the_timer(runtime):
    settings = {"episodes": 8, "max_steps": 5, "slots": 1, "placement": "lane"}
    await runtime.evaluate("Hopper-v5", push_if_profiled, **settings)
    result = await runtime.evaluate(
        "Hopper-v5", push_if_profiled, wrapper=[ShowTimer], metrics=["timer"], **settings
    )
    assert min(record.metrics["timer"] for record in result.episodes) > 0


def test_a_pools_caller_can_read_the_timer():
    with lanewise.Pool("Hopper-v5", size=1, lanes=1) as pool:
        pool.reset()
        pool.step(np.zeros((1, 3)))
        assert pool.call("get_wrapper_attr", "data")[0].timer[0].duration > 0
