"""`best.json` says which agent `--pick-best` chose, how, and what it scores on fresh seeds.

It also says which records the choice rests on, and counts only while the folder holds those.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

import msgspec

from lanewise.store.own_files import BEST as BEST
from lanewise.store.reading import RUN, read_run
from lanewise.store.summary import Summary
from lanewise.store.sweep_file import note_pick
from lanewise.text import printable
from lanewise_lanes.errors import InputError, RunError
from lanewise_lanes.system.files import replacing

CONFIRMATION, _FORMAT = "confirmation", 1
SAME_EPISODES = (
    "Fresh seeds gave the very episodes that it was picked on, so its score holds only for those."
)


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
    confirmation: Summary
    runs: dict[str, str] = field(default_factory=dict)  # as `digest_of` gives, for each agent
    same_episodes: bool = False  # whether the fresh seeds gave those that the winner was picked on

    def as_json(self) -> str:
        content = {"format": _FORMAT, **asdict(self), "confirmation": self.confirmation.as_dict()}
        return json.dumps(content, indent=2, allow_nan=False)

    def episodes_of(self, name: str) -> dict[str, int]:
        """Return the episodes of each task on which an agent was last ranked."""
        return next((own.episodes for own in self.rounds[::-1] if name in own.ranking), {})

    def write(self, folder: Path) -> None:
        note_pick(folder, episodes_held(folder))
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
        if self.same_episodes:
            yield f"{SAME_EPISODES} Its score is:"
        else:
            yield "Its score above is partly luck. Report this one, which is on fresh seeds:"


def read_pick(folder: Path) -> Best | None:
    """Return the content of the folder's `best.json`, whether or not it is still of its runs."""
    try:
        content = json.loads((folder / BEST).read_bytes())
        content["confirmation"].setdefault("placement", None)
        for task in content["confirmation"]["tasks"].values():
            task.setdefault("repeats", "episode")
        best = msgspec.convert(content, Best)
    except (OSError, ValueError, RecursionError, LookupError, TypeError, AttributeError):
        return None  # it is derived, and the same command makes it again
    return best if content.get("format") == _FORMAT and best.best in best.ranking else None


def episodes_held(folder: Path) -> dict[str, int]:
    held = {}
    for path in sorted(folder.glob(f"*/{RUN}")):
        with suppress(InputError):  # it is no run of ours
            held[path.parent.name] = sum(t["episodes"] for t in read_run(path.parent)["tasks"])
    return held
