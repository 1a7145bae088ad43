"""`best.json` says which agent `--pick-best` chose, how, and what it scores on fresh seeds."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from lanewise.results.wording import printable
from lanewise_lanes.errors import RunError
from lanewise_lanes.files import replacing

BEST, CONFIRMATION, _FORMAT = "best.json", "confirmation", 1


@dataclass(frozen=True)
class Round:
    episodes: dict[str, int]  # of each task, from the start of its plan
    ranking: list[str]


@dataclass(frozen=True)
class Best:
    """The content of the file. An agent is named as its folder is."""

    best: str
    agent: str  # as it was given
    episodes_played: int  # with the confirmation's
    episodes_of_full_sweep: int
    ranking: list[str]
    rounds: list[Round]
    left_out: list[str]  # agents that could not be played
    fresh_seeds: dict[str, str]  # of each task, as `--seeds` takes them
    confirmation: dict[str, Any]

    def as_json(self) -> str:
        return json.dumps({"format": _FORMAT, **asdict(self)}, indent=2, allow_nan=False)

    def write(self, folder: Path) -> None:
        try:
            with replacing(folder / BEST) as file:
                file.write(self.as_json().encode() + b"\n")
        except OSError as error:
            raise RunError(
                f"cannot write {folder / BEST}: {error.strerror}. The records are intact; make "
                "room, and run again with the same --out."
            ) from None

    def remarks(self) -> Iterator[str]:
        share = self.episodes_played / self.episodes_of_full_sweep
        if len(self.rounds) > 1:
            yield "Compare two scores only if they are of the same number of episodes."
        yield (
            f"With the confirmation, {self.episodes_played:,} episodes were played: {share:.0%} of "
            f"a full sweep's {self.episodes_of_full_sweep:,}."
        )
        if self.left_out:
            yield printable(f"Left out, as they could not be played: {', '.join(self.left_out)}.")
        yield printable(f"The best is {self.best} ({self.agent}).")
        yield "Its score above is partly luck. Report this one, which is on fresh seeds:"
