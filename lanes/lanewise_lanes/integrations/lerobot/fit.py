"""Say how what an environment gives and takes differs from what a LeRobot policy needs."""

from __future__ import annotations

import json
import shlex
from collections.abc import Mapping
from dataclasses import dataclass

ACTION = "action"
Shapes = Mapping[str, tuple[int, ...]]  # by feature; an image is (channels, height, width)


@dataclass(frozen=True)
class Fit:
    """A checkpoint's features beside an environment's, which are as yet under their own names."""

    needed: Shapes
    given: Shapes
    rename_map: Mapping[str, str]

    @property
    def _renamed(self) -> Shapes:
        return {self.rename_map.get(name, name): shape for name, shape in self.given.items()}

    def faults(self) -> list[str]:
        given = self._renamed
        return [
            f"{name} is {_size(given[name])}, not {_size(shape)}"
            if name in given
            else f"{name} is missing"
            for name, shape in self.needed.items()
            if name not in given or not _fits(shape, given[name])
        ]

    def refusal(self) -> str:
        """Return the faults, both lists and the fix."""
        fix = "Give the environment that it was trained for."
        if rename_map := self._rename_map_that_fits():
            flag = shlex.quote(f"rename_map={json.dumps(rename_map)}")
            fix = f"If these show the same things, give --agent-arg {flag}"
        return (
            f"the checkpoint does not fit the environment: {'; '.join(self.faults())}.\n"
            f"  The checkpoint has: {_listed(self.needed)}\n"
            f"  The environment has: {_listed(self.given)}\n{fix}"
        )

    def other_image_sizes(self) -> list[str]:
        given = self._renamed
        return [
            f"{name} is {_size(given[name])}, and was {_size(shape)} in training"
            for name, shape in self.needed.items()
            if given[name] != shape
        ]

    def _rename_map_that_fits(self) -> dict[str, str] | None:
        """Pair each missing feature with the first spare one of its shape, if that cures all."""
        kept = {old: new for old, new in self.rename_map.items() if new in self.needed}
        rename_map = {old: new for old, new in kept.items() if old in self.given}
        spare = [name for name in self.given if rename_map.get(name, name) not in self.needed]
        for name, shape in self.needed.items():
            fitting = [each for each in spare if _fits(shape, self.given[each])]
            if name not in self._renamed and fitting:
                rename_map[fitting[0]] = name
                spare.remove(fitting[0])
        return None if Fit(self.needed, self.given, rename_map).faults() else rename_map


def _fits(needed: tuple[int, ...], given: tuple[int, ...]) -> bool:
    """An image may have any size, as in `lerobot-eval`, since many policies resize."""
    return needed == given or (len(needed) == len(given) == 3 and needed[0] == given[0])


def _size(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))


def _listed(shapes: Shapes) -> str:
    return ", ".join(f"{name} ({_size(shape)})" for name, shape in shapes.items())
