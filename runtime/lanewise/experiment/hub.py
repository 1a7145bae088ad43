"""Fetch `hf://owner/repo[@revision][/file]` from the Hugging Face Hub into its cache."""

from __future__ import annotations

import glob
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from lanewise_lanes.errors import InputError, suggest
from lanewise_lanes.loading.inputs import listing

log = logging.getLogger("lanewise")

SCHEME = "hf://"
_NAME = re.compile(r"hf://([\w.-]+/[\w.-]+)(?:@(refs/pr/\d+|[^/@]+))?(?:/(.*?))?/*")
_MOST_BYTES_BESIDE = 16 << 20  # of a file that is fetched only because it lies beside another
_VIDEOS = (".mp4", ".gif", ".webm")


class HubPath:
    """A file or folder in a repository. The Hub is asked only when something is needed."""

    def __init__(self, name: str) -> None:
        match = _NAME.fullmatch(name)
        if match is None or {".", ".."} & set((match[3] or "").split("/")):
            raise InputError(f"{name} must have the form hf://owner/repo[@revision][/file]")
        self._name = name
        self._repository, self._revision, self.path = match[1], match[2], match[3] or ""
        self._is_offline = False

    @property
    def is_file(self) -> bool:
        return self.path in self._sizes

    def files(self) -> list[str]:
        """Return the names of the files below this folder. Raise `InputError` if it has none."""
        if not (found := self._below(self.path)):
            hint = suggest(self.path, self._sizes) or " Check the name."
            what = self.path or "files"
            raise InputError(f"{self._name}: the repository has no {what}.{hint}")
        return found

    def fetch(self, path: str) -> tuple[str, str]:
        """Download a folder, or a file with what may go with it. Return the commit and the path."""
        is_file = path in self._sizes
        folder, stem = os.path.split(os.path.splitext(path)[0]) if is_file else (path, "")
        beside = [
            whole
            for name in self._below(folder)
            if (whole := os.path.join(folder, name)) != path and not name.endswith(_VIDEOS)
            if name.startswith(f"{stem}." if is_file else "")
            or (self._sizes[whole] <= _MOST_BYTES_BESIDE and name.count("/") < 2)
        ]
        # The checkpoint comes last, so that a cache which has it also has its recipe.
        revision = self._revision
        for names in filter(None, (beside, [path] * is_file)):
            root = self._snapshot(revision, names)
            revision = os.path.basename(root)
        return os.path.basename(root), os.path.join(root, path).rstrip("/")

    def pinned(self, commit: str, path: str) -> str:
        """Return a name for the path that will always mean the same content."""
        return f"{SCHEME}{self._repository}@{commit}/{path}".rstrip("/")

    def _below(self, folder: str) -> list[str]:
        prefix = folder and f"{folder}/"
        return [name.removeprefix(prefix) for name in self._sizes if name.startswith(prefix)]

    @cached_property
    def _sizes(self) -> dict[str, int]:
        """The size of each file in the repository or, if the Hub is out of reach, in the cache."""
        with self._library() as hub:
            try:
                tree = hub.list_repo_tree(self._repository, revision=self._revision, recursive=True)
                return {each.path: each.size for each in tree if hasattr(each, "size")}
            except (hub.errors.RepositoryNotFoundError, hub.errors.RevisionNotFoundError):
                raise
            except Exception as error:  # each release has another HTTP library's errors
                self._is_offline = True
                try:
                    root = self._snapshot(self._revision, [])
                except InputError:
                    raise error from None
        log.warning("the Hub cannot be reached, so %s is taken from its cache", self._name)
        return {name: signature[0] for name, signature in listing(root)}

    def _snapshot(self, revision: str | None, names: list[str]) -> str:
        with self._library() as hub:
            return str(
                hub.snapshot_download(
                    self._repository,
                    revision=revision,
                    allow_patterns=list(map(glob.escape, names)),
                    local_files_only=self._is_offline,
                )
            )

    @contextmanager
    def _library(self) -> Iterator[Any]:
        """Yield `huggingface_hub`, and turn whatever goes wrong into an `InputError`."""
        try:
            import huggingface_hub.errors
        except ImportError:
            raise InputError(f"{self._name} needs a package: pip install huggingface-hub") from None
        try:
            yield huggingface_hub
        except huggingface_hub.errors.RevisionNotFoundError:
            raise InputError(
                f"{self._repository} has no revision {self._revision}; give a branch, tag or commit"
            ) from None
        except huggingface_hub.errors.RepositoryNotFoundError:
            raise InputError(
                f"the Hub has no repository {self._repository} that you may read; check the name, "
                "or set HF_TOKEN if it is private or gated"
            ) from None
        except Exception as error:
            reason = " ".join(str(error).split())
            raise InputError(
                f"cannot fetch {self._name}: {reason:.300}; check the connection to the Hub"
            ) from None
