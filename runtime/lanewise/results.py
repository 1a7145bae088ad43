"""`Result`, which an evaluation gives, and `load_run`, which reads one from a run folder.

A run imports this before its first step, so statistics and reports are imported on use.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lanewise.store.record import Record, as_row
from lanewise.store.schema import Entry, Origin, RunFile, Training
from lanewise.store.summary import Summary
from lanewise_lanes.errors import InputError

if TYPE_CHECKING:
    from lanewise.statistics.summary import Side
    from lanewise.store.search import Searched


@dataclass(frozen=True, repr=False)
class Result:
    """The records and summary of an evaluation."""

    episodes: list[Record]
    """The records, in plan order."""
    _summary: Summary
    folder: Path | None
    """The run folder, if there is one."""
    _run: RunFile = field(compare=False)
    _searched: Searched | None = None

    @property
    def found(self) -> dict[str, Any] | None:
        """What `search=True` found for each task. The rest of the result is its confirmation."""
        return None if self._searched is None else self._searched.as_dict()["found"]

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The content of `summary.json`."""
        return self._summary.as_dict()

    def to_pandas(self) -> Any:
        """Return a DataFrame with a row per record, and columns such as `fault.code`."""
        return as_frame(self._rows())

    def _rows(self, is_of_a_sweep: bool = False) -> Iterator[dict[str, Any]]:
        """Yield each record as a flat dict, with what is known of its training and condition."""
        before, after = {}, {}
        for entry in self._run.tasks:
            before[entry.name] = _training_of(entry) if is_of_a_sweep or entry.origin else {}
            after[entry.name] = {f"condition.{k}": v for k, v in entry.condition.items()}
        return (before[each.task] | as_row(each) | after[each.task] for each in self.episodes)

    def __repr__(self) -> str:
        return f"Result(summary={self.summary!r}, folder={self.folder!r})"

    def _repr_html_(self) -> str:
        from lanewise.reports.notebook import summary_html

        return summary_html(self._summary)


def _training_of(entry: Entry) -> dict[str, Any]:
    """Return what the user's pattern says, or else the checkpoint itself."""
    origin, own = entry.origin or Origin(), entry.training or Training()
    return {
        "method": origin.method,
        "run": own.seed if origin.run is None else origin.run,
        "step": own.steps if origin.step is None else origin.step,
    }


def as_frame(rows: Iterator[dict[str, Any]]) -> Any:
    try:
        import pandas
    except ModuleNotFoundError:
        raise InputError("to_pandas needs pandas: pip install pandas") from None
    return pandas.DataFrame(rows)


def load_run(folder: str | os.PathLike[str]) -> Result:
    """Return the result stored in a run folder. The run need not have finished."""
    from lanewise.scoring import read_side

    records: list[Record] = []
    side = read_side(Path(folder), records.append, counts=False)
    return Result(in_plan_order(records), side.summary, Path(folder), side.run)


def side_of(result: Result, unnamed: str) -> Side:
    """Add up the result's records again. Without a folder, it is called `unnamed`."""
    from lanewise.scoring import totals_for
    from lanewise.statistics.summary import Side

    name, totals_by_task = str(result.folder or unnamed), totals_for(result._run)
    for record in result.episodes:
        totals_by_task[record.task].add(record)
    return Side(name, result._summary, result._run, totals_by_task, result.folder)


def in_plan_order(records: list[Record]) -> list[Record]:
    return sorted(records, key=lambda record: (len(record.record_id), record.record_id))
