import pytest
from hypothesis import given
from hypothesis import strategies as st

from lanewise import EpisodeRegistry, InputError


def test_an_auto_reset_starts_one_record():
    registry = EpisodeRegistry()
    ids, started = registry.ensure_for_slots(["a", "b"])
    assert ids == [record.record_id for record in started] == ["ep-000001", "ep-000002"]
    ids, (record,) = registry.ensure_for_slots(["a", "c"], started_from_auto_reset=True)
    assert ids == ["ep-000001", "ep-000003"]
    assert (record.index, record.env_index, record.started_from_auto_reset) == (3, 1, True)
    assert registry.record_for("c") == record
    assert registry.record_for("z") is None


def test_an_empty_or_repeated_id_starts_nothing():
    ids, started = EpisodeRegistry().ensure_for_slots(["", "a", "a"])
    assert (ids, len(started)) == (["", "ep-000001", "ep-000001"], 1)


def test_counted_numbers_step_over_pinned_ones():
    registry = EpisodeRegistry()
    assert registry.ensure_for_slots(["a"], indices=[2])[0] == ["ep-000002"]
    assert registry.ensure_for_slots(["b", "c"], indices=[None, 3])[0] == ["ep-000004", "ep-000003"]


def test_pinning_a_taken_number_changes_nothing():
    registry = EpisodeRegistry()
    registry.ensure_for_slots(["a"])
    with pytest.raises(InputError, match="index 1 belongs to another episode"):
        registry.ensure_for_slots(["b", "c"], indices=[7, 1])
    assert registry.ensure_for_slots(["c"], indices=[7])[0] == ["ep-000007"]


@given(st.lists(st.lists(st.tuples(st.sampled_from("abcdefgh"), st.none() | st.integers(1, 9)))))
def test_ids_and_record_ids_stay_one_to_one(calls):
    registry, known, starts = EpisodeRegistry(), {}, 0
    for call in calls:
        names, pins = [name for name, _ in call], [pin for _, pin in call]
        try:
            ids, started = registry.ensure_for_slots(names, indices=pins)
        except InputError:
            continue
        starts += len(started)
        assert [known.setdefault(*pair) for pair in zip(names, ids, strict=True)] == ids
    assert starts == len(known) == len(set(known.values()))
