"""Add to an experiment the files that its code turns out to open or import as it runs.

These cannot be copied beforehand. So a run stops if one changes, and a resume looks at them again.
"""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from lanewise.experiment.digests import Unreadable, digest_of, read_input
from lanewise.experiment.names import sha256_of
from lanewise.experiment.snapshot import Snapshot
from lanewise.store.schema import Entry
from lanewise_lanes.errors import RunError
from lanewise_lanes.loading.inputs import Signature, signature_of
from lanewise_lanes.loading.journal import FileUse
from lanewise_lanes.loading.modules import LateImports, Sources

_MOST_FILES = 1000  # that an entry lists
_MISSING, _RESTORE = "missing", "restore it, and run again"
_TOO_MANY = f"its code opens over {_MOST_FILES:,} files that no argument names"


class OpenedFiles:
    """Reads a run's journal, and keeps what it shows in the tasks' entries.

    An entry's `opened` has the files that were read, and `made` those first written in loading.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        pinned: Sources,
        warn: Callable[[str], None],
        accepts_changes: bool = False,
    ) -> None:
        descriptor, self.journal = tempfile.mkstemp(dir=snapshot.folder)
        os.close(descriptor)
        self._snapshot = snapshot
        self._own_imports = LateImports(pinned)  # of agents in this process
        self._warn = warn
        self._accepts_changes = accepts_changes
        self._position = 0
        self._entries: Sequence[Entry] = ()  # the last that `update` was given
        self._by_name: dict[str, list[Entry]] = {}
        self._waiting: list[tuple[str | None, FileUse]] = []
        self._digests: dict[str, tuple[Signature, str]] = {}
        self._first_kinds: dict[str, str] = {}  # of each file's uses

    def expect(self, task: str, paths: Iterable[str]) -> None:
        """Count files as read by the task's agent, which may use a native library to do so."""
        for path in paths:
            with suppress(OSError):
                self._waiting.append(
                    (task, FileUse("read", "agent", path, signature_of(os.stat(path))))
                )

    def update(
        self,
        entries: Sequence[Entry],
        entry: Entry | None = None,
        imported: Mapping[str, str] | None = None,
    ) -> bool:
        """Add what is new, with the modules that a lane of `entry` has `imported`.

        Returns whether an entry has changed. Raises `RunError` if a file has.
        """
        uses, own = [*self._waiting, *self._new_uses()], self._own_imports.news()
        # These may be another experiment's, so they wait until the folder has been accepted.
        self._waiting = [] if entry else [each for each in uses if each[1].kind == "held"]
        uses = [each for each in uses if entry or each[1].kind != "held"]
        if not (uses or own or imported):
            return False
        # Only the entries concerned are looked at, since a run may have thousands.
        if entries is not self._entries:
            self._entries, self._by_name = entries, {each.name: [each] for each in entries}
        to_add = [
            (entries if task is None or len(entries) == 1 else self._by_name.get(task, ()), use)
            for task, use in uses
        ]
        importing = entries if own else [entry] if entry else []
        groups = {id(group): group for group in (importing, *(group for group, _ in to_add))}
        concerned = [each for group in groups.values() for each in group]
        before = _noted_in(concerned)
        # All writes come first, since another lane may have read the file half written.
        for _, use in uses:
            if use.kind in ("make", "write"):
                self._snapshot.written.add(use.path)
        for group, use in to_add:
            for each in group:
                self._add(each, use)
        for each in importing:
            self._add_modules(each, {**own, **(imported or {})} if each is entry else own)
        return _noted_in(concerned) != before

    def digests(self) -> list[str]:
        """Return the digest of every file so far, for an agent that has no task."""
        entry = Entry(name="", episodes=1)
        self.update([entry], entry)
        return [*entry.imported.values(), *(digest for _, _, digest in _listed(entry))]

    def _new_uses(self) -> list[tuple[str | None, FileUse]]:
        if os.path.getsize(self.journal) == self._position:
            return []
        with open(self.journal, "rb") as file:
            file.seek(self._position)
            lines = [line for line in file if line.endswith(b"\n")]
        self._position += sum(map(len, lines))
        return [(task, FileUse(*rest)) for task, *rest in map(json.loads, lines)]

    def _add_modules(self, entry: Entry, digests: Mapping[str, str]) -> None:
        for path, digest in digests.items():
            known = entry.imported.setdefault(os.path.relpath(path), digest)
            if {known, self._snapshot.first_seen.setdefault(path, digest)} != {digest}:
                raise RunError(f"{os.path.relpath(path)} changed during the run; {_RESTORE}")

    def _add(self, entry: Entry, use: FileUse) -> None:
        """Decide from a file's first use and this one whether it is an input, made, or neither."""
        path = use.path
        if path.startswith(self._snapshot.folder):  # a link beside a copy
            path = os.path.realpath(path)
        name = os.path.relpath(path) if path.startswith(os.getcwd() + os.sep) else path
        if use.kind == "load" and self._first_kinds.get(path) in ("read", "held"):
            del self._first_kinds[path]
        first = self._first_kinds.setdefault(path, use.kind)
        if use.kind not in ("make", "write"):
            if path not in self._snapshot.written or first == use.kind == "load":
                self._add_input(entry, use, path, name)
        elif first in ("read", "held"):  # the code keeps notes there
            entry.opened.get(use.role, {}).pop(name, None)
        elif first == use.kind == "make" and (name in entry.made or len(entry.made) < _MOST_FILES):
            made = {**entry.made, name: self._digest(path, None)}
            entry.made = {key: digest for key, digest in made.items() if digest}

    def _add_input(self, entry: Entry, use: FileUse, path: str, name: str) -> None:
        """List the file in the entry. Warn, or end the run, if it is not as it was before."""
        opened, made, is_written = entry.opened, entry.made, path in self._snapshot.written
        if sum(map(len, opened.values())) >= _MOST_FILES:
            if use.kind == "load" and _TOO_MANY not in entry.unidentified:
                entry.unidentified = [*entry.unidentified, _TOO_MANY]
            return
        is_first = path not in self._digests
        if not (digest := self._digest(path, None if is_written else use.signature)):
            return
        known = {opened.setdefault(use.role, {}).setdefault(name, made.get(name, digest))}
        if not is_written:
            known.add(self._snapshot.first_seen.setdefault(path, digest))
        if known == {digest} or (is_written and not is_first):
            return
        if use.kind == "load" and not self._accepts_changes:
            raise RunError(
                f"{name} changed during the run, or since it began; {_RESTORE}. If results are "
                "not affected, add --resume"
            )
        self._warn(f"{name} changed during the run; episodes may have used either version")

    def _digest(self, path: str, signature: Signature | None) -> str | None:
        """Return the digest of the file as it was with this signature, or as it is now."""
        if signature and self._digests.get(path, [None])[0] == signature:
            return self._digests[path][1]
        with suppress(OSError):  # a temporary file
            is_as_it_was = signature in (None, now := signature_of(os.stat(path)))
            digest = _digest_now(path) if is_as_it_was else sha256_of(signature)
            self._digests[path] = signature or now, digest
            return digest
        return None


def look_again(before: Entry, after: Entry) -> None:
    """Give `after` today's digests of the files that `before` lists, so that the two compare.

    A file that `after` has already read, and `before` never did, is added to that as missing.
    """
    if before.imported:
        after.imported = {name: _digest_now(name) for name in before.imported}
    made, opened = before.made, after.opened
    known = {*made.values(), *(digest for _, _, digest in _listed(before))}
    for role, name, digest in list(_listed(after)):
        if name in made or digest not in known:
            before.opened.setdefault(role, {}).setdefault(name, made.get(name, _MISSING))
    read_now = {digest for _, _, digest in _listed(after)}
    for role, name, digest in _listed(before):
        now = opened.get(role, {}).get(name) or _digest_now(name)
        if now == _MISSING and "/.cache/" in name:  # it is checked if it comes back
            now = digest
        if now != _MISSING or digest not in read_now:  # else it has moved with its project
            opened.setdefault(role, {})[name] = now
    if still_made := {k: v for k, v in made.items() if all(k not in e for e in opened.values())}:
        after.made = {**still_made, **after.made}


def _noted_in(entries: Iterable[Entry]) -> str:
    return json.dumps([(e.opened, e.made, e.imported, e.unidentified) for e in entries])


def _listed(entry: Entry) -> Iterator[tuple[str, str, str]]:
    for role, files in entry.opened.items():
        yield from ((role, name, digest) for name, digest in files.items())


def _digest_now(path: str) -> str:
    with suppress(Unreadable):
        return digest_of(read_input("opened", path, tempfile.gettempdir())) or _MISSING
    return _MISSING
