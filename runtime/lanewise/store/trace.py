"""A timeline in Chrome's trace event format, which Perfetto opens even if it is cut short."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from lanewise_lanes.errors import InputError

MOST_SPANS = 2_000_000  # about 170 MB

Span = tuple[str, float, float]  # what it was, and its start and end since the epoch


class Trace:
    """Writes the timeline, with each task as a process and each lane and agent as a thread.

    A run is worth more than its trace, so failing to write only ends the trace.
    """

    def __init__(self, path: Path, warn: Callable[[str], None]) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._is_new = not path.exists()
            self._file = path.open("a")  # it is emptied only once the run is sure to start
        except OSError as error:
            raise InputError(
                f"cannot write {path}: {error.strerror}; give another --trace"
            ) from None
        self._path = path
        self._has_begun = False
        self._warn = warn
        self._origin = time.time()
        self._tasks: dict[str, int] = {}
        self._tracks: dict[tuple[str, str], str] = {}
        self._count = 0
        self._separator = "["

    def begin(self) -> None:
        self._has_begun = True
        with suppress(OSError):  # a pipe or a device has nothing to empty
            self._file.truncate(0)

    def add(self, task: str, track: str, spans: Iterable[Span]) -> None:
        if self._file.closed:
            return
        events: list[str] = []
        if (ids := self._tracks.get((task, track))) is None:
            process = self._tasks.setdefault(task, len(self._tasks) + 1)
            ids = self._tracks[task, track] = f'"pid":{process},"tid":{len(self._tracks) + 1000}'
            events += [_naming("process", ids, task), _naming("thread", ids, track)]
        for name, start, end in spans:
            # Whole microseconds, so that rounding makes no span overlap the next.
            began, ended = (int((moment - self._origin) * 1e6) for moment in (start, end))
            events.append(f'{{"ph":"X",{ids},"name":"{name}","ts":{began},"dur":{ended - began}}}')
        self._count += len(events)
        try:
            self._file.write(self._separator + ",\n".join(events))
        except OSError as error:
            return self._end_early(f"it cannot be written: {error.strerror}")
        self._separator = ",\n"
        if self._count >= MOST_SPANS:
            self._end_early(f"it holds {MOST_SPANS:,} spans, which is the limit")

    def close(self) -> None:
        if not self._has_begun:
            self._file.close()
            if self._is_new:
                self._path.unlink(missing_ok=True)
        elif not self._file.closed:
            with suppress(OSError), self._file:
                self._file.write("]\n" if self._count else "[]\n")

    def _end_early(self, why: str) -> None:
        self.close()
        self._warn(f"the trace ends before the run does, as {why}")


def _naming(kind: str, ids: str, name: str) -> str:
    return f'{{"ph":"M",{ids},"name":"{kind}_name","args":{{"name":{json.dumps(name)}}}}}'
