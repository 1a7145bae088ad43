"""Wrappers that write a file for each attempt. It gets its name only if the attempt is kept."""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from lanewise_lanes.batch.steps import Steps
from lanewise_lanes.errors import Halt
from lanewise_lanes.simulators.interface import BaseSlice, SliceWrapper
from lanewise_lanes.system.files import Draft
from lanewise_lanes.wire.codec import WireError
from lanewise_lanes.wire.messages import Failure, Grant, Outcome

TRAJECTORIES, VIDEOS = "trajectories", "videos"
SUFFIXES = {TRAJECTORIES: ".msgpack", VIDEOS: ".mp4"}

# How each kind starts: with a trajectory's first keys, or x264's note of `video.py`'s options.
_HEADS = {
    TRAJECTORIES: re.compile(
        rb"\xa6format.\xa7episode.{1,9}\xa4seed.{1,9}\xb1observation_space", re.S
    ),
    VIDEOS: re.compile(
        rb"x264.* ref=1 .* subme=2 .* threads=1 .* bframes=0 .* mbtree=0 crf=23", re.S
    ),
}


def kept_path(kind: str, subfolder: str, episode: int | str) -> str:
    """Return the path of an episode's file, relative to the run folder."""
    return os.path.join(kind, subfolder, f"episode-{episode}{SUFFIXES[kind]}")


def is_kept_file(kind: str, path: Path) -> bool:
    """Return whether the file is a trajectory or a video that Lanewise wrote."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return bool(_HEADS[kind].search(file.read(1024)))
    return False


def settle(kind: str, path: Path, draft: Draft | None) -> None:
    """Put the draft, or else nothing, in the place of an earlier attempt's file."""
    is_earlier = is_kept_file(kind, path)
    if draft is not None:
        if not is_earlier and path.exists():
            raise FileExistsError(errno.EEXIST, f"Lanewise did not write {path}; move it away")
        draft.commit()
    elif is_earlier:
        path.unlink(missing_ok=True)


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
                if ending is not None:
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
