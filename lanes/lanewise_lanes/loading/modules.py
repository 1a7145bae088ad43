"""Import the user's own modules as they were on disk when the evaluation started.

Python keeps one module for each name, for ever. A warm process would then play old code after an
edit, and give `b/policy.py` the `model.py` that lies beside `a/policy.py`. So we keep the user's
modules by file, drop those that have changed, and point each name at the one that is meant. A
module has changed if its source has, or a file that it read, or a value that the script gave it.
"""

from __future__ import annotations

import builtins
import hashlib
import importlib
import io
import os
import pickle
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import field
from functools import reduce
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any, NoReturn

from lanewise_lanes.errors import InputError
from lanewise_lanes.loading import journal, sources
from lanewise_lanes.loading.sources import added_paths, base_path, is_own, location, top_of
from lanewise_lanes.system import garbage
from lanewise_lanes.system.faults import USER_ERRORS, as_input_error
from lanewise_lanes.system.threads import running_users_code, runs_users_code
from lanewise_lanes.value_classes import state_class

Sources = Mapping[str, bytes]  # by path
Values = Mapping[str, Mapping[str, bytes]]  # pickled, by a module's path and a dotted name in it

_THE_SCRIPT = ("__main__", "__mp_main__")  # importing multiprocessing adds the second name


@state_class
class _Loaded:
    """One of the user's modules, with the source that it was loaded from."""

    name: str
    source: bytes
    module: ModuleType | None = None  # None for a compiled one, which Python loads itself
    imported: set[str] = field(default_factory=set)  # the files that it was seen to import
    values: Mapping[str, bytes] = field(default_factory=dict)
    environ: dict[str, str] | None = None  # if its source looks at os.environ

    def is_outdated(self, path: str) -> bool:
        return self.source != source_of(path) or (
            self.module is not None
            and (
                self.values != _values_of(path)
                or (self.environ is not None and self.environ != sources.environ())
                or journal.is_outdated(path)
            )
        )

    def needs(self, path: str) -> set[str]:
        """Return the top-level names that the module may have imported."""
        written = sources.imports_in(self.source, sources.package_of(self.name, path))
        seen = [_loaded[each].name for each in self.imported if each in _loaded]
        return set(map(top_of, [*written, *seen]))


_lock = threading.RLock()
_loaded: dict[str, _Loaded] = {}  # by path
_evaluations: list[Sources] = []  # those under way, the latest last
_values: list[Values] = []  # likewise
_unset: list[tuple[ModuleType, str, bytes]] = []  # values that wait for an import to finish
_unclaimed: set[str] = set()  # files that no module of the user's imported: a pickle did, say
_programs: dict[str, ModuleType] = {}  # the embedding program's modules, while ours stand in
_settled: dict[str, ModuleType] = {}  # the thousands that are known not to be the user's
_inserted: defaultdict[str, list[str]] = defaultdict(list)  # into sys.path, by each folder's code
_folders: list[str | None] = []  # of the named files, the current one last; None for no file


def source_of(path: str) -> bytes:
    """Return the file as the latest evaluation pinned it, else as it is now; b"" if unreadable."""
    for pinned in reversed(_evaluations):
        if path in pinned:
            return pinned[path]
    with suppress(OSError):
        return Path(path).read_bytes()
    return b""


def _values_of(path: str) -> Mapping[str, bytes]:
    return next((each[path] for each in reversed(_values) if path in each), {})


@contextmanager
def with_values(values: Values) -> Iterator[None]:
    """Give modules the values that they have in the script. Enter this before `evaluation`."""
    _values.append(values)
    try:
        yield
    finally:
        _values.remove(values)


@contextmanager
def evaluation(pinned: Sources) -> Iterator[None]:
    """Import the files in `pinned` as given there, whatever is on disk, during the block."""
    with _lock:
        if _FINDER not in sys.meta_path:
            sys.meta_path.insert(0, _FINDER)
        importlib.invalidate_caches()
        if not _evaluations:
            _folders.clear()
            _remove(
                top_of(_loaded[path].name) for path in _unclaimed - {*pinned} if path in _loaded
            )
            _unclaimed.clear()
        _evaluations.append(pinned)
    try:
        with _lock:
            _drop_changed()
            for path in _reached_from(pinned):
                journal.note_again(path)
        yield
    finally:
        with _lock:
            del _evaluations[[each is pinned for each in _evaluations].index(True)]
            if not _evaluations:
                _remove(map(top_of, _programs))
                sys.modules.update(_programs)
                _programs.clear()


@contextmanager
def importing(folder: str | None = None, names: Iterable[str] = ()) -> Iterator[None]:
    """Resolve imports as for a file in `folder`. `names` are what the block will import."""
    with running_users_code():
        with _lock:
            _set_programs_aside(list(names), folder)
            _switch_to(folder)
            before = set(sys.path)
        try:
            yield
        finally:
            inserted = [entry for entry in sys.path if entry not in before]
            _inserted[folder or os.getcwd()] += inserted
            added_paths.extend(inserted)


def run_file(path: str) -> ModuleType:
    """Return a named file's module. It runs once, and again after it or an import has changed."""
    folder, name = os.path.dirname(path), Path(path).stem.replace(".", "_")
    if location(sources.find_spec(name, base_path(), folder)) != path:
        name += "-" + hashlib.sha256(os.fsencode(path)).hexdigest()[:8]  # the name is taken
    with importing(folder, sources.imports_in(source_of(path))):
        if (module := sys.modules.get(name)) is not None and _is_ours(module):
            return module
        _set_aside([name])
        spec = spec_from_file_location(name, path, loader=_Loader(name, path))
        assert spec is not None
        assert spec.loader is not None
        sys.modules[name] = module = module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            sys.modules.pop(name, None)
            raise
        return module


class LateImports:
    """Finds the user's modules that `pinned` imports in ways that its source does not show."""

    def __init__(self, pinned: Sources) -> None:
        self._pinned = pinned
        self._reported: set[str] = set()
        self._modules_seen = 0

    def news(self) -> dict[str, str]:
        """Return the SHA-256 of each such module that has not been returned before, by path."""
        if self._modules_seen == len(sys.modules):
            return {}
        self._modules_seen = len(sys.modules)
        found = _reached_from(self._pinned)
        new = sorted(found.keys() - self._pinned.keys() - self._reported)
        self._reported.update(new)
        return {path: hashlib.sha256(found[path]).hexdigest() for path in new}


def _reached_from(pinned: Sources) -> dict[str, bytes]:
    """Return the source of each loaded module that is pinned, or that those have imported."""
    found, waiting = {}, [*pinned, *_unclaimed]
    while waiting:
        if (path := waiting.pop()) not in found and (loaded := _loaded.get(path)):
            found[path] = loaded.source
            waiting += list(loaded.imported)
    return found


class _Loader(SourceFileLoader):
    """Loads a module from its pinned source, or brings it back if it has already run."""

    def __init__(self, name: str, path: str) -> None:
        super().__init__(name, path)
        self._source = source_of(path)

    def get_data(self, path: str) -> bytes:
        return self._source if path == self.path else super().get_data(path)

    def path_stats(self, path: str) -> dict[str, Any]:
        # Bytecode that is checked by time misses an edit of the same size in the same second.
        stamp = int.from_bytes(hashlib.sha256(self._source).digest()[:4], "little")
        return {"mtime": stamp, "size": len(self._source)}

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        loaded = _loaded.get(self.path)
        return loaded.module if loaded and loaded.name == self.name else None

    def exec_module(self, module: ModuleType) -> None:
        if self.path in _loaded and _loaded[self.path].module is module:
            return
        loaded = _Loaded(self.name, self._source, module, values=_values_of(self.path))
        _loaded[self.path] = loaded
        if _folders and (folder := _folders[-1]) and self._imports_siblings_late(folder):
            module.__dict__["__builtins__"] = {**vars(builtins), "__import__": _importer(folder)}
        try:
            super().exec_module(module)
            _set_values([(module, *each) for each in loaded.values.items()])
        except BaseException:
            _loaded.pop(self.path, None)
            raise
        journal.after_import(self.path, self._source)
        if b"environ" in self._source or b"getenv" in self._source:
            loaded.environ = sources.environ()

    def _imports_siblings_late(self, folder: str) -> bool:
        late = sources.imports_in(self._source, only_late=True)
        return self.path.startswith(folder + os.sep) and any(
            os.path.exists(os.path.join(folder, top_of(name) + suffix))
            for name in late
            for suffix in ("", ".py")
        )


class _Finder:
    """Sends the user's own modules through `_Loader`, and notes which module imported each."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if not runs_users_code() or target is not None:
            return None
        if path is None:
            spec = sources.find_spec(name, sys.path, _folders[-1] if _folders else None)
        elif is_own(next(iter(path), None), name):
            spec = sources.find_spec(name, path)
        else:
            return None
        if spec is None or not (spec.has_location and spec.origin and is_own(spec.origin, name)):
            return spec
        importer = _innermost_loaded(sys._getframe())
        (importer.imported if importer else _unclaimed).add(spec.origin)
        if type(spec.loader) is SourceFileLoader:
            spec.loader = _Loader(name, spec.origin)
        else:
            _loaded.setdefault(spec.origin, _Loaded(name, source_of(spec.origin)))
        return spec


_FINDER = _Finder()


def _set_values(new: list[tuple[ModuleType, str, bytes]]) -> None:
    """Set the script's values. One whose class is still being imported is set after that."""
    waiting, _unset[:] = [*_unset, *new], []
    for module, name, pickled in waiting:
        try:
            *within, last = name.split(".")
            owner, value = reduce(getattr, within, module), pickle.loads(pickled)
            # An equal value is left in place, since others may refer to that very object.
            if not _is_equal(getattr(owner, last, _Loaded), value):
                setattr(owner, last, value)
        except USER_ERRORS:
            if not _innermost_loaded(sys._getframe()):
                with as_input_error(f"copying the script's {module.__name__}.{name} into a lane"):
                    raise
            _unset.append((module, name, pickled))


def refuse_value(name: str) -> NoReturn:
    raise InputError(
        f"this program has changed {name} to something that cannot be copied into a lane; set it "
        "in a function that builds the environment or the agent"
    )


def _is_equal(one: Any, other: Any) -> bool:
    pickles = io.BytesIO(), io.BytesIO()
    with suppress(Exception):  # whatever the user's __reduce__ raises
        for value, file in zip((one, other), pickles):
            pickler = pickle.Pickler(file)
            pickler.fast = True  # or the bytes would depend on which parts are shared
            pickler.dump(value)
        return pickles[0].getvalue() == pickles[1].getvalue()
    return False


def _importer(folder: str) -> Any:
    """Return an `__import__` for `folder`: an agent and its opponent may each have a `model`."""

    def import_from_folder(*arguments: Any, **keywords: Any) -> Any:
        with _lock:
            if _folders[-1:] != [folder]:
                _switch_to(folder)
        return builtins.__import__(*arguments, **keywords)

    return import_from_folder


def _innermost_loaded(frame: FrameType | None) -> _Loaded | None:
    while frame is not None and frame.f_code.co_filename not in _loaded:
        frame = frame.f_back
    return _loaded[frame.f_code.co_filename] if frame else None


def _switch_to(folder: str | None) -> None:
    """Set the import path, and take out of `sys.modules` each name that now means another file."""
    _folders[:] = [*(each for each in _folders if each != folder), folder]
    here, base = os.getcwd(), base_path()
    folders = [each for each in reversed(_folders) if each]
    path = [*_inserted[folder or here], *base, here, *folders]
    wrong = set()
    for top in {top_of(each.name) for each in list(_loaded.values()) if "-" not in each.name}:
        spec = getattr(sys.modules.get(top), "__spec__", None)
        if (
            spec
            and _holds_ours(top)
            and location(sources.find_spec(top, path, folder)) != location(spec)
        ):
            wrong.add(top)
    _remove(wrong)
    # A shared library that imported such a name holds the wrong module, and has to run again.
    inside = tuple(each + os.sep for each in folders)
    shared = {
        p: each
        for p, each in _loaded.items()
        if each.name in sys.modules and not p.startswith(inside)
    }
    _forget(_dependents(wrong, shared) - wrong)
    path += [entry for each in (*folders, here) for entry in _inserted[each]]
    added_paths[:] = [entry for entry in dict.fromkeys(path) if entry not in base]
    sys.path[:] = dict.fromkeys(path)


def _drop_changed() -> None:
    changed = {path: each for path, each in list(_loaded.items()) if each.is_outdated(path)}
    for path, loaded in changed.items():
        if loaded.module is None and not path.endswith(".py") and os.path.exists(path):
            raise InputError(f"{path} has changed, and Python cannot reload it; restart Python")
    _forget(_dependents({top_of(each.name) for each in changed.values()}, _loaded))


def _dependents(tops: set[str], among: Mapping[str, _Loaded]) -> set[str]:
    """Return `tops`, and the top-level names of all that import one of them, even indirectly."""
    needs = (
        [(top_of(each.name), each.needs(path)) for path, each in list(among.items())]
        if tops
        else []
    )
    while more := {top for top, needed in needs if needed & tops} - tops:
        tops = tops | more
    return tops


def _set_programs_aside(names: Sequence[str], folder: str | None) -> None:
    """Hide the embedding program's modules that are not the files meant, or may be outdated."""
    if not (programs := programs_among(sys.modules)):
        return
    meant = sources.follow_imports(names, folder, source_of).modules
    held = {
        path: _Loaded(name, source_of(path)) for name, path in meant.items() if name in programs
    }
    doubtful = {
        top_of(each.name)
        for path, each in held.items()
        if not _is_same_file(sys.modules[each.name].__file__, path) or changed_since_start(path)
    }
    _set_aside(_dependents(doubtful, held))
    for path, each in held.items():
        if each.name in sys.modules:
            _loaded.setdefault(path, each)  # so that an edit drops those of ours that imported it


def _is_same_file(one: str | None, other: str) -> bool:
    return os.path.realpath(one or "") == os.path.realpath(other)


def changed_since_start(path: str) -> bool:
    try:
        import psutil
    except ModuleNotFoundError:  # a lane in another Python, where no program imported anything
        return False
    # The kernel gives both times of a process to a second at best, but their gap exactly.
    started = psutil.Process().create_time()
    if hasattr(time, "CLOCK_BOOTTIME"):
        started += time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) - psutil.boot_time()
    return os.stat(path).st_ctime > started


def _is_ours(module: object) -> bool:
    return isinstance(getattr(module, "__dict__", {}).get("__loader__"), _Loader)


def programs_among(modules: Mapping[str, ModuleType]) -> dict[str, ModuleType]:
    """Return those of the user's modules that the embedding program imported, by name."""
    found = {}
    for name, module in [
        each for each in list(modules.items()) if _settled.get(each[0]) is not each[1]
    ]:
        if not isinstance(file := getattr(module, "__dict__", {}).get("__file__"), str):
            continue
        if file.startswith(sources.INSTALLED) or top_of(name) in sources.OURS:
            _settled[name] = module
        elif file.endswith(".py") and name not in _THE_SCRIPT and is_own(file, name):
            found[name] = module
    return {name: module for name, module in found.items() if not _is_ours(module)}


def _modules_under(tops: Iterable[str]) -> dict[str, ModuleType]:
    wanted = set(tops)
    return {n: m for n, m in list(sys.modules.items()) if top_of(n) in wanted} if wanted else {}


def _holds_ours(top: str) -> bool:
    return any(
        top_of(e.name) == top and _is_ours(sys.modules.get(e.name)) for e in list(_loaded.values())
    )


def _set_aside(tops: Iterable[str]) -> None:
    under = _modules_under(tops)
    shared = set(map(top_of, programs_among(under)))
    for name, module in under.items():
        if top_of(name) in shared and not _is_ours(module):
            _programs.setdefault(name, module)
        del sys.modules[name]


def _remove(tops: Iterable[str]) -> None:
    """Take our modules out of `sys.modules`. An import brings them back without running them."""
    for name, module in _modules_under(tops).items():
        is_bare_package = not getattr(module, "__file__", None)
        if _is_ours(module) or (is_bare_package and not _has_programs(top_of(name))):
            del sys.modules[name]


def _has_programs(top: str) -> bool:
    return bool(programs_among(_modules_under([top])))


def _forget(tops: set[str]) -> None:
    _set_aside(tops)
    for path in [path for path, each in _loaded.items() if top_of(each.name) in tops]:
        del _loaded[path]
        journal.forget(path)
        garbage.after_dropping_modules()
