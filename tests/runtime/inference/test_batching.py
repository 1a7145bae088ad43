"""The batcher by itself: which rows share a call, and who gets which answer."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lanewise.inference.batching import AnyRowQueue, CallQueue, Request, RequestPart, share_out
from lanewise_lanes.faults import cause


def ask(queue, lane, rows, answers, alone=False, steps=0):
    """A row's observation, and its ticket, is 100 times its lane plus its row."""
    tickets = [100 * lane + row for row in rows]
    columns = {"rows": rows, "tickets": tickets, "steps": [steps] * len(rows)}
    columns["observations"] = np.array(tickets)
    message = {"type": "ask", "group": 0, "alone": alone, "rows": columns}
    request = Request(message, lane, lambda answer: answers.append((lane, answer["reply"])))
    queue.add(RequestPart(request, columns))


def rows_of(call):
    return [row for part in call for row in part.rows["rows"]]


def tickets_of(call):
    return [ticket for part in call for ticket in part.rows["tickets"]]


def test_lanes_share_a_call_and_a_row_that_is_taken_waits_for_the_next():
    queue = CallQueue(4)
    ask(queue, 1, [0, 1], [])
    ask(queue, 2, [1, 2], [])
    assert [tickets_of(queue.take_call()) for _ in range(2)] == [[100, 101, 202], [201]]


def test_a_call_is_complete_once_every_row_with_an_attempt_has_asked():
    queue = CallQueue(4)
    ask(queue, 1, [0], [])
    ask(queue, 2, [1], [])
    queue.take_call()
    ask(queue, 1, [0], [], steps=1)
    assert not queue.is_complete()
    queue.end([201])
    assert queue.is_complete()


def test_an_episode_that_must_be_alone_shares_no_call():
    for queue in (CallQueue(4), AnyRowQueue(4)):
        for lane in (1, 2, 3):
            ask(queue, lane, [lane], [], alone=lane == 2)
        assert [tickets_of(queue.take_call()) for _ in range(2)] == [[101, 303], [202]]


def test_a_refusal_reaches_only_the_lane_whose_row_failed():
    queue, answers = CallQueue(4), []
    ask(queue, 1, [0], answers)
    ask(queue, 2, [1], answers)
    refused = {"rows": [1], "cause": cause("agent_error", "agent", "no"), "blame": "episode"}
    share_out(queue.take_call(), [{"rows": [0], "actions": [7]}, refused])
    assert answers == [(1, [{"rows": [0], "actions": [7]}]), (2, [refused])]


@given(
    st.sampled_from([CallQueue, AnyRowQueue]),
    st.lists(st.sets(st.integers(0, 3), min_size=1).map(sorted), min_size=1, max_size=5),
)
def test_each_lane_gets_one_answer_with_the_actions_of_its_own_rows(kind, lanes):
    queue, answers = kind(4), []
    for lane, rows in enumerate(lanes):
        ask(queue, lane, rows, answers)
    unanswered = sum(map(len, lanes))
    while unanswered:
        rows = rows_of(call := queue.take_call())
        assert len(set(rows)) == len(rows)
        if kind is CallQueue:
            assert rows == [ticket % 100 for ticket in tickets_of(call)]
        else:
            assert len(rows) == min(4, unanswered)
        echoed = np.concatenate([part.rows["observations"] for part in call])
        share_out(call, [{"rows": rows, "actions": echoed}])
        unanswered -= len(rows)
    assert sorted(lane for lane, _ in answers) == list(range(len(lanes)))
    for lane, reply in answers:
        pairs = [pair for part in reply for pair in zip(part["rows"], part["actions"], strict=True)]
        assert sorted(pairs) == [(row, 100 * lane + row) for row in lanes[lane]]
