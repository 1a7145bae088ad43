"""`best.json` says which agent `--pick-best` chose, how, and what it scores on fresh seeds.

It also says which records the choice rests on, and counts only while the folder holds those.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from lanewise.reports.wording import printable
from lanewise.statistics.totals import TaskTotals
from lanewise.store.own_files import BEST as BEST
from lanewise.store.reading import RUN, Side, read_run
from lanewise.store.sweep_file import note_pick, read_sweep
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
    confirmation: dict[str, Any]
    runs: dict[str, str] = field(default_factory=dict)  # as `digest_of` gives, for each agent
    same_episodes: bool = False  # whether the fresh seeds gave those that the winner was picked on

    def as_json(self) -> str:
        return json.dumps({"format": _FORMAT, **asdict(self)}, indent=2, allow_nan=False)

    def episodes_of(self, name: str) -> dict[str, int]:
        """Return the episodes of each task on which an agent was last ranked."""
        return next((own.episodes for own in self.rounds[::-1] if name in own.ranking), {})

    def write(self, folder: Path) -> None:
        note_pick(folder, _episodes_held(folder))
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


def digest_of(run: Mapping[str, TaskTotals], episodes: Mapping[str, int] | None = None) -> str:
    """Return a digest of all of a run's outcomes, or of each task's first `episodes`."""
    parts = (own.outcomes((episodes or {}).get(task, own.wanted)) for task, own in run.items())
    return hashlib.sha256(b"".join(parts)).hexdigest()


def read_best(folder: Path, side_of: Callable[[Path], Side]) -> Best | None:
    """Return the folder's pick, or None if it has none, or if its runs have changed since."""
    try:
        content = json.loads((folder / BEST).read_bytes())
        best = msgspec.convert(content, Best)
    except (OSError, ValueError, RecursionError):
        return None  # it is derived, and the same command makes it again
    if content.get("format") != _FORMAT or best.best not in best.ranking:
        return None
    ranked_on = {name: best.episodes_of(name) for name in best.ranking}
    then = read_sweep(folder).picked_from or {k: sum(v.values()) for k, v in ranked_on.items()}
    now = _episodes_held(folder)
    if any(then.get(name) != now.get(name) for name in {*then, *now} - {*best.left_out}):
        return None
    if not (now.keys() >= ranked_on.keys() and (folder / best.best / CONFIRMATION / RUN).is_file()):
        return None
    for name in best.runs.keys() & ranked_on.keys():
        if digest_of(side_of(folder / name).totals_by_task, ranked_on[name]) != best.runs[name]:
            return None
    winner, fresh = (side_of(folder / best.best / each) for each in ("", CONFIRMATION))
    is_same = _files_of(winner) == _files_of(fresh) and _scores_in(fresh.summary) == _scores_in(
        best.confirmation
    )
    return best if is_same else None


def with_confirmations(
    folders: Sequence[Path], side_of: Callable[[Path], Side], notes: list[str]
) -> dict[Path, Path | None]:
    """Find the picks whose winners are among these runs, and return what stands for each run.

    For a winner that is its confirmation, and for the agents that it beat, None.
    """
    found: dict[Path, Path | None] = {}
    for sweep in dict.fromkeys(folder.parent for folder in folders):
        best = read_best(sweep, side_of)
        if best is None or (winner := sweep / best.best) not in folders:
            continue
        found |= {sweep / name: None for name in best.ranking}
        found[winner] = winner / CONFIRMATION
        notes.append(
            f"{winner} was picked as the best of {len(best.ranking):,}, so its score here is the "
            "one on fresh seeds."
        )
        if best.same_episodes:
            notes.append(SAME_EPISODES)
    return found


def _episodes_held(folder: Path) -> dict[str, int]:
    held = {}
    for path in sorted(folder.glob(f"*/{RUN}")):
        with suppress(InputError):  # it is no run of ours
            held[path.parent.name] = sum(t["episodes"] for t in read_run(path.parent)["tasks"])
    return held


def _files_of(side: Side) -> list[Any]:
    return [totals.entry["sha256"] for totals in side.totals_by_task.values()]


def _scores_in(summary: dict[str, Any]) -> Any:
    with suppress(KeyError, TypeError, AttributeError):
        return {k: (v["scored"], v["total_reward"]["mean"]) for k, v in summary["tasks"].items()}
