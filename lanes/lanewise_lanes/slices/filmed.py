"""Stream each frame of an attempt to an ffmpeg process, which writes an MP4."""

from __future__ import annotations

import subprocess
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from lanewise_lanes.causes import USER_ERRORS, cause_of
from lanewise_lanes.errors import InputError
from lanewise_lanes.rendering import advice
from lanewise_lanes.slices.interface import BaseSlice, Info, Step
from lanewise_lanes.slices.keepers import VIDEOS, CannotRecord, Keeper
from lanewise_lanes.wire.messages import Failure, Outcome

# H.264 as browsers play it, which needs even sides. Nothing is held back to be looked ahead at.
_ENCODING = (
    "-vf pad=ceil(iw/2)*2:ceil(ih/2)*2 -c:v libx264 -preset veryfast -tune zerolatency -threads 1 "
    "-pix_fmt yuv420p -f mp4"
)


class Filmed(Keeper):
    """`which` is `all`, `failures`, or how many of the first episodes."""

    kind = VIDEOS

    def __init__(self, inner: BaseSlice, subfolder: str, which: int | str) -> None:
        super().__init__(inner, subfolder)
        if not inner.renders:
            raise InputError("only Gymnasium and PettingZoo can be filmed; leave --video out")
        try:
            from imageio_ffmpeg import get_ffmpeg_exe
        except ModuleNotFoundError:
            raise InputError("--video needs ffmpeg: pip install imageio-ffmpeg") from None
        self._ffmpeg = get_ffmpeg_exe()
        self._which = which
        self._encoders: dict[int, tuple[Any, tuple[int, ...]]] = {}

    def keeps(self, ending: Outcome | Failure) -> bool:
        if self._which != "failures" or "cause" in ending:
            return True
        if score := ending["score"]:
            return score["best"] != [self.grants[ending["env_index"]]["seat"]]
        return ending["success"] is False

    def close_draft(self, slot: int) -> None:
        if slot in self._encoders:
            process = self._encoders.pop(slot)[0]
            complaint = process.communicate()[1].decode(errors="replace").strip()
            if process.returncode:
                raise OSError(f"ffmpeg failed: {complaint[-300:]}")

    def reset(self, slot: int, seed: int | None, options: Any) -> tuple[Any, Info]:
        result = self.inner.reset(slot, seed, options)
        if isinstance(self._which, str) or self.grants[slot]["episode"] < self._which:
            frame = self._frame(slot)
            height, width, _ = frame.shape
            source = (
                f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {self.inner.fps(slot)} -i -"
            )
            with self.writing():
                words = [*f"-y -loglevel error {source} {_ENCODING}".split(), self.new_draft(slot)]
                process = subprocess.Popen(
                    [self._ffmpeg, *words], stdin=subprocess.PIPE, stderr=subprocess.PIPE
                )
            self._encoders[slot] = process, frame.shape
            self._write(slot, frame)
        return result

    def step(self, slots: Sequence[int], actions: Sequence[Any]) -> Iterator[Step]:
        results = self.inner.step(slots, actions)
        return map(lambda slot: self._film(slot, next(results)), slots)  # noqa: C417

    def _film(self, slot: int, result: Step) -> Step:
        if slot in self._encoders:
            self._write(slot, self._frame(slot))
        return result

    def _write(self, slot: int, frame: Any) -> None:
        process, shape = self._encoders[slot]
        if frame.shape != shape:
            raise CannotRecord(f"cannot film frames of shape {frame.shape} after ones of {shape}")
        with self.writing():
            try:
                process.stdin.write(frame.data)
            except BrokenPipeError:
                self.close_draft(slot)  # which says why
                raise

    def _frame(self, slot: int) -> Any:
        """Filming changes no record, so a failure here is not the episode's."""
        try:
            frame = self.inner.frame(slot)
        except USER_ERRORS as error:
            why = cause_of(error, "", "env")
            raise CannotRecord(f"cannot film: {why['message']}{advice(why['detail'])}") from None
        if np.ndim(frame) != 3 or np.shape(frame)[2] not in (3, 4):
            raise CannotRecord(
                'cannot film: with render_mode="rgb_array", render must give an image'
            )
        return np.ascontiguousarray(np.asarray(frame)[..., :3], np.uint8)
