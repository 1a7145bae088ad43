"""The rows of one or more batches, while they are filled and on their way to the agent."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from sys import getrefcount
from typing import Any, Final

import numpy as np

from lanewise_lanes.batch import columns
from lanewise_lanes.batch.masks import flat_mask
from lanewise_lanes.batch.padding import Padding
from lanewise_lanes.batch.steps import ABSENT
from lanewise_lanes.batch.tensors import OnDevice
from lanewise_lanes.system.faults import USER_ERRORS, BadValue
from lanewise_lanes.wire.messages import Grant, Rows, Space
from lanewise_lanes.wire.tree import has_parts, leaves, map_leaves

# What each row has beside its observation. All are int64; the reward is the bits of a float.
TICKET, EPISODE, SEED, SEAT, STEP, REWARD = range(NUMBERS := 6)
_WHOLE_NUMBERS: Final = ("tickets", "episodes", "seeds", "seats", "steps")
_EMPTY_ROW = np.array([0, -1, 0, 0, 0, 0], np.int64)


@dataclass
class Part:
    """Some live rows of a table. Each column has an entry for each of them."""

    rows: list[int]
    numbers: Any  # as in `Table`
    observations: Any
    masks: Any
    infos: list[dict[str, Any]] | None

    @classmethod
    def from_message(cls, given: Rows) -> Part:
        numbers = np.empty((NUMBERS, len(given["rows"])), np.int64)
        numbers[:REWARD] = [given[name] for name in _WHOLE_NUMBERS]
        numbers[REWARD].view(np.float64)[:] = given["rewards"]
        return cls(given["rows"], numbers, given["observations"], given["masks"], given["infos"])

    def as_message(self) -> Rows:
        message: Any = {
            "rows": self.rows,
            **dict(zip(_WHOLE_NUMBERS, self.numbers[:REWARD].tolist())),
            "rewards": self.numbers[REWARD].view(np.float64).tolist(),
            "observations": self.observations,
            "masks": self.masks,
            "infos": self.infos,
        }
        return message  # type: ignore[no-any-return]

    def select(self, indices: list[int]) -> Part:
        """Return the entries at `indices`, which must be in ascending order."""
        if len(indices) == len(self.rows):
            return self
        return Part(
            columns.take(self.rows, indices),
            self.numbers.take(indices, 1),
            columns.take(self.observations, indices),
            None if self.masks is None else self.masks.take(indices, 0),
            self.infos and columns.take(self.infos, indices),
        )


class _Gaps:
    """Where a table that is not full has its live rows and its empty ones."""

    def __init__(self, tickets: Any, size: int) -> None:
        is_live = tickets != 0
        has_live = is_live.reshape(-1, size).any(1)
        self.batches: list[int] = has_live.nonzero()[0].tolist()
        self.live = columns.as_span(is_live.nonzero()[0])
        # The agent is not called for an empty batch.
        self.empty = (has_live.repeat(size) > is_live).nonzero()[0]


class Table:
    """The columns of `batches` batches of `size` rows, end to end.

    A lane writes rows into it one by one. A driver or a server loads parts.
    """

    def __init__(self, size: int, space: Space, batches: int = 1) -> None:
        self.size = size
        self.masks: Any = None
        self.on_device: OnDevice | None = None
        self.infos: dict[int, dict[str, Any]] = {}
        self._allocate_numbers(batches)
        self.lay_out(space)

    def __len__(self) -> int:
        return len(self.every_row)

    def lay_out(self, space: Space, new_array: columns.NewArray = columns.aligned_zeros) -> None:
        self.space, self._new_array = space, new_array
        self._views: list[columns.Mapped] = []
        self._lent_from: Any = None
        self._lent_arrays: list[Any]
        self.observations = self._buffer = columns.allocate(space, len(self), new_array)
        self.write = columns.writer(self.observations)
        self.padding = Padding(self.observations, space)
        arrays = [leaf for leaf in leaves(self.observations) if type(leaf) is np.ndarray]
        self.has_large_rows = sum(each[:1].nbytes for each in arrays) >= columns.LARGE_ROW_BYTES
        self.is_aligned = all(columns.is_aligned(array[self.size :]) for array in arrays)

    def grow(self, batches: int) -> None:
        """Add empty batches, so that there are this many."""
        numbers, observations, masks, rows = self.numbers, self.observations, self.masks, len(self)
        self._allocate_numbers(batches)
        self.lay_out(self.space, self._new_array)
        self.numbers[:, :rows] = numbers
        columns.put(self.observations, range(rows), observations)
        if masks is not None:
            self._lay_out_masks(masks.shape[1:])
            self.masks[:rows] = masks

    def _allocate_numbers(self, batches: int) -> None:
        self.batches, self.every_batch = batches, range(batches)
        self.every_row = list(range(batches * self.size))
        self.spans = [slice(start, start + self.size) for start in self.every_row[:: self.size]]
        self.numbers = np.repeat(_EMPTY_ROW[:, np.newaxis], len(self), axis=1)
        self.tickets, self.episodes, self.seeds, self.seats, self.steps = self.numbers[:REWARD]
        self.rewards = self.numbers[REWARD].view(np.float64)
        self._rows: list[int] | None = None
        self._gaps: _Gaps | None = None  # found on use, until `rows` changes

    @property
    def rows(self) -> list[int]:
        """The live rows, in order. It is `every_row` itself if the table is full."""
        if self._rows is None:
            live = self.tickets.nonzero()[0]
            self._rows = self.every_row if len(live) == len(self.every_row) else live.tolist()
            self._gaps = None
        return self._rows

    def index_of_rows(self) -> Any:
        """Return the live rows as an array or, if they follow one another, as a slice."""
        return slice(len(self)) if self.rows is self.every_row else self._find_gaps().live

    def _find_gaps(self) -> _Gaps:
        """Call this after reading `rows`."""
        if self._gaps is None:
            self._gaps = _Gaps(self.tickets, self.size)
        return self._gaps

    def rows_in(self, batch: int) -> list[int]:
        span = self.spans[batch]
        return (self.tickets[span].nonzero()[0] + span.start).tolist()  # type: ignore[no-any-return]

    def live_batches(self) -> Sequence[int]:
        """Return the numbers of the batches that have a live row."""
        if self.rows is self.every_row or self.batches == 1:
            return self.every_batch
        return self._find_gaps().batches

    def lend_observations(self) -> Any:
        """Return the observations in arrays of their own. Only views of those may be passed on."""
        if self._lent_from is not self.observations:
            self._lent_from, self._lent_arrays = self.observations, []
            self._lent = columns.tracked_view(self.observations, self._lent_arrays)
            self._unkept = sum(map(getrefcount, self._lent_arrays))
        return self._lent

    def take_back_observations(self) -> None:
        """If the agent has kept a view, move to new arrays, so that what it has never changes."""
        if sum(map(getrefcount, self._lent_arrays)) == self._unkept:
            return
        for mapped in self._views:
            mapped.keep()
        kept, is_filled_in_place = self.observations, self.observations is self._buffer
        self.lay_out(self.space, self._new_array)
        if is_filled_in_place:
            columns.put(self.observations, range(len(self)), kept)

    def occupy(self, row: int, grant: Grant) -> None:
        self.tickets[row], self.episodes[row] = grant["ticket"], grant["episode"]
        self.seeds[row], self.seats[row] = grant["seed"] or 0, grant["seat"]
        self._rows = None

    def fill(self, rows: Any, numbers: Sequence[Any], rewards: Any) -> None:
        """Make these rows the live ones. `numbers` has their integers, from ticket to step."""
        self._clear()
        self.numbers[:REWARD, rows], self.rewards[rows] = numbers, rewards

    def vacate(self, row: int) -> None:
        self.numbers[:, row], self._rows = _EMPTY_ROW, None
        self.infos.pop(row, None)
        if self.padding.images:
            self.padding.spoil(row)

    def _clear(self) -> None:
        self.numbers.T[:], self.infos, self._rows = _EMPTY_ROW, {}, None

    def show_whole(self, rows: Any, observations: Any, masks: Any, actions: Space) -> bool:
        """Write a column of observations, and one of masks or None, if both fit as they are."""
        fits = columns.fits(self.observations, observations)
        if fits := fits and (masks is self.masks is None or self._put_masks(rows, masks, actions)):
            columns.put(self.observations, rows, observations)
        return fits

    def show(self, rows: Any, observations: Any, masks: Any, actions: Space) -> dict[int, Any]:
        """Write a column of observations, and one of masks or None, into these rows.

        Return the errors of the rows that do not fit, by index.
        """
        errors: dict[int, BaseException] = {}
        where = columns.as_span(rows)
        if not self._put_masks(where, masks, actions):
            for index, row in enumerate(rows.tolist()):
                try:
                    mask = columns.row_of(masks, index)
                    self.write_mask(row, None if mask is ABSENT else flat_mask(actions, mask))
                except USER_ERRORS as error:
                    errors[index] = error
        if columns.fits(self.observations, observations):
            columns.put(self.observations, where, observations)
        elif observations is not None:
            for index, row in enumerate(rows.tolist()):
                try:
                    self.write(row, columns.row_of(observations, index))
                except USER_ERRORS as error:
                    errors.setdefault(index, error)
        return errors

    def _put_masks(self, rows: Any, masks: Any, actions: Space) -> bool:
        """Write the masks, or None, if they need not be looked at one by one."""
        if masks is not None:
            if type(masks) is not np.ndarray or actions["kind"] != "Discrete":
                return False
            if self.masks is None:
                self._lay_out_masks(masks.shape[1:])
            if masks.shape[1:] != self.masks.shape[1:]:
                return False
        if self.masks is not None:
            self.masks[rows] = True if masks is None else masks
        return True

    def _lay_out_masks(self, shape: tuple[int, ...]) -> None:
        self.masks = self._new_array((len(self), *shape), np.dtype(bool))
        self.masks[:] = True

    def write_mask(self, row: int, mask: Any) -> None:
        """Set the row's action mask. `None` allows every action."""
        if mask is None:
            if self.masks is not None:
                self.masks[row] = True
            return
        shape = np.shape(mask)
        if self.masks is None:
            self._lay_out_masks(shape)
        if shape != self.masks.shape[1:]:
            problem = f"an action mask has shape {shape}, after others of {self.masks.shape[1:]}"
            raise BadValue("bad_observation", problem)
        self.masks[row] = mask

    def pad(self) -> None:
        """Give rows with no episode a valid observation and mask, whatever an agent wrote there."""
        source, empty = self.rows[0], self._find_gaps().empty
        self.padding.fill(self.observations, source, empty)
        if self.masks is not None:
            columns.repeat(self.masks, source, empty)

    def load(self, parts: Sequence[Part], copy: bool = False) -> None:
        """Replace the contents with `parts`, which share no row. It may keep their arrays."""
        self._views.clear()
        is_alone = len(parts) == 1 and not copy
        if is_alone and (whole := parts[0]).rows == self.every_row:
            self.observations = self._take_over(self._buffer, whole.observations, self.every_row)
            self.numbers[:], self.masks = whole.numbers, whole.masks
            self.infos, self._rows = dict(enumerate(whole.infos or ())), self.every_row
            self._gaps = None
            return
        self._clear()
        self.masks, self.observations = None, self._buffer
        for part in parts:
            rows = np.array(part.rows)
            self.numbers[:, rows] = part.numbers
            if is_alone and self.padding.images:
                self.observations = self._take_over(self._buffer, part.observations, part.rows)
            else:
                columns.put(self._buffer, rows, part.observations)
            if part.masks is not None:
                if self.masks is None:
                    self.masks = np.ones((len(self), *part.masks.shape[1:]), bool)
                self.masks[rows] = part.masks
            if part.infos:
                self.infos.update(zip(part.rows, part.infos))

    def _take_over(self, column: Any, values: Any, rows: list[int]) -> Any:
        """Return `column` with `values` in these rows, or a large array that already has them."""
        if has_parts(column):
            return map_leaves(column, partial(self._take_over, rows=rows), values)
        is_full = rows is self.every_row
        if type(values) is columns.Picked:
            # A lane pads its own images.
            if (is_full or id(column) in self.padding.images) and (
                mapped := values.mapped_as(rows, len(column))
            ):
                self._views.append(mapped)
                return mapped.array
        elif is_full and columns.is_usable_whole(values):
            return values
        columns.put(column, range(len(column)) if is_full else rows, values)
        return column


def merge(parts: list[Part], buffer: Any) -> Rows:
    """Return the parts end to end. `buffer` has a batch's worth of columns for observations."""
    masks = infos = None
    if (some := next((part.masks for part in parts if part.masks is not None), None)) is not None:
        all_legal = [np.ones((len(part.rows), *some.shape[1:]), bool) for part in parts]
        masks = np.concatenate(
            [a if p.masks is None else p.masks for p, a in zip(parts, all_legal)]
        )
    if any(part.infos for part in parts):
        infos = [info for part in parts for info in part.infos or [{}] * len(part.rows)]
    return Part(
        [row for part in parts for row in part.rows],
        np.concatenate([part.numbers for part in parts], axis=1),
        columns.join([part.observations for part in parts], buffer),
        masks,
        infos,
    ).as_message()
