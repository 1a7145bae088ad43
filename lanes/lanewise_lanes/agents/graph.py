"""An exported network's operations, and what they show of how it is meant to be used."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

# These move values about and change none.
_REARRANGING = re.compile(
    r"identity|alias|cast|to|tocopy|typeas|clone|detach|contiguous|reshape|view|flatten|expand"
    r"|squeeze|unsqueeze|transpose|permute|slice|select|gather|split|concat|cat|stack"
    r"|listconstruct|tupleconstruct"
)
_UNPACKING = ("getitem", "listunpack", "broadcasttensors")  # as a distribution does to its mean
_CLIPPING = ("clip", "clamp", "hardtanh", "min", "max", "minimum", "maximum")
_AFFINE = ("gemm", "matmul", "linear", "addmm", "mm", "add", "sub", "mul", "div", "neg")
_DRAWING = re.compile(r"random.*|multinomial|bernoulli")


@dataclass(frozen=True)
class Operation:
    """One node. Its kind is in lower case with no underscores, and values go by their names."""

    kind: str
    inputs: Sequence[str]
    outputs: Sequence[str]


class Graph:
    """`cells` pairs each state that a recurrent layer takes with the one that it gives.

    `names` is text of the file that holds the names of the layers, and often of their modules.
    """

    def __init__(
        self, operations: Iterable[Operation], cells: Iterable[tuple[str, str]], names: bytes
    ) -> None:
        self._makers = {value: each for each in operations for value in each.outputs}
        self._cells = list(cells)
        self.names = names

    def is_squashed(self, output: str) -> bool:
        """Return whether the output is a tanh's, clipped or not."""
        return next((k for k in self._last_kinds(output) if k not in _CLIPPING), None) == "tanh"

    def is_affine(self, output: str) -> bool:
        """Return whether the output is that of a linear layer, or has been scaled or shifted."""
        return next(self._last_kinds(output), None) in _AFFINE

    def draws(self, output: str) -> bool:
        """Return whether the output depends on random numbers."""
        waiting, seen = [output], set()
        while waiting:
            if (value := waiting.pop()) not in seen and (maker := self._makers.get(value)):
                if _DRAWING.fullmatch(maker.kind):
                    return True
                seen.add(value)
                waiting += maker.inputs
        return False

    def carries(self, taken: str, given: str) -> bool:
        """Return whether a recurrent layer starts from the input `taken` and ends as `given`."""
        return any(
            self._origin(before) == taken and self._origin(given) == after
            for before, after in self._cells
        )

    def _origin(self, value: str) -> str:
        while (maker := self._makers.get(value)) and _REARRANGING.fullmatch(maker.kind):
            if not maker.inputs:
                break
            value = maker.inputs[0]
        return value

    def _last_kinds(self, value: str) -> Iterator[str]:
        """Yield the operations that computed the value, last first, along their first inputs."""
        while (maker := self._makers.get(self._origin(value))) and maker.inputs:
            if maker.kind not in _UNPACKING:
                yield maker.kind
            value = maker.inputs[0]


def kind_of(name: str) -> str:
    """Return one spelling for `Tanh`, `aten::tanh_` and `aten.tanh.default`."""
    return re.sub(r"^\w+(::|\.)|\..*|_", "", name).lower()
