"""How a run and those who watch it meet. They need share nothing but the run folder.

A watcher only reads: it holds a shared lock on `.watched`, which the run tests now and then. For
as long as that lock is held, the run keeps `.live` up to date with what its lanes are doing.
"""

from __future__ import annotations

import fcntl
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

import msgspec

from lanewise_lanes.system.files import replacing

LOCK, WATCHED, LIVE = ".lock", ".watched", ".live"
_FORMAT, _MOST_BYTES = 1, 1 << 24
_LOCK_TRIES = 15


class Playing(msgspec.Struct, frozen=True):
    """An attempt that is under way."""

    episode: int
    step: int
    reward: float


class LaneState(msgspec.Struct, frozen=True):
    task: str
    number: int
    phase: str  # as `Phase` names it, or empty for a lane on another machine
    granted: int  # episodes that it is playing, or has in its queue
    longest: Playing | None = None


class Picture(msgspec.Struct, frozen=True):
    """A picture of an episode in play, or `why` there is none."""

    task: str = ""
    episode: int = 0
    seed: int = 0
    step: int = 0
    png: bytes = b""
    why: str = ""


class Live(msgspec.Struct, frozen=True):
    """The content of `.live`, which is msgpack."""

    format: int = _FORMAT
    lanes: list[LaneState] = []
    picture: Picture | None = None
    per_second: float = 0.0  # episodes, since this run's first reset
    warnings: list[str] = []


def is_being_written(folder: Path) -> bool:
    """Return whether a run holds the folder. Its lock goes with its process, however that ends."""
    with suppress(OSError), (folder / LOCK).open("rb") as file:
        return not _lock(file, fcntl.LOCK_SH)
    return False


@contextmanager
def holding(folder: Path) -> Iterator[None]:
    """Let watchers see that a sweep goes on between its runs. It keeps no other writer out."""
    with ExitStack() as stack:
        with suppress(OSError):
            take_lock(stack.enter_context((folder / LOCK).open("ab")))
        yield


def take_lock(file: IO[bytes]) -> bool:
    """Lock the file to write, with a few tries, as a watcher holds it for a moment to test it."""
    for _ in range(_LOCK_TRIES):
        if _lock(file, fcntl.LOCK_EX):
            return True
        time.sleep(0.02)
    return False


def is_watched(folder: Path) -> bool:
    with suppress(OSError), (folder / WATCHED).open("ab") as file:
        return not _lock(file, fcntl.LOCK_EX)
    return False


def start_watching(folder: Path) -> IO[bytes] | None:
    """Return a file, which asks the run for `.live` until it is closed, or None to try again."""
    try:
        file = (folder / WATCHED).open("rb")
    except OSError:
        return None
    with suppress(OSError):
        if _lock(file, fcntl.LOCK_SH):
            return file
    file.close()
    return None


def write_live(folder: Path, live: Live | None) -> None:
    """Write the file, or remove it. A failure is ignored, as no watcher may end a run."""
    with suppress(OSError, UnicodeError):
        if live is None:
            return (folder / LIVE).unlink()
        with replacing(folder / LIVE, durable=False) as file:
            file.write(msgspec.msgpack.encode(live))


def read_live(folder: Path) -> Live | None:
    """Return the file's content, or None if it is absent, damaged or of a later format."""
    with suppress(OSError, ValueError, msgspec.DecodeError), (folder / LIVE).open("rb") as file:
        live = msgspec.msgpack.decode(file.read(_MOST_BYTES), type=Live)
        return live if live.format == _FORMAT else None
    return None


def _lock(file: IO[bytes], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
