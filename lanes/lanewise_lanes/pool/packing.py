"""Lay out what a step or a reset did, as the caller wants it."""

from __future__ import annotations

import copy
import hashlib
from typing import Any

import numpy as np

from lanewise_lanes.batch import columns
from lanewise_lanes.batch.asks import layout_of, pack_ask
from lanewise_lanes.batch.digest import value_bytes
from lanewise_lanes.batch.shared import SharedWriter
from lanewise_lanes.batch.table import Table
from lanewise_lanes.pool.messages import pack_infos
from lanewise_lanes.pool.stepper import PoolStepper
from lanewise_lanes.simulators.interface import Inspectable
from lanewise_lanes.wire.messages import Space
from lanewise_lanes.wire.tree import map_leaves

_INT16 = np.iinfo(np.int16)


def shown_space(space: Space, form: str) -> Space:
    """Return the space of the observations in a layout's form."""
    if form == "off":
        return {"kind": "Dict", "spaces": {}}
    if form == "raw":
        return space
    if space["kind"] not in ("Dict", "Tuple"):
        return {**space, "dtype": "int16"}
    parts = space["spaces"]
    if isinstance(parts, dict):
        return {**space, "spaces": {key: shown_space(part, form) for key, part in parts.items()}}
    return {**space, "spaces": [shown_space(part, form) for part in parts]}


def pack_masks(masks: Any, form: str) -> Any:
    """Return boolean masks as `bits`, or else as all rows' legal ids and each row's count."""
    flat = masks.reshape(len(masks), -1)
    if form == "bits":
        return np.packbits(flat, axis=1, bitorder="little")
    return [np.nonzero(flat)[1].astype(np.int32), np.count_nonzero(flat, axis=1)]


class Packer:
    """Builds the reply to a step or a reset, in the forms that the pool's controls ask for."""

    def __init__(
        self, stepper: PoolStepper, inspected: Inspectable | None, shared: SharedWriter
    ) -> None:
        self._stepper = stepper
        self._inspected = inspected
        self._shared = shared
        self._tables: dict[str, Table] = {}  # by form; each shares the stepper's numbers
        self._form = ""

    def pack(self, rows: list[int] | None) -> list[Any]:
        stepper = self._stepper
        controls, news, table = stepper.controls, stepper.news, stepper.table
        own = rows or table.every_row
        if controls["observations"] != self._form:
            self._lay_out(controls["observations"])
        if self._form != "raw":
            self._reduce_observations(own)
        if table.masks is not None and controls["masks"] != "off":
            self._add_masks(own, controls["masks"])
        if stepper.seat_rewards is not None:
            news["seat_rewards"] = stepper.seat_rewards[own]
        if controls["infos"] and any(stepper.infos.values()):
            news["infos"] = pack_infos(list(map(stepper.infos.get, own)))
        if controls["debug"]:
            infos = {**stepper.infos, **stepper.last_infos}  # those that came with the rewards
            news["reward_parts"] = [_reward_parts(infos.get(row, {})) for row in own]
            news["fingerprints"] = np.array(list(map(self._fingerprints, own)), np.uint64)
        return [
            pack_ask(0, self._tables[self._form], False, self._shared, own),
            stepper.flags,
            news,
        ]

    def _lay_out(self, form: str) -> None:
        if form not in self._tables:
            table = self._tables[form] = copy.copy(self._stepper.table)
            table.masks, table.infos = None, {}
            if form != "raw":
                table.lay_out(shown_space(table.space, form), self._shared.allocate)
        self._form, self._stepper.news["layout"] = form, layout_of(self._tables[form])

    def _reduce_observations(self, rows: list[int]) -> None:
        news = self._stepper.news

        def narrow(leaf: Any) -> Any:
            if np.asarray(leaf).dtype.kind not in "biuf" or isinstance(leaf, list):
                return leaf
            wide = np.rint(np.asarray(leaf, np.float64))
            within = np.clip(np.nan_to_num(wide), _INT16.min, _INT16.max)
            news["overflows"] = news.get("overflows", 0) + int(np.count_nonzero(within != wide))
            return within.astype(np.int16)

        for final in news.get("finals", {}).values():
            final[0] = None if self._form == "off" else map_leaves(final[0], narrow)
        if self._form == "int16":
            seen = columns.take(self._stepper.table.observations, rows)
            columns.put(self._tables["int16"].observations, rows, map_leaves(seen, narrow))

    def _add_masks(self, rows: list[int], form: str) -> None:
        masks, news = self._stepper.table.masks, self._stepper.news
        news["mask_shape"] = list(masks.shape[1:])
        if form == "bool":
            news["masks"] = self._shared.handle_of(masks) or masks[rows]
        else:
            news["masks"] = pack_masks(masks[rows], form)
        if form == "ids+data":
            playing, own = self._stepper.is_playing, self._inspected
            news["action_data"] = [own.action_data(r) if own and playing[r] else None for r in rows]

    def _fingerprints(self, row: int) -> list[int]:
        """Return the simulator's fingerprints, else hashes of the observation and the digest."""
        stepper = self._stepper
        if row not in stepper.playing and row not in stepper.slots.used:
            return [0, 0]
        if self._inspected and (own := self._inspected.inspect(row).get("fingerprints")):
            return own  # type: ignore[no-any-return]
        seen = value_bytes(columns.take(stepper.table.observations, [row]))
        hashes = hashlib.blake2b(seen, digest_size=8).digest(), stepper.digest_so_far(row)[:8]
        return [int.from_bytes(each, "little") for each in hashes]


def _reward_parts(info: Any) -> dict[str, float]:
    return {
        key[len("reward_") :]: float(value)
        for key, value in info.items()
        if str(key).startswith("reward_") and isinstance(value, (int, float, np.number))
    }
