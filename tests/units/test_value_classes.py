"""The quick dataclasses behave as real ones."""

from dataclasses import field, replace

import pytest

from lanewise_lanes.value_classes import state_class, value_class


@value_class
class Point:
    """A value."""

    x: int
    y: int = 2
    seen: tuple = field(default_factory=tuple, compare=False)


@state_class
class Path:
    """Something that changes."""

    points: list = field(default_factory=list)


def test_fields_are_given_by_place_or_by_name_or_left_to_their_defaults():
    assert vars(Point(1)) == {"x": 1, "y": 2, "seen": ()}
    assert {Point(1, 3), Point(y=3, x=1, seen=(0,)), replace(Point(1), y=3)} == {Point(1, 3)}
    assert Path().points is not Path().points
    assert Path([1]) == Path([1]) != Path()


@pytest.mark.parametrize(
    ("given", "named"), [((), {}), ((1, 2, (), 4), {}), ((1,), {"x": 1}), ((1,), {"z": 1})]
)
def test_a_missing_or_further_field_is_refused(given, named):
    with pytest.raises(TypeError, match="Point"):
        Point(*given, **named)
