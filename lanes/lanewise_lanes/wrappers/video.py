"""Stream each frame of an attempt to an ffmpeg process, which writes an MP4."""

from __future__ import annotations

import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Callable

import numpy as np

from lanewise_lanes.batch.steps import Steps
from lanewise_lanes.errors import Halt, InputError
from lanewise_lanes.simulators.interface import BaseSlice, Renders, Simulator
from lanewise_lanes.simulators.rendering import advice
from lanewise_lanes.system.episode_files import VIDEOS
from lanewise_lanes.system.faults import USER_ERRORS, BadValue, cause_of
from lanewise_lanes.system.progress import Phase
from lanewise_lanes.wire.messages import Failure, Grant, Outcome
from lanewise_lanes.wire.values import to_numpy
from lanewise_lanes.wrappers.recording import EpisodeFileWriter

# H.264 as browsers play it, which needs even sides. No frames are buffered for look-ahead.
_ENCODING = (
    "-vf pad=ceil(iw/2)*2:ceil(ih/2)*2 -c:v libx264 -preset veryfast -tune zerolatency -threads 1 "
    "-pix_fmt yuv420p -f mp4"
)


class VideoWriter(EpisodeFileWriter):
    """Films episodes. `which` is `all`, `failures`, or how many of the first episodes.

    Filming changes no record: whatever goes wrong here loses that video and gives a warning.
    """

    kind = VIDEOS

    def __init__(
        self,
        inner: BaseSlice,
        simulator: Simulator,
        subfolder: str,
        which: int | str,
        warn: Callable[[str], None],
    ) -> None:
        super().__init__(inner, subfolder)
        if not isinstance(simulator, Renders):
            raise InputError("this simulator cannot be filmed; leave --video out")
        try:
            from imageio_ffmpeg import get_ffmpeg_exe
        except ModuleNotFoundError:
            raise InputError("--video needs ffmpeg: pip install imageio-ffmpeg") from None
        self._ffmpeg = get_ffmpeg_exe()
        self.is_on = True
        self.last_frames: dict[int, Any] = {}  # of the slots that are being filmed
        self._which = which
        self._simulator = simulator
        self._warn = warn
        self._encoders: dict[int, tuple[Any, tuple[int, ...]]] = {}

    def keeps(self, ending: Outcome | Failure) -> bool:
        if self._which != "failures" or "cause" in ending:
            return True
        if score := ending["score"]:
            return score["best"] != [self.grants[ending["env_index"]]["seat"]]
        return not ending["success"]  # the driver drops them if the task never reports success

    def close_draft(self, slot: int) -> None:
        if slot in self._encoders:
            process = self._encoders.pop(slot)[0]
            self.last_frames.pop(slot, None)
            complaint = process.communicate()[1].decode(errors="replace").strip()
            if process.returncode:
                raise OSError(f"ffmpeg failed: {complaint[-300:]}")

    def finish(self, slot: int, ending: Outcome | Failure | None) -> None:
        with self._filming(slot):
            super().finish(slot, ending)

    def reset(self, slots: Any, grants: Sequence[Grant], options: Sequence[Any]) -> Steps:
        steps = super().reset(slots, grants, options)
        for slot in steps.slots.tolist() if self.is_on else ():
            if (grant := self.grants[slot]).get("stands_in"):
                continue
            if isinstance(self._which, str) or grant["episode"] < self._which:
                with self._filming(slot):
                    self._start(slot, as_image(self._simulator.frame(slot)))
        return steps

    def step(self, slots: Any, actions: Any) -> Steps:
        steps = self.inner.step(slots, actions)
        for slot in self._encoders.keys() & steps.slots.tolist():
            with self._filming(slot):
                self._write(slot, as_image(self._simulator.frame(slot)))
        return steps

    def _start(self, slot: int, frame: Any) -> None:
        height, width, _ = frame.shape
        source = f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {self._fps(slot)} -i -"
        words = [*f"-y -loglevel error {source} {_ENCODING}".split(), self.new_draft(slot)]
        process = subprocess.Popen(
            [self._ffmpeg, *words], stdin=subprocess.PIPE, stderr=subprocess.PIPE
        )
        self._encoders[slot] = process, frame.shape
        self._write(slot, frame)

    def _fps(self, slot: int) -> float:
        metadata = None
        with suppress(AttributeError):
            metadata = self._simulator.attribute(slot, "metadata")
        return float((metadata or {}).get("render_fps") or 30)

    def _write(self, slot: int, frame: Any) -> None:
        process, shape = self._encoders[slot]
        if frame.shape != shape:
            raise BadValue("", "the size of its frames changes within an episode")
        self.last_frames[slot] = frame
        try:
            process.stdin.write(frame.data)
        except BrokenPipeError:
            self.close_draft(slot)  # which says why
            raise

    @contextmanager
    def _filming(self, slot: int) -> Iterator[None]:
        with self._simulator.progress.aside(Phase.FILMING, slot):
            try:
                yield
            except (*USER_ERRORS, Halt) as error:
                why = cause_of(error, "", "env")
                reason = str(error) if isinstance(error, Halt) else why["message"]
                self._warn(
                    f"cannot film, so some episodes have no video: {reason}{advice(why['detail'])}"
                )
                with suppress(Halt):
                    super().finish(slot, None)


def as_image(frame: Any) -> Any:
    """Return RGB bytes from a grey or colour image whose floats go from 0 to 1, or to 255."""
    image = to_numpy(frame)
    image = image[..., np.newaxis] if image.ndim == 2 else image
    if image.ndim == 3 and image.shape[0] in (1, 3, 4) and image.shape[2] > 4:
        image = np.moveaxis(image, 0, -1)
    if image.ndim != 3 or image.shape[2] not in (1, 3, 4) or image.dtype.kind not in "biuf":
        raise BadValue("", 'with render_mode="rgb_array", render must give an image')
    image = image.repeat(3, axis=2) if image.shape[2] == 1 else image[..., :3]
    if image.dtype != np.uint8:
        is_fraction = image.dtype.kind in "bf" and not np.nanmax(image) >= 2
        image = np.clip(np.rint(np.nan_to_num(image * (255.0 if is_fraction else 1.0))), 0, 255)
    return np.ascontiguousarray(image, np.uint8)
