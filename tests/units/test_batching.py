"""The batcher by itself: which rows share a call, and who gets which answer."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lanewise.inference.batching import ActionRequest, AnyRowQueue, CallQueue
from lanewise_lanes.batch.table import NUMBERS, TICKET, Part
from lanewise_lanes.system.faults import cause


def ask(queue, lane, rows, answers, alone=False, batches=1):
    """A row's observation, and its ticket, is 100 times its lane plus its row."""
    tickets = np.array([100 * lane + row for row in rows])
    part = Part(rows, np.tile(tickets, (NUMBERS, 1)), tickets, None, None)
    request = ActionRequest(
        lane, 0, batches, 4, alone, part, lambda reply: answers.append((lane, reply))
    )
    for each in request.parts():
        queue.add(each, 0.0)


def rows_of(call):
    return [row for each in call for row in each.part.rows]


def tickets_of(call):
    return [ticket for each in call for ticket in each.part.numbers[TICKET].tolist()]


def test_lanes_share_a_call_and_a_row_that_is_taken_waits_for_the_next():
    queue = CallQueue(4)
    ask(queue, 1, [0, 1], [])
    ask(queue, 2, [1, 2], [])
    assert [tickets_of(queue.take_call(0.0)) for _ in range(2)] == [[100, 101, 202], [201]]


def test_a_call_is_complete_once_every_row_with_an_attempt_has_asked():
    queue = CallQueue(4)
    ask(queue, 1, [0], [])
    ask(queue, 2, [1], [])
    queue.take_call(0.0)
    ask(queue, 1, [0], [])
    assert not queue.is_complete()
    queue.end([201])
    assert queue.is_complete()


def test_an_episode_that_must_be_alone_shares_no_call():
    for queue in (CallQueue(4), AnyRowQueue(4)):
        for lane in (1, 2, 3):
            ask(queue, lane, [lane], [], alone=lane == 2)
        assert [tickets_of(queue.take_call(0.0)) for _ in range(2)] == [[101, 303], [202]]


def test_a_refusal_reaches_only_the_lane_whose_row_failed():
    queue, answers = CallQueue(4), []
    ask(queue, 1, [0], answers)
    ask(queue, 2, [1], answers)
    refused = {"rows": [1], "cause": cause("agent_error", "agent", "no"), "blame": "episode"}
    queue.share_out(queue.take_call(0.0), [{"rows": [0], "actions": [7]}, refused], 0.0)
    assert answers == [(1, [{"rows": [0], "actions": [7]}]), (2, [refused])]


@given(
    st.sampled_from([CallQueue, AnyRowQueue]),
    st.lists(st.sets(st.integers(0, 11), min_size=1).map(sorted), min_size=1, max_size=5),
)
def test_each_lane_gets_one_answer_with_the_actions_of_its_own_rows(kind, lanes):
    queue, answers = kind(4), []
    for lane, rows in enumerate(lanes):
        ask(queue, lane, rows, answers, batches=3)
    unanswered = sum(map(len, lanes))
    while unanswered:
        rows = rows_of(call := queue.take_call(0.0))
        assert len(set(rows)) == len(rows)
        if kind is CallQueue:
            assert rows == [ticket % 4 for ticket in tickets_of(call)]
        else:
            assert len(rows) == min(4, unanswered)
        echoed = np.concatenate([each.part.observations for each in call])
        queue.share_out(call, [{"rows": rows, "actions": echoed}], 0.0)
        unanswered -= len(rows)
    assert sorted(lane for lane, _ in answers) == list(range(len(lanes)))
    for lane, reply in answers:
        pairs = [pair for part in reply for pair in zip(part["rows"], part["actions"], strict=True)]
        assert sorted(pairs) == [(row, 100 * lane + row) for row in lanes[lane]]
