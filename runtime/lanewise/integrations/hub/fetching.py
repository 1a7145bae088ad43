"""Fetch `hf://owner/repo[@revision][/file]` from the Hugging Face Hub into its cache."""

from __future__ import annotations

import glob
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from lanewise_lanes.errors import InputError, suggest
from lanewise_lanes.loading import entry_points as plugins

log = logging.getLogger("lanewise")

SCHEME = "hf://"
_NAME = re.compile(r"hf://([\w.-]+/[\w.-]+)(?:@(refs/pr/\d+|[^/@]+))?(?:/(.*?))?/*")
_MOST_BYTES_BESIDE = 16 << 20  # of a file that is fetched only because it lies beside another
_NOT_FOR_PLAYING = re.compile(  # videos, and an optimiser's state
    r".*\.(mp4|gif|webm)|.*optimi[sz]er[^/]*\.(pt|pth|bin|ckpt|pkl|safetensors)", re.IGNORECASE
)


@dataclass(frozen=True)
class _Tree:
    """A revision's files, and the part of the name that follows the revision."""

    revision: str | None
    path: str
    sizes: dict[str, int]


class HubPath:
    """A file or folder in a repository. The Hub is asked only when something is needed."""

    def __init__(self, name: str) -> None:
        match = _NAME.fullmatch(name)
        if match is None or {".", ".."} & set(unquote(name).split("/")):
            raise InputError(f"{name} must have the form hf://owner/repo[@revision][/file]")
        self._name, self._repository = name, match[1]
        revision, parts = match[2] and unquote(match[2]), match[3].split("/") if match[3] else []
        # A branch's name may have slashes, so only the Hub knows where the path begins.
        self._readings = [
            (revision and "/".join([revision, *parts[:count]]), "/".join(parts[count:]))
            for count in range(len(parts) + 1 if revision else 1)
        ]
        self._outage: str | None = None  # why the Hub cannot be reached

    @property
    def path(self) -> str:
        return self._tree.path

    @property
    def is_file(self) -> bool:
        return self.path in self._tree.sizes

    def files(self) -> list[str]:
        """Return the names of the files below this folder. Raise `InputError` if it has none."""
        if not (found := self._below(self.path)):
            hint = suggest(self.path, self._tree.sizes) or " Check the name."
            what = self.path or "files"
            raise InputError(f"{self._name}: the repository has no {what}.{hint}")
        return found

    def fetch(self, path: str) -> tuple[str, str]:
        """Download a folder, or a file with what may go with it. Return the commit and the path.

        Raises `InputError` unless all of that is then on this machine.
        """
        sizes = self._tree.sizes
        is_file = path in sizes
        folder, stem = os.path.split(os.path.splitext(path)[0]) if is_file else (path, "")
        below = self._below(folder)
        beside = [
            os.path.join(folder, name)
            for name in below
            if not _NOT_FOR_PLAYING.fullmatch(name)
            if name.startswith(f"{stem}." if is_file else "")
            or (sizes[os.path.join(folder, name)] <= _MOST_BYTES_BESIDE and name.count("/") < 2)
        ]
        root = self._download(self._tree.revision, [path, *beside] if is_file else beside)
        commit, local = os.path.basename(root), os.path.join(root, path).rstrip("/")
        needed: set[str] = set()
        for plugin in plugins.loaders_of(local) if is_file else ():  # any of them may claim it
            if files_beside := getattr(plugin.load(), "files_beside", None):
                needed.update(os.path.join(folder, name) for name in files_beside(local, below))
        if larger := sorted(needed.difference(beside)):
            self._download(commit, larger)
        if self._outage:
            log.warning("the Hub cannot be reached, so %s is taken from its cache", self._name)
        return commit, local

    def pinned(self, commit: str, path: str) -> str:
        """Return a name for the path that will always mean the same content."""
        return f"{SCHEME}{self._repository}@{commit}/{path}".rstrip("/")

    def _below(self, folder: str) -> list[str]:
        prefix = folder and f"{folder}/"
        return [name.removeprefix(prefix) for name in self._tree.sizes if name.startswith(prefix)]

    @cached_property
    def _tree(self) -> _Tree:
        """The repository's files, as the Hub lists them or, out of reach, as it last did."""
        with self._library() as hub:
            try:
                return self._list(
                    hub.list_repo_tree, hub.errors.RevisionNotFoundError, recursive=True
                )
            except (hub.errors.RepositoryNotFoundError, hub.errors.RevisionNotFoundError):
                raise
            except Exception as error:  # each release has another HTTP library's errors
                self._outage = _in_a_line(error)
            with suppress(unlisted := hub.errors.CachedRepoTreeNotFoundError):
                return self._list(hub.get_cached_repo_tree, unlisted)
        # Another program may have cached one file, without the recipe or statistics that it needs.
        raise self._not_cached("does not say which files go with it")

    def _list(self, list_files: Any, unknown: type[Exception], **keywords: Any) -> _Tree:
        """Return the first reading of the name whose revision exists."""

        def tree(revision: str | None, path: str) -> _Tree:
            files = list_files(self._repository, revision=revision, **keywords)
            return _Tree(revision, path, {f.path: f.size for f in files if hasattr(f, "size")})

        for reading in self._readings[:-1]:
            with suppress(unknown):
                return tree(*reading)
        return tree(*self._readings[-1])

    def _download(self, revision: str | None, names: list[str]) -> str:
        """Return the folder of the revision, in which all these files are."""
        with self._library() as hub:
            try:
                root = hub.snapshot_download(
                    self._repository,
                    revision=revision,
                    allow_patterns=list(map(glob.escape, names)),
                    local_files_only=bool(self._outage),
                )
            except hub.errors.LocalEntryNotFoundError:
                if not self._outage:
                    raise
                root = None
        # If the Hub fails on the way, the library answers with whatever its cache holds.
        if root is None or not all(os.path.isfile(os.path.join(root, name)) for name in names):
            raise self._not_cached("lacks some of the files that go with it")
        return str(root)

    def _not_cached(self, lack: str) -> InputError:
        reason = f" ({self._outage})" if self._outage else ""
        return InputError(
            f"cannot fetch {self._name}: the Hub cannot be reached{reason}, and the cache {lack}. "
            "Run once with a connection to the Hub, or give the path of a whole local copy."
        )

    @contextmanager
    def _library(self) -> Iterator[Any]:
        """Yield `huggingface_hub`, and turn whatever goes wrong into an `InputError`."""
        try:
            import huggingface_hub.errors
            from huggingface_hub import get_cached_repo_tree  # noqa: F401
        except ImportError:
            raise InputError(
                f"{self._name} needs a package: pip install 'huggingface-hub>=1.33'"
            ) from None
        try:
            yield huggingface_hub
        except huggingface_hub.errors.RevisionNotFoundError:
            raise InputError(
                f"{self._repository} has no revision {self._readings[0][0]}; "
                "give a branch, tag or commit"
            ) from None
        except huggingface_hub.errors.GatedRepoError:
            raise InputError(
                f"{self._repository} is gated; ask for access on its page on the Hub, and set "
                "HF_TOKEN to a token of that account"
            ) from None
        except huggingface_hub.errors.RepositoryNotFoundError:
            raise InputError(
                f"the Hub has no repository {self._repository} that you may read; check the name, "
                "or set HF_TOKEN if it is private"
            ) from None
        except Exception as error:
            raise InputError(
                f"cannot fetch {self._name}: {_in_a_line(error)}; check the connection to the Hub"
            ) from None


def _in_a_line(error: Exception) -> str:
    return " ".join(str(error).split())[:300]
