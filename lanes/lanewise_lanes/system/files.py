"""Hash a file, and write a file so that it appears whole or not at all."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

DRAFT_SUFFIX = ".draft"
DRAFTS = f".{'[0-9a-f]' * 32}{DRAFT_SUFFIX}"  # a glob pattern for drafts' names


def file_sha256(path: str) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


class Draft:
    """A hidden file beside `target`, which takes the target's name only once it is whole."""

    def __init__(self, target: str | os.PathLike[str]) -> None:
        self.target = Path(os.path.realpath(target))
        self.path = self.target.with_name(f".{os.urandom(16).hex()}{DRAFT_SUFFIX}")

    def commit(self) -> None:
        self.path.replace(self.target)

    def discard(self) -> None:
        """Remove the draft, unless it has been committed."""
        with suppress(OSError):
            self.path.unlink()


@contextmanager
def replacing(path: str | os.PathLike[str], durable: bool = True) -> Iterator[IO[bytes]]:
    """Yield an open `Draft`, which is committed at the end, and synced to the disk if `durable`."""
    draft = Draft(path)
    try:
        with draft.path.open("w+b") as file:
            yield file
            file.flush()
            if durable:
                os.fsync(file.fileno())
        draft.commit()
    finally:
        draft.discard()
    if durable:
        folder = os.open(draft.target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
