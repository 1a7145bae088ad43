"""Write each attempt's trajectory as it is played. docs/pool.md has the format."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import IO, Any

from lanewise_lanes.batch import columns
from lanewise_lanes.batch.steps import Steps
from lanewise_lanes.simulators.interface import BaseSlice
from lanewise_lanes.wire.journal import entry_bytes
from lanewise_lanes.wire.messages import Failure, Grant, Outcome
from lanewise_lanes.wire.spaces import describe
from lanewise_lanes.wire.values import plain
from lanewise_lanes.wrappers.episode_files import TRAJECTORIES, EpisodeFileWriter

FORMAT = 1


class TrajectoryWriter(EpisodeFileWriter):
    kind = TRAJECTORIES

    def __init__(self, inner: BaseSlice, subfolder: str) -> None:
        super().__init__(inner, subfolder)
        self._files: dict[int, IO[bytes]] = {}

    def keeps(self, ending: Outcome | Failure) -> bool:
        return "cause" not in ending

    def close_draft(self, slot: int) -> None:
        if slot in self._files:
            self._files.pop(slot).close()

    def reset(self, slots: Any, grants: Sequence[Grant], options: Sequence[Any]) -> Steps:
        steps = super().reset(slots, grants, options)
        for index, slot in enumerate(steps.slots.tolist()):
            start = {
                "format": FORMAT,
                "episode": self.grants[slot]["episode"],
                "seed": self.grants[slot]["seed"],
                "observation_space": describe(self.traits.observation_space),
                "action_space": describe(self.traits.action_space),
                "observation": plain(steps.observation(index), copy.copy),
            }
            with self.writing():
                self._files[slot] = open(self.new_draft(slot), "wb")  # noqa: SIM115
                self._files[slot].write(entry_bytes(start))
        return steps

    def step(self, slots: Any, actions: Any) -> Steps:
        # Copies, since a simulator may write into them.
        given = dict(zip(slots.tolist(), plain(columns.as_list(actions), copy.copy)))
        steps = self.inner.step(slots, actions)
        for index, (slot, reward) in enumerate(zip(steps.slots.tolist(), steps.rewards.tolist())):
            observation = plain(steps.observation(index), copy.copy)
            entry = {"action": given[slot], "reward": reward, "observation": observation}
            with self.writing():
                self._files[slot].write(entry_bytes(entry))
        return steps
