"""Wrappers that write a file for each attempt. It gets its name only if the attempt is kept."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from lanewise_lanes.errors import Halt
from lanewise_lanes.files import Draft
from lanewise_lanes.simulators.interface import BaseSlice, SliceWrapper
from lanewise_lanes.wire.codec import WireError
from lanewise_lanes.wire.messages import Failure, Grant, Outcome

TRAJECTORIES, VIDEOS = "trajectories", "videos"
SUFFIXES = {TRAJECTORIES: ".msgpack", VIDEOS: ".mp4"}


def kept_path(kind: str, subfolder: str, episode: int | str) -> str:
    """Return the path of an episode's file, relative to the run folder."""
    return os.path.join(kind, subfolder, f"episode-{episode}{SUFFIXES[kind]}")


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

    def prepare(self, grants: Mapping[int, Grant]) -> None:
        self.grants.update(grants)
        self.inner.prepare(grants)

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
                if ending is not None and self.keeps(ending):
                    draft.commit()
                elif ending is not None:
                    draft.target.unlink(missing_ok=True)  # an earlier attempt's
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
