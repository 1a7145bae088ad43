"""`search.json`, which says what `--search` found. Lanewise writes it, and never needs it again."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from lanewise.store.own_files import SEARCH, refuse_others
from lanewise.store.schema import as_json
from lanewise.store.summary import Figures, Interval
from lanewise_lanes.errors import RunError
from lanewise_lanes.system.files import replacing

FORMAT = 1


class Finding(Figures, frozen=True, kw_only=True):
    """One task's mildest failing condition or, if none failed, the one that came nearest."""

    condition: dict[str, Any]
    mildest: dict[str, Any]  # from which harshness is measured
    searched: int
    failed_in_search: int
    fresh_episodes: int
    fresh_failures: int
    ci95: Interval | None  # of the rate of failure on fresh seeds
    confirmed: bool
    replay: str | None
    video: str | None  # within the folder


class Searched(Figures, frozen=True, kw_only=True):
    format: int
    found: dict[str, Finding]  # by task
    confirmation: str  # its run folder, within this one

    def write(self, folder: Path) -> None:
        refuse_others(folder, [SEARCH])
        try:
            with replacing(folder / SEARCH) as file:
                file.write((as_json(self.as_dict()) + "\n").encode())
        except OSError as error:
            raise RunError(f"cannot write {folder / SEARCH}: {error.strerror}") from None
