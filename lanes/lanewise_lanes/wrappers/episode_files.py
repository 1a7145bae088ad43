"""Wrappers that write a file for each attempt. It gets its name only if the attempt is kept."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from lanewise_lanes.errors import Halt
from lanewise_lanes.files import DRAFT_SUFFIX
from lanewise_lanes.simulators.interface import BaseSlice, SliceWrapper
from lanewise_lanes.wire.codec import WireError
from lanewise_lanes.wire.messages import Failure, Grant, Outcome

TRAJECTORIES, VIDEOS = "trajectories", "videos"
SUFFIXES = {TRAJECTORIES: ".msgpack", VIDEOS: ".mp4"}


def kept_path(kind: str, subfolder: str, episode: int | str) -> str:
    """Within the run folder."""
    return os.path.join(kind, subfolder, f"episode-{episode}{SUFFIXES[kind]}")


class EpisodeFileWriter(SliceWrapper):
    kind: str

    def __init__(self, inner: BaseSlice, subfolder: str) -> None:
        super().__init__(inner)
        self.run_folder = ""
        self.grants: dict[int, Grant] = {}
        self._subfolder = subfolder
        self._drafts: dict[int, str] = {}

    def keeps(self, ending: Outcome | Failure) -> bool:
        raise NotImplementedError

    def close_draft(self, slot: int) -> None:
        raise NotImplementedError

    def prepare(self, grants: Mapping[int, Grant]) -> None:
        self.grants.update(grants)
        self.inner.prepare(grants)

    def new_draft(self, slot: int) -> str:
        folder = os.path.dirname(self._path(slot))
        os.makedirs(folder, exist_ok=True)
        handle, self._drafts[slot] = tempfile.mkstemp(DRAFT_SUFFIX, dir=folder)
        os.fchmod(handle, os.stat(folder).st_mode & 0o666)
        os.close(handle)
        return self._drafts[slot]

    def finish(self, slot: int, ending: Outcome | Failure | None) -> None:
        if (draft := self._drafts.pop(slot, None)) is None:
            return
        with self.writing():
            try:
                self.close_draft(slot)
                if ending is not None and self.keeps(ending):
                    return os.replace(draft, self._path(slot))
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(draft)
            if ending is not None:
                with suppress(FileNotFoundError):
                    os.unlink(self._path(slot))  # an earlier attempt's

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

    def _path(self, slot: int) -> str:
        episode = self.grants[slot]["episode"]
        return os.path.join(self.run_folder, kept_path(self.kind, self._subfolder, episode))
