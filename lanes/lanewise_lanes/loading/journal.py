"""Note the files that the user's code opens, since no argument need name a file of weights.

A run's processes on one machine append to one journal, so that it shows which came first: a read of
a file, or a write to it. The driver reads the journal, and does the hashing.
"""

from __future__ import annotations

import json
import os
import re
import stat
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from importlib.util import source_from_cache
from itertools import takewhile
from types import FrameType
from typing import Any, Literal, NamedTuple

from lanewise_lanes.loading.inputs import Input, Signature, build_from, signature_of
from lanewise_lanes.loading.sources import OURS, is_installed, is_own, top_of
from lanewise_lanes.system.threads import runs_users_code

_FILE_EVENTS = frozenset({"open", "os.rename", "os.remove", "os.listdir", "os.scandir"})
_SYSTEM_FOLDERS = ("/proc/", "/sys/", "/etc/", "/usr/share/", "/usr/lib/")
_NO_DATA = ("__pycache__/", ".dist-info/", ".egg-info/")
_READERS_OF_CODE = ("lanewise_lanes.loading.", "lanewise_lanes.system.files", "linecache")
_AGENTS = ("lanewise_lanes.agents.", "lanewise_lanes.batch.runner")
_LOADERS = (
    *_AGENTS,
    *(f"lanewise_lanes.{each}" for each in ("simulators.", "integrations.", "loading.job")),
)
_CONSTRUCTORS = ("<module>", "__init__", "setup")
# Native libraries read these kinds of file, and Python never hears of it.
_SPELLED_OUT = re.compile(
    rb"""["']([\w./~-]+\.(?:pt[h2]?|onnx|safetensors|h5|keras|xml|urdf))["']"""
)
_MOST_USES = 10_000  # of one job, so that a file for each episode costs no memory
_FEW_HELD = 16


class FileUse(NamedTuple):
    """A line of the journal. `load` and `make` are a read and a write while something loads.

    A warm module may have `held` a file since an earlier evaluation. A `named` one is an input.
    """

    kind: Literal["load", "read", "make", "write", "held", "named"]
    role: Literal["agent", "env"]
    path: str
    signature: Signature


@dataclass(eq=False)
class _Watch:
    inputs: list[Input]
    journal: str | None
    task: str | None

    def note(self, use: FileUse) -> None:
        if self.journal:
            with suppress(OSError), open(self.journal, "a") as lines:  # it may be on another host
                lines.write(json.dumps([self.task, *use]) + "\n")


_watches: list[_Watch] = []
# What each of the user's modules has opened, and so may still hold in a warm process.
_held: defaultdict[str, dict[str, FileUse]] = defaultdict(dict)
_noted_in: dict[str, list[str | None]] = {}  # the journals that know of those, by module
_seen: dict[tuple[str, bool], Signature] = {}


@contextmanager
def watching(
    inputs: Iterable[Input], journal: str | None = None, task: str | None = None
) -> Iterator[None]:
    """Note what the user's code reads and writes during the block, for one task or for all."""
    watch = _Watch(list(inputs), journal, task)
    if journal or any(each.notes for each in watch.inputs):
        _add_hook()
    _watches.append(watch)
    _seen.clear()
    try:
        yield
    finally:
        _watches.remove(watch)


def after_import(module: str, source: bytes) -> None:
    """Count the files that a module has made, and the models that its source names, as read."""
    held, role = _held[module], _role_of(list(_frames_from(sys._getframe())))
    for path, use in list(held.items()):
        if use.kind == "make":
            held[path] = use._replace(kind="load", signature=_signature(path))
    for name in map(os.fsdecode, _SPELLED_OUT.findall(source)):
        for folder in (os.curdir, os.path.dirname(module)):
            path = os.path.abspath(os.path.join(folder, os.path.expanduser(name)))
            if path not in held and (signature := _signature(path)):
                held[path] = FileUse("named" if _is_named(path) else "read", role, path, signature)
                _tell(held[path])


def is_outdated(module: str) -> bool:
    """Return whether a file that the module's code has read is no longer the same."""
    return any(use.signature != _signature(use.path) for use in _to_look_at(module))


def note_again(module: str) -> None:
    """Note what a module read for an earlier evaluation, since it will not be imported again."""
    for use in _to_look_at(module):
        _tell(use)
    _noted_in[module] = [watch.journal for watch in _watches]


def _to_look_at(module: str) -> list[FileUse]:
    """Return the files that a module holds or, if many, those that this run has to hear of again.

    A module may read a file for each of thousands of tasks. The run has noted each for its own task
    or for its first, and checks it there.
    """
    uses, journals = _held[module].values(), [watch.journal for watch in _watches]
    if len(uses) > _FEW_HELD and any(journals) and _noted_in.get(module) == journals:
        return list(takewhile(lambda use: use.kind != "held", uses))  # those of its import
    return list(uses)


def forget(module: str) -> None:
    _held.pop(module, None)
    _seen.clear()


@cache
def _add_hook() -> None:
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _FILE_EVENTS or not _watches or not runs_users_code():
        return
    caller = sys._getframe(1)
    if _module_of(caller).startswith(_READERS_OF_CODE):
        return
    flags = arguments[2] if event == "open" else os.O_WRONLY
    is_listing = event in ("os.listdir", "os.scandir")
    writes = not is_listing and bool(flags & (os.O_WRONLY | os.O_RDWR))
    reads = not flags & (os.O_WRONLY | os.O_TRUNC | os.O_APPEND)
    for path in arguments[: 2 if event == "os.rename" else 1]:
        with suppress(OSError, TypeError, ValueError):  # a descriptor, or no working folder
            path = os.path.abspath(os.fsdecode(path))
            for watch in list(_watches):
                for each in watch.inputs:
                    each.note_use(path, writes)
            if reads:
                _note(source_from_cache(path) if _is_bytecode(path) else path, False, caller)
            if writes:
                _note(path, True, caller, is_log=bool(flags & os.O_APPEND))


def _note(path: str, writes: bool, caller: FrameType, is_log: bool = False) -> None:
    if _is_no_data(path):
        return
    signature = [] if writes else _signature(path)
    if not (writes or signature) or _seen.get((path, writes)) == signature:
        return
    frames = list(_frames_from(caller))
    if len(_seen) >= _MOST_USES or not _is_for_the_user(frames):
        return
    _seen[path, writes] = signature
    own = [each.f_code for each in frames if is_own(each.f_code.co_filename, _module_of(each))]
    is_loading = any(each.f_code is build_from.__code__ for each in frames) or any(
        code.co_name in _CONSTRUCTORS for code in own
    )
    use = FileUse("load" if is_loading else "read", _role_of(frames), path, signature)
    if writes:
        use = use._replace(kind="make" if is_loading and not is_log else "write")
    elif _is_named(path):
        use = use._replace(kind="named")
    is_import = any(code.co_name == "<module>" for code in own)
    for code in own:
        if not writes:
            is_again = is_import or use.kind == "named"
            _held[code.co_filename][path] = use if is_again else use._replace(kind="held")
        elif use.kind == "make" and code.co_name == "<module>":
            _held[code.co_filename][path] = use
    if use.kind == "load" and len({watch.journal for watch in _watches} - {None}) > 1:
        use = use._replace(kind="read")  # it may be for another evaluation in this process
    _tell(use)


def _tell(use: FileUse) -> None:
    if use.kind != "named":
        for watch in list(_watches):
            watch.note(use)


def _is_named(path: str) -> bool:
    return any(each.covers(path) for watch in list(_watches) for each in watch.inputs)


def _role_of(frames: list[FrameType]) -> Literal["agent", "env"]:
    is_agents = any(_module_of(each).startswith(_AGENTS) for each in frames)
    return "agent" if is_agents else "env"


def _is_for_the_user(frames: list[FrameType]) -> bool:
    """Return False for Lanewise's own files, and for what a package opens as it is imported."""
    is_through_package = False
    for frame in frames:
        module, code = _module_of(frame), frame.f_code
        if is_own(code.co_filename, module) or code is build_from.__code__:
            return True
        is_reader = module.startswith(_READERS_OF_CODE) and not module.startswith(_LOADERS)
        if is_reader or code.co_name == "<module>":
            return False
        if top_of(module) in OURS:
            return is_through_package or module.startswith(_LOADERS)
        is_through_package = is_through_package or "-packages" in code.co_filename
    return True


def _is_no_data(path: str) -> bool:
    ours = (each for name in OURS for each in getattr(sys.modules.get(name), "__path__", ()))
    folders = (*_SYSTEM_FOLDERS, *(each + os.sep for each in ours))
    return is_installed(path) or path.startswith(folders) or any(e in path for e in _NO_DATA)


def _frames_from(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _is_bytecode(path: str) -> bool:
    return path.endswith(".pyc") and "__pycache__" in path


def _signature(path: str) -> Signature:
    """Return a regular file's signature, and an empty one for anything else."""
    with suppress(OSError):
        if stat.S_ISREG((status := os.stat(path)).st_mode):
            return signature_of(status)
    return []
