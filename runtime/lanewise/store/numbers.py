"""A set of whole numbers that takes little memory when most are consecutive."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict


class NumberSet:
    """A set stored as intervals, in which numbers `stride` apart count as neighbours.

    Each row of a plan advances at its own pace, so with the batch size as stride a run's finished
    episodes are about one interval a row, however far the rows drift apart.
    """

    def __init__(self, stride: int = 1) -> None:
        self._stride = stride
        # For each remainder: start, stop, start, stop... of its intervals, in order.
        self._edges: defaultdict[int, list[int]] = defaultdict(list)

    def __contains__(self, number: int) -> bool:
        position, remainder = divmod(number, self._stride)
        return bisect_right(self._edges[remainder], position) % 2 == 1

    def add(self, number: int) -> bool:
        """Add the number, and return whether it is new."""
        position, remainder = divmod(number, self._stride)
        edges = self._edges[remainder]
        if edges and edges[-1] == position:
            edges[-1] += 1
            return True
        index = bisect_right(edges, position)
        if index % 2 == 1:
            return False
        joins_left = index > 0 and edges[index - 1] == position
        joins_right = index < len(edges) and edges[index] == position + 1
        new_edges = [position] * (not joins_left) + [position + 1] * (not joins_right)
        edges[index - joins_left : index + joins_right] = new_edges
        return True

    @property
    def intervals(self) -> int:
        return sum(map(len, self._edges.values())) // 2
