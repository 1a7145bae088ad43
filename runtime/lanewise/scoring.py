"""Find run folders, and add up their records."""

from __future__ import annotations

import glob
import hashlib
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import structs

from lanewise.experiment.names import numbers_in_order
from lanewise.statistics.summary import Side, summarise
from lanewise.statistics.totals import TaskTotals
from lanewise.store.own_files import BEST, SEARCH, TOURNAMENT, is_own
from lanewise.store.reading import RUN, SUMMARY, read_records, read_run, secrets_of
from lanewise.store.record import Record
from lanewise.store.schema import RunFile
from lanewise.store.summary import HowItRan, Summary, read_how_it_ran
from lanewise.store.sweeps import (
    CONFIRMATION,
    SAME_EPISODES,
    Best,
    episodes_held,
    read_pick,
    read_sweep,
)
from lanewise_lanes.errors import InputError


def run_folders(given: str | os.PathLike[str]) -> list[Path]:
    """Return the folder if it is a run, or else the runs in it or that the pattern matches.

    A folder of `--pick-best` among those gives its runs too. Where there are none, the runs are
    those that lie one or two folders further down, as in `METHOD/ENV/seed1`.
    """
    path = Path(given)
    if is_own(path / TOURNAMENT) and not (path / RUN).exists():  # each run has its own opponent
        raise InputError(
            f"{path} holds a tournament, which `lanewise show` and `lanewise report` take by "
            "itself; here, give one of the run folders in its pairs/"
        )
    inside = sorted(path.glob("*")) if path.exists() else sorted(map(Path, glob.glob(str(path))))
    inside += [run for each in inside if (each / BEST).is_file() for run in sorted(each.glob("*"))]
    found = [each for each in inside if (each / RUN).is_file()]
    for below in (f"*/{RUN}", f"*/*/{RUN}"):
        found = found or [run.parent for each in inside for run in sorted(each.glob(below))]
    return [path] if (path / RUN).exists() or not found else found


def runs_in_order(given: str | os.PathLike[str]) -> list[Path]:
    """Return `run_folders` as people order them, with step 2000 before step 10000."""
    return sorted(run_folders(given), key=numbers_in_order)


def read_summary(folder: Path) -> Summary:
    """Return the folder's summary, worked out again from its records."""
    return read_side(folder, counts=False).summary


def read_side(
    folder: Path, on_record: Callable[[Record], None] | None = None, counts: bool = True
) -> Side:
    """Add up the folder's records, and keep none. `counts` is as `TaskTotals` takes it."""
    run = read_run(folder)
    totals_by_task = totals_for(run, counts)
    wanted = {name: totals.wanted for name, totals in totals_by_task.items()}
    for record, _ in read_records(folder, run):
        if record.episode < wanted[record.task]:
            totals_by_task[record.task].add(record)
            if on_record is not None:
                on_record(record)
    summary = summarise(totals_by_task, how_it_ran(folder, run))
    return Side(str(folder), summary, run, totals_by_task, folder)


def totals_for(run: RunFile, counts: bool = True) -> dict[str, TaskTotals]:
    """Return empty totals for each of the run's tasks."""
    if any(entry.search for entry in run.tasks):
        raise InputError(
            "this folder holds a --search, whose episodes were chosen to fail and have no score. "
            f"Its {SEARCH} has what was found, and {CONFIRMATION}/ the run on fresh seeds."
        )
    scores_errors = run.on_error == "score"
    return {entry.name: TaskTotals(entry, scores_errors, counts) for entry in run.tasks}


def how_it_ran(folder: Path, run: RunFile) -> HowItRan:
    """Return what the stored summary says, which is nothing after a kill, with all warnings."""
    stored = read_how_it_ran(folder / SUMMARY) or HowItRan()
    texts = [*run.warnings, *stored.warnings]
    return structs.replace(stored, warnings=list(map(secrets_of(run).hide, texts)))


def digest_of(run: Mapping[str, TaskTotals], episodes: Mapping[str, int] | None = None) -> str:
    """Return a digest of all of a run's outcomes, or of each task's first `episodes`."""
    parts = (own.outcomes((episodes or {}).get(task, own.wanted)) for task, own in run.items())
    return hashlib.sha256(b"".join(parts)).hexdigest()


def read_best(folder: Path, side_of: Callable[[Path], Side]) -> Best | None:
    """Return the folder's pick, or None if it has none, or if its runs have changed since."""
    if (best := read_pick(folder)) is None:
        return None
    ranked_on = {name: best.episodes_of(name) for name in best.ranking}
    # `sweep.json` may have been deleted, as is advised when it is damaged.
    then = read_sweep(folder).picked_from or {k: sum(v.values()) for k, v in ranked_on.items()}
    now = episodes_held(folder)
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


def confirmed(sides: list[Side], side_of: Callable[[Path], Side], notes: list[str]) -> list[Side]:
    """Return the runs, with each pick's confirmation in place of the agents that it ranked."""
    instead = with_confirmations([side.folder for side in sides if side.folder], side_of, notes)
    return [
        *(side for side in sides if side.folder not in instead),
        *(side_of(folder) for folder in instead.values() if folder),
    ]


def _files_of(side: Side) -> list[Any]:
    return [totals.entry.sha256 for totals in side.totals_by_task.values()]


def _scores_in(summary: Summary) -> dict[str, tuple[int, float | None]]:
    return {name: (task.scored, task.total_reward.mean) for name, task in summary.tasks.items()}
