"""Read the files and folders that arguments name as they were when the run started.

Training may overwrite `best.pt` in mid-run, and whatever is built after that gets the run's copy. A
file that a run's own code writes is taken for a log, and counts only if the journal shows a read.
"""

from __future__ import annotations

import json
import os
import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Callable, TypeVar

from lanewise_lanes.errors import Halt
from lanewise_lanes.system.faults import USER_ERRORS
from lanewise_lanes.system.files import DRAFT_SUFFIX, file_sha256
from lanewise_lanes.wire.tree import is_container, map_leaves

T = TypeVar("T")
Signature = list[int]  # of a file: its size, its times of change, and its inode

_RUN_FILES = {
    ".lock", ".watched", ".live", "run.json", "episodes.jsonl", "summary.json", "report.html",
    "videos", "trajectories", "sweep.json", "best.json", "search.json", "probe.msgpack",
}  # fmt: skip


@dataclass(eq=False)
class Input:
    """A path that an argument names. It need not exist."""

    name: str  # as the argument spells it
    path: str
    notes: str | None  # the file that lists what runs have written there, if they may write
    files: dict[str, tuple[Signature, str]] = field(default_factory=dict)  # as in `listing`
    copy: str | None = None
    logs: set[str] = field(default_factory=set)  # what earlier runs have written there
    _was_opened = _has_changed = False
    _next_check = 0.0
    _noted: set[str] = field(default_factory=set)

    @cached_property
    def _roots(self) -> set[str]:
        return {self.path, os.path.realpath(self.path)}

    def written(self) -> set[str]:
        """Return the files here that the code of this run, or of an earlier one, has written."""
        with suppress(OSError, ValueError), open(self.notes or "") as lines:
            return set(map(json.loads, lines))
        return set()

    def note_use(self, path: str, is_writing: bool) -> None:
        for root in self._roots:
            if (path + os.sep).startswith(root + os.sep):
                self._was_opened, within = True, path[len(root) + 1 :]
                if is_writing and self.notes:
                    self._noted = self._noted or self.written()
                    if within not in self._noted:
                        self._noted.add(within)
                        with suppress(OSError), open(self.notes, "a") as lines:
                            lines.write(json.dumps(within) + "\n")

    def covers(self, path: str) -> bool:
        """Return whether the file counts as a part of this input, or is the run's copy of one."""
        for root in (*self._roots, *filter(None, [self.copy])):
            if (path + os.sep).startswith(root + os.sep):
                within = path[len(root) + 1 :]
                is_listed = within in self.files or f"{os.sep}." not in os.sep + within
                return bool(self.files) and is_listed and within not in self.logs
        return False

    def changes(self) -> list[str]:
        """Return the files that something else has changed, added or removed during the run."""
        now = dict(listing(self.path)) if self.files else {}
        differing = {
            name
            for name in now.keys() | self.files.keys()
            if name not in self.files or now.get(name) != self.files[name][0]
        }
        differing -= self.written() if differing else set()
        for name in differing & now.keys() & self.files.keys():
            with suppress(OSError):
                is_as_large = now[name][0] == self.files[name][0][0]
                if is_as_large and file_sha256(inside(self.path, name)) == self.files[name][1]:
                    self.files[name] = now[name], self.files[name][1]  # it was only touched
                    differing.remove(name)
        return sorted(differing)

    def needs_copy(self, added_files_matter: bool) -> bool:
        """Return whether the input has changed, and the argument is really meant as a path."""
        if not self._has_changed and (started := time.monotonic()) >= self._next_check:
            self._has_changed = any(added_files_matter or n in self.files for n in self.changes())
            took = time.monotonic() - started
            self._next_check = started + 20 * took * (took > 0.01)  # a large folder is slow to list
        is_bare_word = self.name.isidentifier()  # as in mode=train, beside a folder called train
        return self._has_changed and (self._was_opened or not is_bare_word)

    def stand_in(self) -> str:
        """Return the copy's path, with links beside it to the original's sibling files."""
        if self.copy is None:
            raise Halt(
                f"{self.name} changed during the run, and is too large for the run to keep a copy; "
                "restore it, and evaluate a copy of anything that training still writes"
            )
        with suppress(OSError):
            for name in os.listdir(folder := os.path.dirname(self.path)):
                with suppress(FileExistsError):
                    Path(self.copy).with_name(name).symlink_to(os.path.join(folder, name))
        return self.copy + os.sep * self.name.endswith(os.sep)


def inside(path: str, name: str) -> str:
    return os.path.join(path, name) if name else path


def signature_of(status: os.stat_result) -> Signature:
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]


def listing(path: str) -> Iterator[tuple[str, Signature]]:
    """Yield each regular file at or below `path`, by relative name. A file itself is named ''.

    Hidden folders, Python's bytecode and the files of a run folder are left out.
    """
    waiting, seen = [""], set()
    while waiting:
        name = waiting.pop()
        with suppress(OSError):
            status = os.stat(inside(path, name))
            is_hidden = os.path.basename(name).startswith((".", "__pycache__"))
            if stat.S_ISREG(status.st_mode):
                yield name, signature_of(status)
            elif stat.S_ISDIR(status.st_mode) and not is_hidden and status[1:3] not in seen:
                seen.add(status[1:3])  # its inode and device, since links can form a loop
                entries = set(os.listdir(inside(path, name)))
                if ".lock" in entries or {"run.json", "episodes.jsonl"} <= entries:
                    entries = {e for e in entries - _RUN_FILES if not e.endswith(DRAFT_SUFFIX)}
                waiting += [os.path.join(name, entry) for entry in sorted(entries)]


def build_from(
    inputs: Sequence[Input], arguments: Any, build: Callable[[Any], T], is_agent: bool = False
) -> T:
    """Call `build(arguments)`, with the copy in place of each input that has changed.

    An agent may pick the latest checkpoint in a folder, so with `is_agent` a new file is a change.
    """

    def changed() -> dict[str, str]:
        return {each.name: each.stand_in() for each in inputs if each.needs_copy(is_agent)}

    while True:
        copies = changed()
        try:
            built = build(_replaced(arguments, copies) if copies else arguments)
        except USER_ERRORS:
            if changed() == copies:  # else it may have read a file that was half written
                raise
            continue
        if changed() == copies:
            return built
        with suppress(*USER_ERRORS):
            built.close()  # type: ignore[attr-defined]


def _replaced(arguments: Any, copies: dict[str, str]) -> Any:
    def replace(value: Any) -> Any:
        if isinstance(value, (str, os.PathLike)) and (copy := copies.get(os.fspath(value))):
            return copy if isinstance(value, str) else Path(copy)
        return value

    return map_leaves(arguments, replace, branches=is_container)
