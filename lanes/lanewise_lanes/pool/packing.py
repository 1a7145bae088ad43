"""Lay out what a command did, as the caller wants it."""

from __future__ import annotations

import hashlib
from typing import Any

import numpy as np

from lanewise_lanes.batch import columns
from lanewise_lanes.batch.digest import Digests, value_bytes
from lanewise_lanes.batch.shared import SharedWriter
from lanewise_lanes.batch.steps import REWARDS_KEY, SEAT_KEY
from lanewise_lanes.pool.episodes import Episodes, Round
from lanewise_lanes.pool.infos import pack_infos
from lanewise_lanes.pool.masks import pack_masks
from lanewise_lanes.pool.messages import Message
from lanewise_lanes.simulators.interface import BaseSlice
from lanewise_lanes.wire.tree import map_leaves

_INT16 = np.iinfo(np.int16)


class Packer:
    """Builds the reply to a step or a reset, in the forms that the pool's controls ask for."""

    def __init__(
        self,
        episodes: Episodes,
        digests: Digests,
        slice_: BaseSlice,
        shared_writer: SharedWriter,
        one_seat: bool,
    ) -> None:
        """Set `one_seat` if the caller plays only one seat, or there is only one."""
        self.seats = [-1 if slice_.seats > 1 else 0] * episodes.group.table.size
        self._episodes = episodes
        self._digests = digests
        self._table = episodes.group.table
        self._slice = slice_
        self._shared = shared_writer
        self._one_seat = one_seat
        self._narrow: Any = None

    def pack(self, rows: list[int], done: Round) -> Message:
        controls, latest = self._episodes.controls, self._episodes.latest
        reply: Message = {"type": "moved", "rewards": [done.rewards.get(row, 0.0) for row in rows]}
        if done.events or done.flags:
            reply.update(flags=done.flags, events=done.events, rebuilds=done.rebuilds)
        if controls["observations"] == "raw":
            reply["observations"] = self._shared.share(self._table.observations, rows)
        else:
            self._reduce_observations(reply, rows, done)
        if controls["masks"] != "off" and self._table.masks is not None:
            self._add_masks(reply, rows, controls["masks"])
        if controls["infos"] or controls["debug"] or self._slice.seats > 1:
            infos = [latest[row].context.info if row in latest else {} for row in rows]
            # A finished episode's last step is what its reward came from.
            reward_infos = [done.last_infos.get(row, info) for row, info in zip(rows, infos)]
            if controls["infos"]:
                reply["infos"] = pack_infos(infos)
            if self._slice.seats > 1:
                self._add_seats(reply, rows, infos, reward_infos, done)
            if controls["debug"]:
                reply["fingerprints"] = np.array(
                    [self._fingerprints(row) for row in rows], np.uint64
                )
                reply["reward_parts"] = list(map(_reward_parts, reward_infos))
            for row in latest.keys() & rows:
                latest[row].context.info = {}
        return reply

    def _reduce_observations(self, reply: Message, rows: list[int], done: Round) -> None:
        finals = [event for event in done.events if "observation" in event]
        if self._episodes.controls["observations"] == "off":
            for event in finals:
                event["observation"] = None
            return
        clamped = 0

        def narrow(leaf: Any) -> Any:
            nonlocal clamped
            if np.asarray(leaf).dtype.kind not in "biuf" or isinstance(leaf, list):
                return leaf
            wide = np.rint(np.asarray(leaf, np.float64))
            within = np.clip(np.nan_to_num(wide), _INT16.min, _INT16.max)
            clamped += int(np.count_nonzero(within != wide))
            return within.astype(np.int16)

        if self._narrow is None:
            self._narrow = map_leaves(self._table.observations, self._int16_like)
        own = map_leaves(columns.take(self._table.observations, rows), narrow)
        columns.put(self._narrow, rows, own)
        for event in finals:
            event["observation"] = map_leaves(event["observation"], narrow)
        reply.update(observations=self._shared.share(self._narrow, rows), overflows=clamped)

    def _int16_like(self, leaf: Any) -> Any:
        if isinstance(leaf, list):
            return leaf.copy()
        return self._shared.allocate(leaf.shape, np.dtype(np.int16))

    def _add_masks(self, reply: Message, rows: list[int], form: str) -> None:
        masks = self._table.masks
        reply["mask_shape"] = masks.shape[1:]
        reply["masks"] = (
            self._shared.share(masks, rows) if form == "bool" else pack_masks(masks[rows], form)
        )
        if form == "ids+data":
            playing = self._episodes.group.attempts
            reply["action_data"] = [
                self._slice.action_data(r) if r in playing else None for r in rows
            ]

    def _add_seats(
        self,
        reply: Message,
        rows: list[int],
        infos: list[Any],
        reward_infos: list[Any],
        done: Round,
    ) -> None:
        playing, count = self._episodes.group.attempts, self._slice.seats
        seat_rewards = np.zeros((len(rows), count))
        for index, row in enumerate(rows):
            reward, acted = done.rewards.get(row), self.seats[row]
            if row in done.flags and done.flags[row][2]:
                if reward and acted >= 0:
                    seat_rewards[index] = -reward / (count - 1)
                    seat_rewards[index, acted] = reward
            elif reward is not None:
                seat_rewards[index] = reward_infos[index].get(REWARDS_KEY, 0.0)
            if row not in playing:
                self.seats[row] = -1
            elif self._one_seat:
                self.seats[row] = playing[row].grant["seat"]
            else:
                self.seats[row] = int(infos[index].get(SEAT_KEY, acted))
        reply["seats"] = [self.seats[row] for row in rows]
        if not self._one_seat:
            reply["seat_rewards"] = seat_rewards

    def _fingerprints(self, row: int) -> list[int]:
        """Return the simulator's fingerprints, else hashes of the observation and the digest."""
        if row not in self._episodes.latest:
            return [0, 0]
        if own := self._slice.inspect(row).get("fingerprints"):
            return own  # type: ignore[no-any-return]
        seen = value_bytes(columns.take(self._table.observations, [row]))
        hashes = hashlib.blake2b(seen, digest_size=8).digest(), self._digests.so_far(row)[:8]
        return [int.from_bytes(each, "little") for each in hashes]


def _reward_parts(info: Any) -> dict[str, float]:
    return {
        key[len("reward_") :]: float(value)
        for key, value in info.items()
        if str(key).startswith("reward_") and isinstance(value, (int, float, np.number))
    }
