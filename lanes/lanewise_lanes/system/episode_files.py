"""Where an episode's video and trajectory lie in a run folder, and how to tell them for ours."""

from __future__ import annotations

import errno
import os
import re
from contextlib import suppress
from pathlib import Path

from lanewise_lanes.system.files import Draft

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
