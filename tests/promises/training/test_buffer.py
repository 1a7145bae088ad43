from collections import deque

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lanewise
from lanewise import ReplayBuffer, TrajectoryBatch, Transition


def numbered(number):
    state, after = ({"x": np.full(2, n, np.float32), "word": f"n{n}"} for n in (number, number + 1))
    return Transition(state, (number, 0.5), float(number), after, number % 2 == 0)


def batch_of(transitions):
    source = ReplayBuffer(99)
    source.extend(transitions)
    return source._gather(np.arange(len(source)))


@given(st.integers(1, 7), st.lists(st.tuples(st.integers(1, 9), st.booleans()), max_size=6))
def test_it_holds_what_a_deque_would(tmp_path_factory, capacity, additions):
    buffer, expected, total = ReplayBuffer(capacity), deque(maxlen=capacity), 0
    path = tmp_path_factory.getbasetemp() / "buffer"
    for count, as_batch in additions:
        new = [numbered(total + each) for each in range(count)]
        buffer.extend(batch_of(new) if as_batch else iter(new))
        expected.extend(new)
        total += count
        np.testing.assert_equal([buffer[0], buffer[-1]], [expected[0], expected[-1]])
        buffer.save(path)
        buffer = ReplayBuffer.load(path)
    np.testing.assert_equal(list(buffer), list(expected))
    with pytest.raises(IndexError):
        buffer[len(expected)]


def test_sampling_is_seeded_and_repeats_only_when_it_must(tmp_path):
    buffer = ReplayBuffer(10, seed=3)
    with pytest.raises(lanewise.InputError, match="empty"):
        buffer.sample(1)
    buffer.extend(map(numbered, range(15)))
    assert sorted(buffer.sample(10).rewards) == list(range(5, 15))
    assert len(buffer.sample(25)) == 25
    indices = buffer.sample_indices(6, seed=1)
    assert buffer.sample(6, seed=1).rewards.tolist() == [buffer[i].reward for i in indices]
    assert indices.tolist() != buffer.sample_indices(6, seed=2).tolist()
    buffer.save(tmp_path / "saved")
    twin = ReplayBuffer.load(tmp_path / "saved")
    assert twin.sample(8).rewards.tolist() == buffer.sample(8).rewards.tolist()


def test_nothing_is_rounded_broadcast_or_half_written():
    buffer = ReplayBuffer(2)
    buffer.push(Transition([1, 2], 0, 1, [3, 4], False))
    buffer.push(Transition([0.5, 2], 0, 0.25, [3, 4], True))
    for state in ([1.0], {"x": 1}, [None, None]):
        with pytest.raises(lanewise.InputError, match="does not fit"):
            buffer.push(Transition([9, 9], 0, 0, state, False))
    assert [(each.state.tolist(), each.reward) for each in buffer] == [
        ([1, 2], 1),
        ([0.5, 2], 0.25),
    ]


def test_truncation_is_kept_apart_from_done():
    buffer, zeros = ReplayBuffer(2), np.zeros(1)
    buffer.extend(TrajectoryBatch(zeros, zeros, zeros, zeros, [False], [True]))
    assert (buffer[0].done, buffer.sample(1).truncated.tolist()) == (False, [True])


def test_load_refuses_pickles_and_damage(tmp_path):
    buffer = ReplayBuffer(2)
    buffer.push(numbered(0))
    buffer.save(tmp_path / "good")
    np.savez(tmp_path / "pickled", **{**np.load(tmp_path / "good"), "arr_0": np.array([None])})
    (tmp_path / "torn").write_bytes((tmp_path / "good").read_bytes()[:-30])
    for name, message in [
        ("pickled.npz", "damaged"),
        ("torn", "damaged"),
        ("absent", "cannot read"),
    ]:
        with pytest.raises(lanewise.InputError, match=message):
            ReplayBuffer.load(tmp_path / name)
