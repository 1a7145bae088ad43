"""Write each attempt's trajectory as it is played. docs/pool.md has the format."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from typing import IO, Any

from lanewise_lanes.attempt import as_reward
from lanewise_lanes.simulators.interface import BaseSlice, Info, StepResult
from lanewise_lanes.wire.journal import entry_bytes
from lanewise_lanes.wire.messages import Failure, Outcome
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

    def reset(self, slot: int, seed: int | None, options: Any) -> tuple[Any, Info]:
        observation, info = self.inner.reset(slot, seed, options)
        start = {
            "format": FORMAT,
            "episode": self.grants[slot]["episode"],
            "seed": seed,
            "observation_space": describe(self.inner.observation_space),
            "action_space": describe(self.inner.action_space),
            "observation": plain(observation, copy.copy),
        }
        with self.writing():
            self._files[slot] = open(self.new_draft(slot), "wb")  # noqa: SIM115
            self._files[slot].write(entry_bytes(start))
        return observation, info

    def step(self, slots: Sequence[int], actions: Sequence[Any]) -> Iterator[StepResult]:
        given = [plain(action, copy.copy) for action in actions]  # a simulator may write into them
        results = self.inner.step(slots, actions)
        return map(lambda slot, action: self._note(slot, action, next(results)), slots, given)

    def _note(self, slot: int, action: Any, result: StepResult) -> StepResult:
        observation = plain(result[0], copy.copy)
        entry = {"action": action, "reward": as_reward(result[1]), "observation": observation}
        with self.writing():
            self._files[slot].write(entry_bytes(entry))
        return result
