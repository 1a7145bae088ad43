"""The rows of one batch while it is being filled."""

from __future__ import annotations

from bisect import insort
from collections.abc import Sequence
from typing import Any, Callable, Final

import numpy as np

from lanewise_lanes.agents import columns
from lanewise_lanes.agents.masks import flat_mask
from lanewise_lanes.faults import USER_ERRORS, BadValue
from lanewise_lanes.simulators.steps import ABSENT
from lanewise_lanes.wire.messages import Grant, Rows, Space

_LISTS: Final = ("tickets", "episodes", "seeds", "seats", "steps", "rewards")


class Table:
    """One batch's columns. A lane writes rows into it; a driver or a server loads `Rows`."""

    def __init__(self, size: int, space: Space) -> None:
        self.size = size
        self.every_row = list(range(size))
        self.lay_out(space)
        self.masks: Any = None
        self.rows: list[int] = []  # those that are live, in order
        self.tickets = [0] * size
        self.episodes = [-1] * size
        self.seeds = [0] * size
        self.seats = [0] * size
        self.steps: Any = np.zeros(size, np.int64)  # these two are lists after `load`
        self.rewards: Any = np.zeros(size)
        self.infos: dict[int, dict[str, Any]] = {}

    def lay_out(self, space: Space, new_array: columns.NewArray = columns.aligned_zeros) -> None:
        self._space, self._new_array = space, new_array
        self._views: list[columns.Mapped] = []
        self.observations = self._buffer = columns.allocate(space, self.size, new_array)
        self.write = columns.writer(self.observations)

    def give_up_observations(self) -> None:
        """Move to new arrays, so that the observations which an agent has kept never change."""
        for mapped in self._views:
            mapped.keep()
        kept, is_filled_in_place = self.observations, self.observations is self._buffer
        self.lay_out(self._space, self._new_array)
        if is_filled_in_place:
            columns.put(self.observations, range(self.size), kept)

    def occupy(self, row: int, grant: Grant) -> None:
        insort(self.rows, row)
        self.tickets[row], self.episodes[row] = grant["ticket"], grant["episode"]
        self.seeds[row], self.seats[row] = grant["seed"], grant["seat"]

    def fill(self, rows: Any, numbers: Sequence[Any], rewards: Any) -> None:
        """Make these ascending rows the live ones. `numbers` has the integers of `_LISTS`."""
        whole = np.zeros((len(numbers), self.size), np.int64)
        whole[1], whole[:, rows] = -1, numbers
        self.tickets, self.episodes, self.seeds, self.seats = whole[:4].tolist()
        self.rows, self.steps, self.infos = rows.tolist(), whole[4], {}
        self.rewards = np.zeros(self.size)
        self.rewards[rows] = rewards

    def vacate(self, row: int) -> None:
        self.rows.remove(row)
        self.tickets[row] = self.seeds[row] = self.seats[row] = self.steps[row] = 0
        self.episodes[row], self.rewards[row] = -1, 0.0
        self.infos.pop(row, None)

    def show(self, rows: Any, observations: Any, masks: Any, actions: Space) -> dict[int, Any]:
        """Write a column of observations, and one of masks or None, into these rows.

        Return the errors of the rows that do not fit, by index.
        """
        errors: dict[int, BaseException] = {}
        if type(masks) is np.ndarray and masks.shape[1:] == self._whole_masks(masks, actions):
            self.masks[rows] = masks
        elif masks is not None:
            for index, row in enumerate(rows.tolist()):
                try:
                    mask = columns.row_of(masks, index)
                    self.write_mask(row, None if mask is ABSENT else flat_mask(actions, mask))
                except USER_ERRORS as error:
                    errors[index] = error
        elif self.masks is not None:
            self.masks[rows] = True
        if columns.fits(self.observations, observations):
            columns.put(self.observations, rows, observations)
        elif observations is not None:
            for index, row in enumerate(rows.tolist()):
                try:
                    self.write(row, columns.row_of(observations, index))
                except USER_ERRORS as error:
                    errors.setdefault(index, error)
        return errors

    def _whole_masks(self, masks: Any, actions: Space) -> tuple[int, ...] | None:
        """Return the shape that a row of `masks` must have to be written as it is, if any."""
        if actions["kind"] != "Discrete":
            return None
        if self.masks is None:
            self._lay_out_masks(masks.shape[1:])
        return self.masks.shape[1:]  # type: ignore[no-any-return]

    def _lay_out_masks(self, shape: tuple[int, ...]) -> None:
        self.masks = self._new_array((self.size, *shape), np.dtype(bool))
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
        if len(self.rows) < self.size:
            empty = [row for row, ticket in enumerate(self.tickets) if not ticket]
            columns.repeat(self.observations, self.rows[0], empty)
            if self.masks is not None:
                columns.repeat(self.masks, self.rows[0], empty)

    def extract(self, take: Callable[[Any, list[int]], Any]) -> Rows:
        """Return the live rows, with the observations that `take` picks."""
        whole: Rows = {
            "rows": self.every_row,
            "tickets": self.tickets,
            "episodes": self.episodes,
            "seeds": self.seeds,
            "seats": self.seats,
            "steps": self.steps.tolist(),
            "rewards": self.rewards.tolist(),
            "observations": None,
            "masks": self.masks,
            "infos": [self.infos.get(row, {}) for row in range(self.size)] if self.infos else None,
        }
        live = select(whole, self.rows)
        live["observations"] = take(self.observations, self.rows)
        return live

    def load(self, parts: Sequence[Rows], copy: bool = False) -> None:
        """Replace the contents with `parts`, which share no row. It may keep their arrays."""
        self.rows, self.infos, self.masks, self.observations = [], {}, None, self._buffer
        self._views.clear()
        if len(parts) == 1 and parts[0]["rows"] == self.every_row and not copy:
            return self._take_over(parts[0])
        self.tickets, self.seeds, self.seats, self.steps = ([0] * self.size for _ in range(4))
        self.episodes, self.rewards = [-1] * self.size, [0.0] * self.size
        for part in parts:
            rows: Any = part["rows"]
            self.rows += rows
            columns.put(self._buffer, rows, part["observations"])
            for name in _LISTS:
                columns.put(getattr(self, name), rows, part[name])
            if part["masks"] is not None:
                if self.masks is None:
                    self.masks = np.ones((self.size, *part["masks"].shape[1:]), bool)
                columns.put(self.masks, rows, part["masks"])
            if part["infos"]:
                self.infos.update(zip(rows, part["infos"]))
        self.rows.sort()

    def _take_over(self, whole: Rows) -> None:
        """Load a full batch, copying as little as possible."""
        self.observations = columns.take_over(self._buffer, whole["observations"], self._views)
        self.rows, self.tickets, self.episodes = whole["rows"], whole["tickets"], whole["episodes"]
        self.seeds, self.seats = whole["seeds"], whole["seats"]
        self.steps, self.rewards = whole["steps"], whole["rewards"]
        self.masks = None if whole["masks"] is None else whole["masks"].astype(bool, copy=False)
        self.infos = dict(enumerate(whole["infos"] or ()))


def merge(parts: list[Rows], buffer: Any) -> Rows:
    """Return the parts end to end. `buffer` has a batch's worth of columns for observations."""
    merged: Any = {name: [each for part in parts for each in part[name]] for name in _LISTS}
    merged["observations"] = columns.join([part["observations"] for part in parts], buffer)
    mask = next((part["masks"][0] for part in parts if part["masks"] is not None), None)
    merged["masks"] = merged["infos"] = None
    if mask is not None:
        all_legal = [np.ones((len(part["rows"]), *mask.shape), bool) for part in parts]
        merged["masks"] = np.concatenate(
            [ones if p["masks"] is None else p["masks"] for p, ones in zip(parts, all_legal)]
        )
    if any(part["infos"] for part in parts):
        merged["infos"] = [info for p in parts for info in p["infos"] or [{}] * len(p["rows"])]
    merged["rows"] = [row for part in parts for row in part["rows"]]
    return merged  # type: ignore[no-any-return]


def select(rows: Rows, indices: list[int]) -> Rows:
    """Return the entries at `indices`, which must be in ascending order."""
    if len(indices) == len(rows["rows"]):
        return rows
    chosen: Any = {
        name: None if column is None else columns.take(column, indices)
        for name, column in rows.items()
    }
    return chosen  # type: ignore[no-any-return]
