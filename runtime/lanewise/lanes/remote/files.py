"""Carry an attempt's trajectory and video to the run folder, ahead of its report."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from lanewise.lanes.remote.messages import FILE_CHUNK_BYTES
from lanewise.net.messages import Message, require
from lanewise_lanes.system.episode_files import kept_path, settle
from lanewise_lanes.system.files import Draft


def chunks_of(path: Path, kind: str, ticket: int) -> Iterator[Message]:
    """Yield a file as messages and then delete it. A missing file gives one without data."""
    message = {"type": "file", "kind": kind, "ticket": ticket}
    if not path.exists():
        yield {**message, "data": None, "last": True}
        return
    with path.open("rb") as file:
        last = False
        while not last:
            data = np.frombuffer(file.read(FILE_CHUNK_BYTES), np.uint8)
            last = len(data) < FILE_CHUNK_BYTES
            yield {**message, "data": data, "last": last}
    path.unlink()


class FileReceiver:
    """Saves one lane's files, which arrive one by one. A file gets its name once it is whole."""

    def __init__(self, subfolder: str, kinds: list[str]) -> None:
        self._subfolder = subfolder
        self._kinds = kinds
        self._unfinished: tuple[int, str] | None = None  # a ticket and a kind
        self._draft: Draft | None = None

    def take(self, chunk: Message, run_folder: str, episode: int) -> None:
        require(chunk["kind"] in self._kinds, "it sent a file that the run does not keep")
        path = Path(run_folder, kept_path(chunk["kind"], self._subfolder, episode))
        if (data := chunk["data"]) is None:
            return settle(chunk["kind"], path, None)
        require(isinstance(data, np.ndarray), "a file's data must be an array")
        if self._draft is None or self._unfinished != (chunk["ticket"], chunk["kind"]):
            self.discard()
            path.parent.mkdir(parents=True, exist_ok=True)
            self._unfinished = chunk["ticket"], chunk["kind"]
            self._draft = Draft(path)
        with self._draft.path.open("ab") as file:
            file.write(data.data)
        if chunk["last"]:
            settle(chunk["kind"], path, self._draft)
            self._draft = None

    def discard(self) -> None:
        if self._draft is not None:
            self._draft.discard()
            self._draft = None
