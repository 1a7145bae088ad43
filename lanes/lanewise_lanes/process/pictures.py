"""Take a picture of an episode in play, for `lanewise watch`, without touching the episode.

An environment's `render` may draw random numbers, crash or hang. So it is called only in a fork of
the lane, which has none of the lane's files or sockets, and ends when it has drawn.
"""

from __future__ import annotations

import faulthandler
import os
import resource
import signal
import struct
import time
import warnings
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import msgpack
import numpy as np

from lanewise_lanes.batch.columns import row_of
from lanewise_lanes.simulators.interface import Renders
from lanewise_lanes.simulators.rendering import prefer_headless_gl
from lanewise_lanes.stepping.stepper import Stepper
from lanewise_lanes.system.files import replacing
from lanewise_lanes.wire.tree import leaves
from lanewise_lanes.wrappers.assembly import Assembly
from lanewise_lanes.wrappers.video import VideoWriter, as_image

_LEAST_GAP_SECONDS, _MOST_SECONDS = 0.4, 30
_LARGEST_SIDE, _SMALLEST_SIDE = 800, 48  # a smaller observation is likely a grid of symbols
_CRASHED = "render crashed, in a copy of the lane"
_HUNG = "render hung in a copy of the lane, as it does once the lane has drawn with OpenGL"


class PictureTaker:
    """Takes one picture at a time. Once one has failed, it takes no more."""

    def __init__(self, path: str, stepper: Stepper, assembly: Assembly) -> None:
        self._path = path
        self._stepper = stepper
        self._simulator = assembly.simulator
        self._video = next((w for w in assembly.file_writers if isinstance(w, VideoWriter)), None)
        self._fork: int | None = None
        self._has_failed = False
        self._due = 0.0

    def take(self) -> None:
        """Leave a picture in the file, now or soon, unless the last one is still being drawn."""
        if self._is_drawing() or self._has_failed or time.monotonic() < self._due:
            return
        if not (playing := self._stepper.playing):
            return
        self._due = time.monotonic() + _LEAST_GAP_SECONDS
        filmed = self._video.last_frames if self._video else {}
        slot = min(filmed.keys() & playing.keys() or playing)
        grant, step = playing[slot].grant, self._stepper.standing(playing[slot])[0]
        about = {"episode": grant["episode"], "seed": grant["seed"], "step": step}
        try:
            if (image := filmed[slot] if slot in filmed else self._observed(slot)) is not None:
                self._write({**about, "png": png(as_image(image))})
            elif not isinstance(self._simulator, Renders):
                self._fail("this simulator does not render")
            else:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")  # Python and JAX warn of forks that go on
                    self._fork = os.fork()
                if not self._fork:
                    self._draw(self._simulator, slot, about)
        except (OSError, MemoryError) as error:
            self._fail(f"the lane could not take one ({error})")

    def close(self) -> None:
        if self._is_drawing() and self._fork:
            os.kill(self._fork, signal.SIGKILL)
            with suppress(ChildProcessError):
                os.waitpid(self._fork, 0)
        with suppress(OSError):
            os.unlink(self._path)

    def _observed(self, slot: int) -> Any:
        """Return the first colour image in the slot's observation, or None."""
        attempt = self._stepper.playing[slot]
        seen = row_of(self._stepper.groups.all[attempt.group].table.observations, attempt.row)
        return next(filter(_is_colour_image, leaves(seen)), None)

    def _is_drawing(self) -> bool:
        if self._fork is None:
            return False
        ended, status = self._fork, 0
        with suppress(ChildProcessError):  # the environment has reaped it
            ended, status = os.waitpid(self._fork, os.WNOHANG)
        if ended:
            self._fork, self._has_failed = None, bool(status)
            if os.WIFSIGNALED(status):
                self._fail(_HUNG if os.WTERMSIG(status) == signal.SIGALRM else _CRASHED)
        return not ended

    def _draw(self, simulator: Renders, slot: int, about: dict[str, Any]) -> NoReturn:
        try:
            _cut_off()
            prefer_headless_gl()
            bare = self._simulator.attribute(slot, "unwrapped")
            metadata = getattr(bare, "metadata", None) or {}
            if "rgb_array" in metadata.get("render_modes", metadata.get("render.modes", ())):
                bare.render_mode = "rgb_array"
                self._write({**about, "png": png(as_image(simulator.frame(slot)))})
            else:
                self._fail("the environment's render_modes do not have rgb_array")
        except BaseException as error:
            self._fail(f"render raised {type(error).__name__}: {error}")
        finally:
            os._exit(self._has_failed)

    def _fail(self, why: str) -> None:
        self._has_failed = True
        with suppress(OSError):
            self._write({"why": why[:300].encode(errors="replace").decode()})

    def _write(self, content: dict[str, Any]) -> None:
        with replacing(self._path, durable=False) as file:
            file.write(msgpack.packb(content))


def _cut_off() -> None:
    """Leave this fork no way to affect the lane, and a limited time to live."""
    faulthandler.disable()
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in os.listdir("/dev/fd"):
        os.dup2(nowhere, int(descriptor))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")  # the first to go if memory runs out
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(_MOST_SECONDS)


def _is_colour_image(value: Any) -> bool:
    if not (isinstance(value, np.ndarray) and value.ndim == 3 and value.dtype.kind in "uf"):
        return False
    first, middle, last = value.shape
    return bool(min(first, last) == 3 and min(middle, max(first, last)) >= _SMALLEST_SIDE)


def png(image: Any, most: int = _LARGEST_SIDE) -> bytes:
    """Return RGB bytes as a PNG file, thinned out if they are large. A lane has no Pillow."""
    stride = -(-max(image.shape) // most)
    image = image[::stride, ::stride]
    height, width, _ = image.shape
    rows = np.pad(image.reshape(height, -1), ((0, 0), (1, 0)))  # each starts with its filter, none
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0),
        b"tEXtSoftware\x00Lanewise",  # by which we know our own files
        b"IDAT" + zlib.compress(rows.tobytes(), 1),
        b"IEND",
    ]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each))
        for each in chunks
    )
