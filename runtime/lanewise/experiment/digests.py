"""Read the files and folders that arguments name: their digests, and a copy for the run to keep.

Digests are remembered in the user's cache folder, so that what has not changed is not read again.
The entries that were used longest ago make room for new ones.
"""

from __future__ import annotations

import json
import logging
import os
import shutil
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

from lanewise.experiment.names import sha256_of
from lanewise_lanes.loading.inputs import Input, Signature, inside, listing, signature_of
from lanewise_lanes.system.files import file_sha256, replacing

log = logging.getLogger("lanewise")

MOST_FILES = 100_000
_MOST_BYTES_READ = 32 << 30  # above this, sizes and times are hashed, not the content
_MOST_ENTRIES, _MOST_BYTES_CACHED, _LEAST_BYTES_CACHED = 1000, 64 << 20, 1 << 20
_ALWAYS_COPIED_BYTES = 16 << 20


class Unreadable(Exception):
    """A path's content cannot be hashed. The message says why, and reads on from its name."""


def read_input(
    role: str, name: str, folder: str, room: int = -1, ours: Iterable[str] | None = None
) -> Input:
    """Hash a file or folder, and copy it into the private `folder` if it fits in `room` bytes.

    `ours` are files that Lanewise itself will write. If it is None, the path is known to be an
    input, so no file that is written there is taken for a log.
    """
    path = os.path.abspath(os.path.expanduser(name))
    memo = _cache_folder(folder) / sha256_of([role, path])[:32]
    found = Input(name, path, None if ours is None else f"{memo}.written")
    for each in ours or ():
        found.note_use(each, is_writing=True)
    files = dict(islice(listing(path), MOST_FILES + 1))
    if len(files) > MOST_FILES:
        raise Unreadable(f"holds over {MOST_FILES:,} files")
    known, written = _recall(memo), found.written()
    found.logs = written
    for entry in (memo, f"{memo}.written"):
        with suppress(OSError):
            os.utime(entry)
    # A log keeps the digest that it had before a run first wrote to it.
    found.files = {within: known[within] for within in written & known.keys()}
    wanted = {within: each for within, each in files.items() if within not in written}
    unread = {within for within in wanted if known.get(within, [None])[0] != wanted[within]}
    size = sum(signature[0] for signature in wanted.values())
    is_worth_copying = size <= _ALWAYS_COPIED_BYTES or unread or "" in wanted
    if wanted and is_worth_copying and size <= room:
        found.copy = os.path.join(tempfile.mkdtemp(dir=folder), os.path.basename(path))
    if size <= _MOST_BYTES_READ and sum(wanted[within][0] for within in unread) > 1 << 30:
        log.info("reading %s to compute its checksum", name)
    trusted = dict(found.files)
    for within, signature in wanted.items():
        is_settled = _is_settled(signature)
        if size > _MOST_BYTES_READ:
            found.files[within] = signature, sha256_of(signature[:2])
        else:
            digest = None if within in unread else known[within][1]
            found.files[within] = _read(found, within, signature, digest)
        signature, digest = found.files[within]
        trusted[within] = signature if is_settled else [], digest
    if trusted != known and (found.notes or size >= _LEAST_BYTES_CACHED):
        with suppress(OSError), replacing(memo, durable=False) as file:
            file.write(json.dumps(trusted).encode())
    return found


def digest_of(found: Input) -> str | None:
    """Return a file's SHA-256, or one over a folder's files, or None if there is no file."""
    digests = {within: digest for within, (_, digest) in found.files.items()}
    if "" in digests or not digests:
        return digests.get("")
    return sha256_of(digests)


def _read(
    found: Input, within: str, signature: Signature, digest: str | None
) -> tuple[Signature, str]:
    """Copy and hash one file, again if it is written to meanwhile."""
    path = kept = inside(found.path, within)
    try:
        for _ in range(5):
            if found.copy:
                os.makedirs(os.path.dirname(kept := inside(found.copy, within)), exist_ok=True)
                shutil.copy2(path, kept)
            digest = digest or file_sha256(kept)
            if signature == (signature := signature_of(os.stat(path))):
                return signature, digest
            digest = None
    except OSError as error:
        raise Unreadable(f"cannot be read ({error.filename}: {error.strerror})") from None
    raise Unreadable("keeps changing")


def _is_settled(signature: Signature) -> bool:
    """Return whether the file is old enough that any new write would change its signature."""
    tick = 0.02 if signature[2] % 10**9 else 2.0
    return time.time() - signature[2] / 1e9 > tick


def trim_cache(otherwise: str) -> None:
    """Remove the entries that were used longest ago, until the cache is within its bounds."""
    if (folder := _cache_folder(otherwise)) == Path(otherwise):
        return
    with suppress(OSError):  # another run is trimming it
        entries = [(each.stat(), each.path) for each in os.scandir(folder)]
        size = 0
        entries.sort(key=lambda each: -each[0].st_mtime_ns)
        for count, (status, path) in enumerate(entries, 1):
            size += status.st_size
            if count > _MOST_ENTRIES or (size > _MOST_BYTES_CACHED and count > 1):
                os.unlink(path)


def _recall(memo: Path) -> dict[str, tuple[Signature, str]]:
    with suppress(OSError, ValueError, AttributeError, TypeError):
        return {
            name: (old, digest) for name, (old, digest) in json.loads(memo.read_bytes()).items()
        }
    return {}


def _cache_folder(otherwise: str) -> Path:
    root = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    with suppress(OSError):
        (folder := Path(root, "lanewise", "inputs").absolute()).mkdir(
            0o700, parents=True, exist_ok=True
        )
        if os.access(folder, os.W_OK):
            return folder
    return Path(otherwise)
