"""Wrappers that write a file for each attempt. It gets its name only if the attempt is kept."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from lanewise_lanes.batch import columns
from lanewise_lanes.batch.steps import Steps
from lanewise_lanes.errors import Halt
from lanewise_lanes.simulators.interface import BaseSlice, SliceWrapper
from lanewise_lanes.system.episode_files import TRAJECTORIES, kept_path, settle
from lanewise_lanes.system.files import Draft
from lanewise_lanes.wire.codec import WireError, entry_bytes
from lanewise_lanes.wire.messages import Failure, Grant, Outcome
from lanewise_lanes.wire.spaces import describe
from lanewise_lanes.wire.values import plain

FORMAT = 1


class EpisodeFileWriter(SliceWrapper):
    """The base of wrappers that write a draft for each attempt, then keep or drop it."""

    kind: str

    def __init__(self, inner: BaseSlice, subfolder: str) -> None:
        super().__init__(inner)
        self.run_folder = ""
        self.grants: dict[int, Grant] = {}
        self._subfolder = subfolder
        self._drafts: dict[int, Draft] = {}

    def keeps(self, ending: Outcome | Failure) -> bool:
        raise NotImplementedError

    def close_draft(self, slot: int) -> None:
        raise NotImplementedError

    def reset(self, slots: Any, grants: Sequence[Grant], options: Sequence[Any]) -> Steps:
        self.grants.update(zip(slots.tolist(), grants))
        return self.inner.reset(slots, grants, options)

    def new_draft(self, slot: int) -> str:
        """Start a draft for the slot's attempt, and return the path to write to."""
        episode = self.grants[slot]["episode"]
        draft = Draft(Path(self.run_folder, kept_path(self.kind, self._subfolder, episode)))
        draft.path.parent.mkdir(parents=True, exist_ok=True)
        self._drafts[slot] = draft
        return str(draft.path)

    def finish(self, slot: int, ending: Outcome | Failure | None) -> None:
        """Keep or drop the slot's file. With no `ending`, the attempt was cut short."""
        if (draft := self._drafts.pop(slot, None)) is None:
            return
        with self.writing():
            try:
                self.close_draft(slot)
                if ending is not None and not self.grants[slot].get("stands_in"):
                    settle(self.kind, draft.target, draft if self.keeps(ending) else None)
            finally:
                draft.discard()

    def close(self, slot: int) -> None:
        with suppress(Halt):
            self.finish(slot, None)
        self.inner.close(slot)

    @contextmanager
    def writing(self) -> Iterator[None]:
        try:
            yield
        except (OSError, WireError) as error:
            raise Halt(f"cannot save {self.kind} in {self.run_folder}: {error}") from None


class TrajectoryWriter(EpisodeFileWriter):
    """Writes each attempt's trajectory as it is played. docs/pool.md has the format."""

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
