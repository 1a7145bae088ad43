"""Make one `Step` of several lanes' replies."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.pool.commands import Command
from lanewise.pool.step import Step
from lanewise.settings.layout import Layout
from lanewise_lanes.batch import columns
from lanewise_lanes.batch.table import NUMBERS, REWARD, SEAT
from lanewise_lanes.errors import InputError
from lanewise_lanes.pool.packing import pack_masks, shown_space
from lanewise_lanes.wire.messages import Space
from lanewise_lanes.wire.tree import map_leaves, parts_of


class Assembler:
    """Copies lanes' replies into a `Step`. `own_seats` is how many seats the caller plays."""

    def __init__(self, shares: list[range], space: Space, own_seats: int) -> None:
        self._size = shares[-1].stop
        self._slots = np.arange(self._size)
        self._shares = shares
        self._spaces = {form: shown_space(space, form) for form in ("raw", "int16")}
        self._mask_shape: Any = None
        # The shape of a row and the dtype, of the small columns.
        self._forms: dict[str, Any] = {
            **dict.fromkeys(("slots", "seats", "actions"), ((), np.int64)),
            **dict.fromkeys(("rewards", "log_probs"), ((), np.float64)),
            **dict.fromkeys(("terminated", "truncated"), ((), np.bool_)),
            "faults": ((), object),
            "seat_rewards": ((own_seats,), np.float64),
            "fingerprints": ((2,), np.uint64),
        }

    def check(self, out: Step, layout: Layout) -> None:
        """Raise `InputError` unless every array in `out` fits this pool and layout."""
        if not isinstance(out, Step):
            raise InputError(f"out is a {type(out).__name__}; give a lanewise.Step")
        for name, (shape, dtype) in self._forms.items():
            self._check_like(name, getattr(out, name), np.empty((0, *shape), dtype))
        self._check_like("observations", out.observations, self._observations(layout, 0))
        self._check_like("masks", out.masks, self._masks(layout, 0))

    def assemble(self, commands: Sequence[Command], layout: Layout, out: Step | None) -> Step:
        numbers, seen = [], []
        for command in commands:
            numbers.append(command.part.numbers)
            if type(command.part.observations) is np.ndarray:
                seen.append(command.part.observations)
            if "mask_shape" in command.news:
                self._mask_shape = command.news["mask_shape"]
        joined = np.concatenate(numbers or [np.empty((NUMBERS, 0), np.int64)], 1)
        count, step = joined.shape[1], Step()
        if count == self._size and type(commands[-1].slots) is range:
            step.slots = self._slots.copy()
        else:
            step.slots = np.array([slot for each in commands for slot in each.slots], np.int64)
        step.rewards, step.seats = joined[REWARD].view(np.float64), joined[SEAT]
        step.terminated, step.truncated = np.zeros(count, bool), np.zeros(count, bool)
        step.faults = np.empty(count, object)
        step.reward_parts = [] if layout.debug else None
        step._info_blocks = [] if layout.infos else None
        is_joined = out is None and 0 < len(seen) == len(commands)
        if out is not None:
            self._lend(out, step, layout)
        else:
            step.masks = self._masks(layout, count)
            step.observations = (
                np.concatenate(seen) if is_joined else self._observations(layout, count)
            )
        end = 0
        for command in commands:
            own = range(end, end := end + len(command.slots))
            if not is_joined and step.observations is not None:
                columns.put(step.observations, own, command.part.observations)
            if command.flags or command.news or command.chooses or step.masks is not None:
                self._fill(step, command, own)
        if self._mask_shape is not None and layout.masks.startswith("ids"):
            self._fill_ids(step, commands)
        return step if out is None else self._moved_into(out, step)

    def _observations(self, layout: Layout, rows: int) -> Any:
        space = self._spaces.get(layout.observations)
        return space and columns.allocate(space, rows, np.empty)

    def _masks(self, layout: Layout, rows: int) -> Any:
        if self._mask_shape is None or layout.masks not in ("bool", "bits"):
            return None
        if layout.masks == "bool":
            return np.empty((rows, *self._mask_shape), bool)
        return np.empty((rows, -(-math.prod(self._mask_shape) // 8)), np.uint8)

    def _lend(self, out: Step, step: Step, layout: Layout) -> None:
        """Have the step's large columns written straight into those of `out`."""
        for name, make in [("observations", self._observations), ("masks", self._masks)]:
            if getattr(out, name) is None or make(layout, 0) is None:
                setattr(out, name, make(layout, self._size))
            setattr(step, name, self._first(getattr(out, name), len(step.slots)))

    def _moved_into(self, out: Step, step: Step) -> Step:
        count = len(step.slots)
        for name, (shape, dtype) in self._forms.items():
            if (values := getattr(step, name)) is not None:
                if getattr(out, name) is None:
                    setattr(out, name, np.empty((self._size, *shape), dtype))
                getattr(out, name)[:count] = values
                setattr(step, name, self._first(getattr(out, name), count))
        if count < self._size:
            return step
        vars(out).update(vars(step))
        return out

    def _first(self, column: Any, count: int) -> Any:
        is_whole = column is None or count == self._size
        return column if is_whole else map_leaves(column, lambda leaf: leaf[:count])

    def _fill(self, step: Step, command: Command, own: range) -> None:
        news, share = command.news, self._shares[command.lane]
        if step.masks is not None:
            form = "bool" if step.masks.dtype == bool else "bits"
            columns.put(step.masks, own, self._masks_of(command, form))
        for row, flags in command.flags.items():
            at = own[command.slots.index(share[row])]
            step.terminated[at], step.truncated[at], step.faults[at] = flags
        if command.chooses:
            if step.actions is None:
                step.actions = np.full(len(step.slots), -1)
                step.log_probs = np.full(len(step.slots), np.nan)
            columns.put(step.actions, own, np.nan_to_num(news.get("actions", -1), nan=-1))
            columns.put(step.log_probs, own, news.get("log_probs", np.nan))
        if not news:
            return
        for name in news.keys() & ("seat_rewards", "fingerprints"):
            if not own.start:
                shape, dtype = self._forms[name]
                setattr(step, name, np.empty((len(step.slots), *shape), dtype))
            columns.put(getattr(step, name), own, news[name])
        for row, (observation, info) in news.get("finals", {}).items():
            if observation is not None:
                step.final_observations[share[row]] = observation
            if info is not None:
                step.final_infos[share[row]] = info
        step.records += command.records
        step.overflows += news.get("overflows", 0)
        if step._info_blocks is not None and "infos" in news:
            step._info_blocks.append((own.start, news["infos"]))
        if step.reward_parts is not None:
            step.reward_parts += news["reward_parts"]

    def _fill_ids(self, step: Step, commands: Sequence[Command]) -> None:
        ids, counts = map(
            np.concatenate, zip(*(self._masks_of(c, "ids") for c in commands), strict=True)
        )
        step.legal_ids, step.legal_offsets = ids, np.concatenate([[0], counts.cumsum()])
        by_row = [
            data for c in commands for data in c.news.get("action_data", [None] * len(c.slots))
        ]
        if (some := next((data for data in by_row if data is not None), None)) is not None:
            step.action_data = np.concatenate(
                [
                    np.zeros((count, *some.shape[1:]), some.dtype) if data is None else data
                    for data, count in zip(by_row, counts, strict=True)
                ]
            )

    def _masks_of(self, command: Command, form: str) -> Any:
        """Return the reply's masks. If its lane has seen no mask yet, every action is legal."""
        if "masks" in command.news:
            return command.news["masks"]
        all_legal = np.ones((len(command.slots), *self._mask_shape), bool)
        return all_legal if form == "bool" else pack_masks(all_legal, form)

    def _check_like(self, name: str, given: Any, template: Any) -> None:
        size = self._size
        if given is None or template is None:
            return
        if isinstance(template, np.ndarray):
            shape = (size, *template.shape[1:])
            wanted = f"a writable {template.dtype} array of shape {shape}"
            fits = isinstance(given, np.ndarray) and given.flags.writeable
            fits = fits and (given.shape, given.dtype) == (shape, template.dtype)
        elif isinstance(template, list):
            wanted, fits = f"a list of {size} items", type(given) is list and len(given) == size
        else:
            parts = dict(parts_of(template))
            wanted = f"a {type(template).__name__} with the parts {list(parts)}"
            fits = type(given) is type(template) and dict(parts_of(given)).keys() == parts.keys()
            for key, part in parts.items() if fits else ():
                self._check_like(f"{name}[{key!r}]", 0 if given[key] is None else given[key], part)
        if not fits:
            raise InputError(f"out.{name} must be {wanted}, or None; this call did nothing")
