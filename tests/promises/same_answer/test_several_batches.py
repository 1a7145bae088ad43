"""Several batches in one message, from a lane with more slots than a batch has rows."""

import threading

import numpy as np
import pytest

from tests.kit import agents, envs
from tests.kit.oracle import answers

MANY = {"seeds": "0-95", "lanes": 1, "batch_size": 2, "slots": 16, "retries": 0}
LONG = {"env_arg": {"shortest": 20, "longest": 30}}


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
async def test_each_batch_of_a_message_is_aligned_alike(runtime, placement):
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
async def test_a_call_that_fails_costs_the_others_of_its_message_nothing(runtime, kind, code):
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
