"""Keep the episodes that wait for a lane, in one queue for each row."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable


class Backlog:
    """Holds the episodes below `count`, without listing them, and any `extra` ones.

    An episode is skipped once `is_waiting` is false for it, so it may be in several backlogs.
    """

    def __init__(
        self,
        batch_size: int,
        is_waiting: Callable[[int], bool],
        count: int = 0,
        extra: Iterable[int] = (),
    ) -> None:
        self._batch_size = batch_size
        self._is_waiting = is_waiting
        self._count = count
        self._cursors = list(range(batch_size))
        self._extra: list[list[int]] = [[] for _ in range(batch_size)]
        self.rows = set(range(min(count, batch_size)))  # no other row has anything waiting
        for episode in extra:
            self.add(episode)

    def add(self, episode: int) -> None:
        heapq.heappush(self._extra[episode % self._batch_size], episode)
        self.rows.add(episode % self._batch_size)

    def first(self, row: int) -> int | None:
        """Return the row's next waiting episode without removing it, or None if there is none."""
        extra = self._extra[row]
        while extra:
            if self._is_waiting(extra[0]):
                return extra[0]
            heapq.heappop(extra)
        while self._cursors[row] < self._count:
            if self._is_waiting(self._cursors[row]):
                return self._cursors[row]
            self._cursors[row] += self._batch_size
        self.rows.discard(row)
        return None

    def drop_first(self, row: int) -> None:
        """Remove the episode that `first` has just returned."""
        if self._extra[row]:
            heapq.heappop(self._extra[row])
        else:
            self._cursors[row] += self._batch_size
