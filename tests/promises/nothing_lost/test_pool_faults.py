import os
import signal

import numpy as np
import pytest

import lanewise
from lanewise import Choice, Layout
from tests.kit import envs, games

ONES = [1] * 4


async def to_the_fault(pool):
    """Slot 3 fails in its third step."""
    await pool.reset(seeds=range(4))
    await pool.step(ONES)
    await pool.step(ONES)
    return await pool.step(ONES)


async def test_a_fault_is_latched_and_paid_once_until_the_policy_changes(runtime):
    settings = {"env_arg": {"kind": "exception", "shortest": 9}, "fault_reward": -5}
    async with runtime.pool(envs.Faulty, size=4, on_fault="truncate", **settings) as pool:
        first, second = await to_the_fault(pool), await pool.step(ONES)
        for step, reward, records in [(first, -5, 1), (second, 0, 0)]:
            assert step.faults.tolist() == [None, None, None, "step_error"]
            assert step.truncated.tolist() == [False, False, False, True]
            assert (step.rewards[3], len(step.records)) == (reward, records)
        assert (first.records[0].fault.step, pool.rebuilds) == (2, 0)
        pool.on_fault = "replace"
        step = await pool.step(ONES)
        assert (step.observations[:, 1].tolist(), step.faults.any()) == ([5, 5, 5, 0], False)
        assert pool.rebuilds == 1


async def test_raise_keeps_the_other_slots_results_and_a_reset_mends_the_slot(runtime):
    async with runtime.pool(envs.Faulty, size=4, env_arg={"kind": "nan"}) as pool:
        with pytest.raises(
            lanewise.FaultError, match=r"slot 3: episode 3 \(seed 3\).*nan"
        ) as raised:
            await to_the_fault(pool)
        assert raised.value.step.observations[:, 1].tolist() == [3, 3, 3, 2]
        assert not (await pool.reset(slots=[3])).faults.any()


async def test_a_forbidden_action_is_a_fault_unless_masks_are_hints(runtime):
    for checks, fault, reward in [(True, "illegal_action", 0), (False, None, -100)]:
        async with runtime.pool(
            envs.Masked, size=2, on_fault="truncate", check_masks=checks
        ) as pool:
            masks = (await pool.reset()).masks
            step = await pool.step([masks[0].argmax(), masks[1].argmin()])
        assert (step.faults.tolist(), step.rewards.tolist()) == ([None, fault], [1, reward])


@pytest.mark.parametrize(
    ("kind", "code"), [("segfault", "crash"), ("spin", "timeout"), ("SIGKILL", "killed")]
)
async def test_a_dead_lane_faults_only_its_own_slots(runtime, kind, code):
    settings = {
        "env_arg": {"kind": kind},
        "step_timeout": 0.5,
        "layout": Layout(infos=True, debug=True),
    }
    async with runtime.pool(envs.Faulty, size=4, preset="train", **settings) as pool:
        step = await to_the_fault(pool)
        assert step.faults.tolist() == [None, None, code, code]
        assert [(r.episode, r.fault.step) for r in step.records] == [(2, 2), (3, 2)]
        assert step.observations[:, 1].tolist() == [3, 3, 0, 0]
        assert (await pool.inspect())["episodes"].tolist() == [0, 1, 6, 7]
        assert (pool.rebuilds, (await pool.step(Choice.uniform())).faults.any()) == (2, False)


async def test_a_crash_in_a_reset_is_not_repeated(runtime):
    second_seed = 2135587861
    async with runtime.pool(
        envs.CrashesInReset, size=1, preset="train", env_arg={"bad": second_seed}
    ) as pool:
        await pool.reset()
        step = await pool.step([1])
        assert sorted((r.episode, r.fault.code) for r in step.records) == [
            (0, "crash"),
            (1, "crash"),
        ]
        step = await pool.reset(seeds=[second_seed])
        assert ([r.episode for r in step.records], step.faults[0]) == ([3], "crash")
        assert [(r.episode, r.status) for r in (await pool.step([1])).records] == [(4, "done")]
    async with runtime.pool(
        envs.CrashesInReset, size=1, preset="train", env_arg={"bad": "all"}
    ) as pool:
        with pytest.raises(lanewise.RunError, match="cannot go on"):
            await pool.reset()


async def test_a_fault_in_a_game_is_a_loss_for_the_acting_seat_or_else_a_draw(runtime):
    for kind, paid in [("alone", [1, -1]), ("reset", [0, 0])]:
        settings = {"env_arg": {"bad": 3, "kind": kind}, "on_fault": "truncate"}
        async with runtime.pool(games.Nim, size=1, **settings) as pool:
            step = await pool.reset(seeds=[3])  # seat 1 starts
            step = step if step.faults[0] else await pool.step([1])
            assert (step.seat_rewards.tolist(), step.rewards[0]) == ([paid], paid[1])
            assert not (await pool.step([1])).seat_rewards.any()


class Levelled(envs.Faulty):
    level = bonus = 0

    def add_bonus(self, amount):
        self.bonus += amount
        return self.bonus

    def pid(self):
        return os.getpid()


@pytest.mark.parametrize("kind", ["exception", "segfault"])
async def test_call_and_set_are_still_in_force_after_a_rebuild(runtime, kind):
    async with runtime.pool(Levelled, size=4, preset="train", env_arg={"kind": kind}) as pool:
        await pool.set("level", 1)
        await pool.set("level", 2, slots=[0, 3])
        assert await pool.call("add_bonus", 5) == [5] * 4
        assert await pool.call("add_bonus", amount=1, slots=[3]) == [6]
        assert await pool.call("add_bonus", 10, slots=[3], keep=False) == [16]
        assert (await to_the_fault(pool)).faults[3]
        assert (await pool.call("level"), await pool.call("bonus")) == ([2, 1, 1, 2], [5, 5, 5, 6])
        with pytest.raises(lanewise.InputError, match="no attribute 'lvl'"):
            await pool.call("lvl")
        with pytest.raises(lanewise.RunError, match=r"(?s)in add_bonus.*TypeError"):
            await pool.call("add_bonus", "x")


class Tallies(games.Nim):
    calls = 0

    def count(self):
        self.calls += 1


async def test_a_batched_simulator_that_outlives_a_fault_is_not_steered_twice(runtime):
    settings = {"size": 2, "lanes": 1, "preset": "train", "env_arg": {"bad": 3, "kind": "alone"}}
    async with runtime.pool(Tallies, **settings) as pool:
        await pool.reset(seeds=[2, 3])
        await pool.call("count", slots=[1])
        assert (await pool.step([1, 1])).faults.tolist() == [None, "step_error"]
        assert await pool.call("calls") == [1, 1]


async def test_a_lane_killed_between_steps_is_replaced(runtime):
    async with runtime.pool(Levelled, size=4, on_fault="truncate", env_arg={"kind": None}) as pool:
        await pool.reset()
        await pool.set("level", 7)
        os.kill((await pool.call("pid", keep=False))[0], signal.SIGKILL)
        assert await pool.call("level") == [7] * 4
        step = await pool.step(np.ones(4, int))
        assert step.faults.tolist() == ["killed", "killed", None, None]


@pytest.mark.parametrize(("own", "opponents", "reward"), [(3, 1, -1), (1, 3, 0)])
async def test_the_caller_loses_a_spoilt_game_only_on_its_own_move(runtime, own, opponents, reward):
    class NeverThree(games.Nim):
        def take(self, slot, action):
            return ValueError("no threes") if action == 3 else super().take(slot, action)

    settings = {"opponent": lambda stones: opponents, "on_fault": "truncate", "size": 1}
    async with runtime.pool(NeverThree, **settings) as pool:
        await pool.reset(seeds=[6])  # eleven stones, and the caller starts
        step = await pool.step([own])
    assert (step.faults.tolist(), step.rewards.tolist()) == (["step_error"], [reward])
