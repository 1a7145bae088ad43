"""What an agent and an environment can tell of a lane's slots, however many there are."""

import threading
import time

import numpy as np
import pytest

from tests.kit import agents, envs
from tests.kit.oracle import answers, outcome, plain_loop

FOUR = {"lanes": 1, "batch_size": 4, "slots": 4, "retries": 0, "self_check": False}
MANY = {"seeds": "0-95", "lanes": 1, "batch_size": 2, "slots": 16, "retries": 0}
LONG = {"env_arg": {"shortest": 20, "longest": 30}}


def builds(log):
    return log.read_text().count("build")


async def test_episodes_end_as_in_a_plain_loop_while_others_take_their_slots(runtime):
    result = await runtime.evaluate(envs.Walk, agents.steer, seeds="0-9", **{**FOUR, "slots": 3})
    wanted = [plain_loop(envs.Walk(), agents.steer, seed) for seed in range(10)]
    assert list(map(outcome, result.episodes)) == wanted
    assert {record.env_index for record in result.episodes} == {0, 1, 2}


async def test_an_episode_waits_while_its_row_is_taken(runtime):
    in_row_0 = []

    class Watches:
        def act(self, batch):
            in_row_0.extend(batch.episodes[:1][batch.live[:1]])
            return [0] * len(batch)

    uneven = {"lengths": (9, 1, 1, 1, 2)}
    await runtime.evaluate(envs.Counted, Watches(), env_arg=uneven, seeds="0-4", **FOUR)
    assert sorted(in_row_0) == [0] * 9 + [4] * 2


async def test_only_the_environment_that_failed_is_built_again(runtime, tmp_path):
    class Fails(envs.Counted):
        def step(self, action):
            assert self.start != 1
            return super().step(action)

    arguments = {"log": (log := tmp_path / "log")}
    result = await runtime.evaluate(Fails, agents.stay, env_arg=arguments, seeds="0-11", **FOUR)
    assert [record.seed for record in result.episodes if record.fault] == [1]
    assert builds(log) == 4 + 1


@pytest.mark.parametrize("kind", ["exception", "out of range"])
async def test_an_agents_fault_costs_no_environment(runtime, tmp_path, kind):
    class Fails:
        def act(self, batch):
            is_struck = batch.live & (batch.seeds == 5) & (batch.steps == 1)
            assert kind != "exception" or not is_struck.any()
            return np.where(is_struck, 99, 0)

    arguments = {"log": (log := tmp_path / "log")}
    result = await runtime.evaluate(envs.Counted, Fails(), env_arg=arguments, seeds="0-11", **FOUR)
    assert ([record.seed for record in result.episodes if record.fault], builds(log)) == ([5], 4)


async def test_the_rest_of_a_chunk_is_dropped_when_its_episode_ends(runtime):
    class EndsAtItsThird:
        horizon = 4

        def act(self, batch):
            return [[0, 0, 1, 1]] * len(batch)

    one_slot = {**FOUR, "slots": 1, "env_arg": {"lengths": (2, 9)}}
    result = await runtime.evaluate(envs.Counted, EndsAtItsThird(), seeds="0-3", **one_slot)
    assert [record.steps for record in result.episodes] == [2, 3, 2, 3]


async def test_the_users_number_of_slots_is_built_before_the_first_step(runtime):
    live = []

    class Counts:
        def act(self, batch):
            live.append(batch.live.sum())
            return [0] * len(batch)

    await runtime.evaluate(envs.Counted, Counts(), episodes=4, **FOUR)
    assert max(live) == 4


async def test_a_slow_agent_gets_full_batches_unasked(runtime):
    live = []

    class Slow:
        def act(self, batch):
            live.append(batch.live.sum())
            time.sleep(0.02)
            return [0] * len(batch)

    settings = {"episodes": 4, "lanes": 1, "batch_size": 4, "env_arg": {"lengths": (12,)}}
    await runtime.evaluate(envs.Counted, Slow(), **settings)
    assert max(live) == 4


async def test_the_agent_sees_one_batch_at_a_time_with_each_episode_in_its_row(runtime):
    sizes, rows, threads = set(), set(), set()

    class Measures(agents.Recalls):
        def act(self, batch):
            sizes.add(len(batch.observations))
            rows.update((row, batch.episodes[row] % 2) for row in np.flatnonzero(batch.live))
            threads.add(threading.get_ident())
            return super().act(batch)

    result = await runtime.evaluate(envs.Walk, Measures(), placement="driver", **MANY, **LONG)
    assert (sizes, rows, len(threads)) == ({2}, {(0, 0), (1, 1)}, 1)
    alone = await runtime.evaluate(envs.Walk, agents.Recalls, **{**MANY, "slots": 1}, **LONG)
    assert answers(result) == answers(alone)


@pytest.mark.parametrize("placement", ["driver", "lane"])
async def test_every_batch_is_aligned_alike(runtime, placement):
    class Aligned(agents.Steer):
        def act(self, batch):
            assert batch.observations.ctypes.data % 64 == 0
            return super().act(batch)

    settings = {**MANY, "batch_size": 3, "placement": placement}
    result = await runtime.evaluate(envs.Walk, Aligned(), **settings)
    assert {record.status for record in result.episodes} == {"done"}


@pytest.mark.parametrize(
    ("kind", "code"), [("exception", "agent_error"), ("sleep", "agent_timeout")]
)
async def test_a_call_that_fails_costs_a_lanes_other_batches_nothing(runtime, kind, code):
    settings = {**MANY, **LONG, "agent_timeout": 0.7 if kind == "sleep" else None}
    clean = await runtime.evaluate(envs.Walk, agents.Steer, placement="lane", **MANY, **LONG)
    result = await runtime.evaluate(
        envs.Walk, agents.Faulty(kind, 53), placement="driver", **settings
    )
    assert {r.seed: r.fault.code for r in result.episodes if r.fault} == {53: code}
    for record, got, wanted in zip(result.episodes, answers(result), answers(clean), strict=True):
        assert record.seed == 53 or (got, record.attempts) == (wanted, 1)


async def test_steps_go_on_while_the_callers_event_loop_is_held_up(runtime):
    """The first record blocks the loop until the longest episode has taken its last step."""
    has_come_far = threading.Event()

    class Watches:
        def act(self, batch):
            if batch.steps.max() == 2999:
                has_come_far.set()
            return [0] * len(batch)

    waits = []
    await runtime.evaluate(
        envs.Counted,
        Watches(),
        env_arg={"lengths": (20, 3000)},
        seeds="0-1",
        lanes=1,
        slots=2,
        on_record=lambda _: waits.append(has_come_far.wait(60)),
    )
    assert waits == [True, True]
