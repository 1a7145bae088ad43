from hypothesis import given
from hypothesis import strategies as st

from lanewise.store.numbers import NumberSet


@given(st.lists(st.integers(0, 60)), st.integers(1, 5))
def test_it_holds_what_a_set_would_in_as_few_intervals_as_can_be(numbers, stride):
    held = NumberSet(stride)
    for number in numbers:
        held.add(number)
    assert {number for number in range(70) if number in held} == set(numbers)
    assert held.intervals == sum(number - stride not in numbers for number in set(numbers))
