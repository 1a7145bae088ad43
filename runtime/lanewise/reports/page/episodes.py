"""Pack every episode for the page's script, and find or embed their videos."""

from __future__ import annotations

import base64
import gzip
import os
import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from lanewise.experiment.names import task_subfolder
from lanewise.reports.page.comparisons import Contest
from lanewise.reports.page.curves import colour_of
from lanewise.reports.page.runs import OUTCOMES, RunReader, Subject
from lanewise.settings.gates import METRIC
from lanewise.statistics.metrics import REWARD
from lanewise.store.schema import Entry
from lanewise_lanes.system.episode_files import VIDEOS, kept_path

_DONE, _FAILURE, _ERROR = map(OUTCOMES.index, ("done", "failure", "error"))
_FIRST_EMBEDDED = [OUTCOMES.index(each) for each in ("error", "loss", "failure")]
_EXACT_ENOUGH = 10_000  # below it, 32 bits hold the two decimals that are shown


@dataclass(frozen=True)
class EpisodeGroup:
    """One task of one run, with its episodes in plan order, and its videos by episode."""

    run: RunReader
    task: str
    subfolder: str
    columns: dict[str, Any]
    videos: dict[int, Path]


def groups_of(subject: Subject) -> list[EpisodeGroup]:
    return [_group(run, entry) for run in subject.played for entry in run.run.tasks]


def _group(run: RunReader, entry: Entry) -> EpisodeGroup:
    task, subfolder = entry.name, task_subfolder(entry.name, entry.place)
    totals = run.totals[task]
    metrics = {METRIC + key: totals.metrics[key].values for key in totals.metric_keys}
    stored = run.episodes[task].columns | metrics
    order = np.argsort(stored["episode"])
    columns = {name: np.array(column)[order] for name, column in stored.items()}
    scored = totals.sample(REWARD)  # so that the page has the errors that the score has
    columns[REWARD][np.searchsorted(columns["episode"], scored.episodes)] = scored.values
    if run.summary.tasks[task].success:
        columns["outcome"][columns["outcome"] == _DONE] = _FAILURE
    else:  # a game whose seats share their reward is neither won nor drawn
        columns["outcome"][columns["outcome"] != _ERROR] = _DONE
    return EpisodeGroup(run, task, subfolder, columns, videos_in(run.folder, subfolder))


def videos_in(folder: Path, subfolder: str) -> dict[int, Path]:
    """Return a task's videos by episode. A link that leads out of the run folder is none."""
    pattern, root = folder / kept_path(VIDEOS, subfolder, "*"), folder.resolve()
    return {
        int(number[1]): path
        for path in pattern.parent.glob(pattern.name)
        if (number := re.fullmatch(r"episode-([0-9]+)", path.stem))
        and Path(os.path.realpath(path)).is_relative_to(root)
        and path.is_file()
    }


def pack(
    subject: Subject, groups: list[EpisodeGroup], address_of: Callable[[Path, str], str]
) -> tuple[dict[str, Any], str]:
    """Return what describes the episodes, and their columns end to end, compressed, as base64.

    `address_of` gives the address of the videos in a run folder, by their task's subfolder.
    """
    sizes = [len(group.columns["episode"]) for group in groups]
    layout, parts = [], []
    for name in dict.fromkeys(name for group in groups for name in group.columns):
        pieces = (
            g.columns.get(name, np.full(n, np.nan)) for g, n in zip(groups, sizes, strict=True)
        )
        column = _narrowed(np.concatenate(list(pieces)))
        if not np.isnan(column).all() or not name.startswith((METRIC, "cause")):
            layout.append([name, column.dtype.name])
            parts.append(column.tobytes() + bytes(-column.nbytes % 8))
    runs = subject.played
    described = {
        "outcomes": OUTCOMES,
        "columns": layout,
        "runs": [
            {
                "name": run.name,
                "colour": colour_of(subject, run),
                "ran_in": run.run.folder,
            }
            for run in runs
        ],
        "groups": [
            {
                "run": runs.index(group.run),
                "task": group.task,
                "size": size,
                "seats": group.run.totals[group.task].seats,
                "causes": list(group.run.episodes[group.task].causes),
                "replay": _replay_command(group),
                "filmed": sorted(group.videos),
                "videos": address_of(group.run.folder, group.subfolder),
            }
            for group, size in zip(groups, sizes, strict=True)
        ],
    }
    return described, base64.b64encode(gzip.compress(b"".join(parts), 1, mtime=0)).decode()


def _narrowed(values: Any) -> Any:
    """Return the values in the smallest type that shows them the same."""
    for kind in ("<u1", "<u2", "<i4"):
        limits = np.iinfo(kind)
        if ((values >= limits.min) & (values <= limits.max) & (values == values.round())).all():
            return values.astype(kind)
    sizes = np.abs(values)
    needs_all = (sizes >= _EXACT_ENOUGH) | ((sizes > 0) & (sizes < 1e-30))
    return values.astype("<f8" if needs_all.any() else "<f4")


def _replay_command(group: EpisodeGroup) -> str:
    task = [f"--task={group.task}"] if group.subfolder else []
    return shlex.join(["lanewise", "replay", str(group.run.folder.resolve()), *task])


def embed(groups: list[EpisodeGroup], contests: list[Contest], most_bytes: float) -> dict[str, str]:
    """Return as many videos as fit, as base64, under the number of their group and episode."""
    embedded = {}
    for number, episode in _by_interest(groups, contests):
        key, path = f"{number}-{episode}", groups[number].videos.get(episode)
        with suppress(OSError):
            if path and key not in embedded and (size := path.stat().st_size * 4 / 3) <= most_bytes:
                embedded[key] = base64.b64encode(path.read_bytes()).decode()
                most_bytes -= size
    return embedded


def _by_interest(groups: list[EpisodeGroup], contests: list[Contest]) -> Iterator[tuple[int, int]]:
    """Yield the seeds that changed most, then failures, then the rest. Groups take turns."""
    numbers: dict[str, list[int]] = {group.task: [] for group in groups}
    for number, group in enumerate(groups):
        numbers[group.task].append(number)
    for task, tests in (each for contest in contests for each in contest.tasks.items()):
        for change in tests.changed_most:
            yield from ((number, change.episode) for number in numbers[task])
    failed, rest = [], []
    for number, group in enumerate(groups):
        episodes = group.columns["episode"][np.isin(group.columns["outcome"], _FIRST_EMBEDDED)]
        failed.append([(number, each) for each in sorted(group.videos.keys() & episodes.tolist())])
        rest.append([(number, each) for each in sorted(group.videos)])
    for lists in (failed, rest):
        yield from ((n, int(k)) for n, k in filter(None, chain(*zip_longest(*lists))))
