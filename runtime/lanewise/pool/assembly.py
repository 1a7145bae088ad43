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
from lanewise_lanes.errors import InputError
from lanewise_lanes.pool.masks import pack_masks
from lanewise_lanes.wire.messages import Space
from lanewise_lanes.wire.tree import map_leaves

# The shape of a row, and the dtype.
Form = tuple[tuple[int, ...], Any]

_ALWAYS: dict[str, Form] = {
    "slots": ((), np.int64),
    "rewards": ((), np.float64),
    "terminated": ((), np.bool_),
    "truncated": ((), np.bool_),
    "faults": ((), object),
    "seats": ((), np.int64),
}
_CHOSEN: dict[str, Form] = {"actions": ((), np.int64), "log_probs": ((), np.float64)}
_SOMETIMES = ("masks", "seat_rewards", "fingerprints", *_CHOSEN)


class Assembler:
    """Copies lanes' replies into a `Step`. `own_seats` is how many seats the caller plays."""

    def __init__(self, size: int, space: Space, own_seats: int) -> None:
        self._size = size
        self._space = space
        self._own_seats = own_seats
        self._mask_shape: tuple[int, ...] | None = None
        self._templates = {form: self._allocate(form, 0) for form in ("raw", "int16")}

    def check(self, out: Step, layout: Layout) -> None:
        """Raise `InputError` unless every array in `out` fits this pool and layout."""
        if not isinstance(out, Step):
            raise InputError(f"out is a {type(out).__name__}; give a lanewise.Step")
        for name, (shape, dtype) in self._forms(layout, chosen=True).items():
            self._check_like(name, getattr(out, name), np.empty((0, *shape), dtype))
        if layout.observations != "off":
            self._check_like("observations", out.observations, self._templates[layout.observations])

    def assemble(self, commands: Sequence[Command], layout: Layout, out: Step | None) -> Step:
        count, chosen = 0, False
        for command in commands:
            count += len(command.slots)
            chosen |= "choice" in command.message
            self._mask_shape = command.reply.get("mask_shape", self._mask_shape)
        step, forms = self._prepare(count, layout, chosen, out)
        end = 0
        for command in commands:
            start, end = end, end + len(command.slots)
            self._fill(step, forms, command, start, end)
        if self._mask_shape is not None and layout.masks.startswith("ids"):
            self._fill_ids(step, commands)
        return step

    def _forms(self, layout: Layout, chosen: bool) -> dict[str, Form]:
        forms = {**_ALWAYS, **_CHOSEN} if chosen else dict(_ALWAYS)
        if self._mask_shape is not None and layout.masks == "bool":
            forms["masks"] = self._mask_shape, np.bool_
        if self._mask_shape is not None and layout.masks == "bits":
            forms["masks"] = (-(-math.prod(self._mask_shape) // 8),), np.uint8
        if self._own_seats > 1:
            forms["seat_rewards"] = (self._own_seats,), np.float64
        if layout.debug:
            forms["fingerprints"] = (2,), np.uint64
        return forms

    def _prepare(
        self, count: int, layout: Layout, chosen: bool, out: Step | None
    ) -> tuple[Step, dict[str, Form]]:
        forms, rows = self._forms(layout, chosen), count if out is None else self._size
        step = Step() if out is None else out
        for name, (shape, dtype) in forms.items():
            if getattr(step, name) is None:
                setattr(step, name, np.empty((rows, *shape), dtype))
        if layout.observations == "off":
            step.observations = None
        elif step.observations is None:
            step.observations = self._allocate(layout.observations, rows)
        if count < rows:
            views = {name: getattr(step, name)[:count] for name in forms}
            if step.observations is not None:
                views["observations"] = map_leaves(step.observations, lambda c: c[:count])
            step = Step(**views)
        elif out is not None:
            for name in (*(n for n in _SOMETIMES if n not in forms), "legal_ids", "legal_offsets"):
                setattr(out, name, None)
            out.final_observations, out.final_infos, out.records = {}, {}, []
            out.action_data, out.overflows = None, 0
        step.reward_parts = [] if layout.debug else None
        step._info_blocks = [] if layout.infos else None
        step.terminated.fill(False)
        step.truncated.fill(False)
        step.faults.fill(None)
        return step, forms

    def _fill(
        self, step: Step, forms: dict[str, Form], command: Command, start: int, end: int
    ) -> None:
        reply, own, positions = command.reply, slice(start, end), range(start, end)
        step.slots[own] = command.slots
        step.rewards[own] = reply["rewards"]
        step.seats[own] = reply.get("seats", 0)
        if step.observations is not None:
            columns.put(step.observations, positions, reply["observations"])
            step.overflows += reply.get("overflows", 0)
        if "flags" in reply:
            self._fill_endings(step, command, start)
        if step._info_blocks is not None:
            step._info_blocks.append((start, reply["infos"]))
        if len(forms) == len(_ALWAYS):
            return
        if "masks" in forms:
            form = "bool" if step.masks.dtype == bool else "bits"
            columns.put(step.masks, positions, self._masks_of(command, form))
        if "actions" in forms:
            step.actions[own] = np.nan_to_num(reply.get("actions", -1), nan=-1)
            step.log_probs[own] = reply.get("log_probs", np.nan)
        for name in forms.keys() & {"seat_rewards", "fingerprints"}:
            getattr(step, name)[own] = reply[name]
        if step.reward_parts is not None:
            step.reward_parts += reply["reward_parts"]

    def _fill_endings(self, step: Step, command: Command, start: int) -> None:
        reply, rows = command.reply, command.message["rows"]
        positions = dict(zip(rows, range(start, start + len(rows)), strict=True))
        for row, flags in reply["flags"].items():
            position = positions[row]
            step.terminated[position], step.truncated[position], step.faults[position] = flags
        for event in reply["events"]:
            slot = command.slots[positions[event["row"]] - start]
            if event.get("observation") is not None:
                step.final_observations[slot] = event["observation"]
            if "info" in event:
                step.final_infos[slot] = event["info"]
        step.records += command.records

    def _fill_ids(self, step: Step, commands: Sequence[Command]) -> None:
        ids, counts = map(
            np.concatenate, zip(*(self._masks_of(c, "ids") for c in commands), strict=True)
        )
        step.legal_ids, step.legal_offsets = ids, np.concatenate([[0], counts.cumsum()])
        by_row = [
            data for c in commands for data in c.reply.get("action_data", [None] * len(c.slots))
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
        if "masks" in command.reply:
            return command.reply["masks"]
        assert self._mask_shape is not None
        all_legal = np.ones((len(command.slots), *self._mask_shape), bool)
        return all_legal if form == "bool" else pack_masks(all_legal, form)

    def _allocate(self, form: str, rows: int) -> Any:
        narrow = form == "int16"
        return columns.allocate(
            self._space, rows, lambda shape, dtype: np.empty(shape, np.int16 if narrow else dtype)
        )

    def _check_like(self, name: str, given: Any, template: Any) -> None:
        if given is None:
            return
        if isinstance(template, np.ndarray):
            shape = (self._size, *template.shape[1:])
            wanted = f"a writable {template.dtype} array of shape {shape}"
            fits = isinstance(given, np.ndarray) and given.flags.writeable
            fits = fits and (given.shape, given.dtype) == (shape, template.dtype)
        elif isinstance(template, list):
            wanted = f"a list of {self._size} items"
            fits = isinstance(given, list) and len(given) == self._size
        else:
            keys = list(template) if isinstance(template, dict) else list(range(len(template)))
            wanted = f"a {type(template).__name__} with the parts {keys}"
            fits = type(given) is type(template) and len(given) == len(keys)
            fits = fits and (isinstance(given, tuple) or given.keys() == template.keys())
            for key in keys if fits else ():
                self._check_like(
                    f"{name}[{key!r}]", given[key] if given[key] is not None else 0, template[key]
                )
        if not fits:
            raise InputError(f"out.{name} must be {wanted}, or None; this call did nothing")
