"""Tell the files that Lanewise wrote from any others, which it never changes or deletes.

A file is known by its content. So this holds for what any release wrote, for a folder that has been
copied, and for a file that another tool has put in the place of one of ours.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from lanewise.store.live import LIVE, LOCK, WATCHED, read_live
from lanewise.store.probe import HEAD, PROBE
from lanewise.store.reading import EPISODES, REPORT, RUN, SUMMARY
from lanewise_lanes.errors import InputError
from lanewise_lanes.system.episode_files import SUFFIXES, is_kept_file

SWEEP, BEST, TOURNAMENT = "sweep.json", "best.json", "tournament.json"
SEARCH = "search.json"

# Each file's first two fields, by which a damaged one is known, and another field that it has.
_JSON_FIELDS = {
    RUN: ("config_hash", "on_error"),
    SUMMARY: ("tasks", "partial"),
    SWEEP: ("agents", "failed"),
    SEARCH: ("found", "confirmation"),
    BEST: ("best", "episodes_of_full_sweep"),
    TOURNAMENT: ("game", "games_of_full_round"),
}
FIGURE_MARK = "A figure of lanewise report"  # the creator of an SVG or PDF file
_HEAD_BYTES, _FIGURE_BYTES = 1024, 1 << 24  # a PDF names its creator near its end
_REPORT_HEAD = re.compile(
    rb'<!doctype html>.*<link rel="icon" href="data:,">\s*<title>Lanewise: ', re.S
)
_OUTPUT_HEADS = {
    "--out": _REPORT_HEAD,
    "--picture": re.compile(rb"\x89PNG.{25,40}tEXtSoftware\x00Lanewise", re.S),
    "--figures": re.compile(
        rb"figure,series,x,y,|(?s:<\?xml|%%PDF)(?s:.*)%s" % FIGURE_MARK.encode()
    ),
    "--junit": re.compile(rb'<\?xml [^>]*>\s*<testsuites><testsuite [^>]*name="lanewise"'),
    "--trace": re.compile(rb'\[(\]\n$|\{"ph":"M","pid":1,"tid":1000,"name":"process_name")'),
}


def is_own(path: Path) -> bool:
    """Return whether Lanewise wrote this file of a run's or a sweep's folder."""
    with suppress(OSError):
        if path.is_file():
            return _TESTS.get(path.name, _is_own_json)(path)
    return False


def remove_own(path: Path) -> None:
    """Delete this file of a run's or a sweep's folder, if Lanewise wrote it."""
    if is_own(path):
        path.unlink(missing_ok=True)


def refuse_others(folder: Path, names: Iterable[str]) -> None:
    """Raise `InputError` if the folder has a file with one of these names that is not ours."""
    paths = [folder / name for name in names]
    _refuse([path for path in paths if os.path.lexists(path) and not is_own(path)], "--out")


def refuse_other_kinds(folder: Path, kind: str, names: Iterable[str]) -> None:
    """Raise `InputError` if readers would take the folder for another kind, by such a file."""
    for name in names:
        if os.path.lexists(folder / name):
            raise InputError(
                f"{folder} has a {name}, so it cannot hold a {kind}; give another --out"
            )


def claim_for_sweep(folder: Path, is_anew: bool) -> None:
    """Raise `InputError` unless a sweep may write here. To start anew, drop what was derived."""
    refuse_other_kinds(folder, "sweep", [RUN, TOURNAMENT])
    refuse_others(folder, [SWEEP, BEST])
    for name in (REPORT, BEST, SWEEP) if is_anew else ():
        remove_own(folder / name)


def episode_files(folder: Path, kind: str, subfolder: str, episodes: int) -> Iterator[Path]:
    """Yield whatever lies where a task of so many episodes keeps its videos or trajectories."""
    name = re.compile(rf"episode-(0|[1-9][0-9]*){re.escape(SUFFIXES[kind])}")
    for path in (folder / kind / subfolder).glob("episode-*"):
        if (found := name.fullmatch(path.name)) and int(found[1]) < episodes:
            yield path


def refuse_other_episode_files(folder: Path, kind: str, subfolder: str, episodes: int) -> None:
    """Raise `InputError` if another's file is in the way of a task's videos or trajectories."""
    places = dict.fromkeys([folder / kind, folder / kind / subfolder])
    others = [path for path in places if os.path.lexists(path) and not path.is_dir()]
    found = episode_files(folder, kind, subfolder, episodes)
    _refuse([*others, *(path for path in found if not is_kept_file(kind, path))], "--out")


def check_output(path: Path, flag: str, folder: str | None = None) -> None:
    """Raise `InputError` unless the file that `flag` names may be written.

    It may be new, empty, a device, or an earlier output of that flag. It may not be a file of a
    stored run, nor one that the run in `folder` is about to write.
    """
    target = Path(os.path.realpath(path))
    for each in target.parents[: 3 if target.suffix in SUFFIXES.values() else 1]:
        holds_run = (each / RUN).exists() and (each / EPISODES).exists()
        is_run = holds_run or (folder is not None and each == Path(os.path.realpath(folder)))
        if is_run and target.relative_to(each).parts[0] in (
            *_JSON_FIELDS,
            *_OTHER_FILES,
            *SUFFIXES,
        ):
            raise InputError(f"{flag} {path} would overwrite a file of the run; give another name")
    if target.is_file() and not os.path.abspath(path).startswith(("/dev/std", "/dev/fd/")):
        try:
            head = _head(target, _FIGURE_BYTES if flag == "--figures" else _HEAD_BYTES)
        except OSError as error:
            raise InputError(f"cannot use {path}: {error.strerror}; give another {flag}") from None
        _refuse([path] if head and not _OUTPUT_HEADS[flag].match(head) else [], flag)


def _refuse(others: list[Path], flag: str) -> None:
    if others:
        more = f" (nor {len(others) - 1:,} more there)" if others[1:] else ""
        raise InputError(
            f"Lanewise did not write {others[0]}{more}, and never replaces another's file. "
            f"Give another {flag}, or move it away."
        )


def _head(path: Path, size: int = _HEAD_BYTES) -> bytes:
    with path.open("rb") as file:
        return file.read(size)


def _is_own_json(path: Path) -> bool:
    second, other = _JSON_FIELDS[path.name]
    try:
        value: Any = json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        head = _head(path)
        if not head:  # a power cut can leave a file empty
            return (path.parent / LOCK).exists()
        return re.match(rb'\{\n  "format": \d+,\n  "%s"' % second.encode(), head) is not None
    return isinstance(value, dict) and {"format", second, other} <= value.keys()


def _holds_records(path: Path) -> bool:
    with path.open("rb") as file:
        line = file.readline(1 << 24)
    try:
        first = json.loads(line)
    except (ValueError, RecursionError):  # it is empty or damaged, so go by its neighbours
        return is_own(path.with_name(RUN)) or (not line and path.with_name(LOCK).exists())
    return isinstance(first, dict) and {"record_id", "env_index"} <= first.keys()


_OTHER_FILES = (EPISODES, PROBE, LOCK, LIVE, WATCHED)
_TESTS: Mapping[str, Callable[[Path], bool]] = {
    EPISODES: _holds_records,
    PROBE: lambda path: _head(path).startswith(HEAD, 1) or not _head(path),
    REPORT: lambda path: bool(_REPORT_HEAD.match(_head(path))),
    LIVE: lambda path: not _head(path) or read_live(path.parent) is not None,
    WATCHED: lambda path: not _head(path),
}
