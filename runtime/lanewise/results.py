"""`Result`, which an evaluation gives, and `load`, which reads one from a run folder.

A run imports this before its first step, so statistics and reports are imported on use.
"""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lanewise.store.record import Record, as_row
from lanewise.store.schema import RunFile
from lanewise.store.summary import Summary
from lanewise_lanes.errors import InputError

if TYPE_CHECKING:
    from lanewise.statistics.summary import Side


@dataclass(frozen=True, repr=False)
class Result:
    """The records and summary of an evaluation."""

    episodes: list[Record]
    """The records, in plan order."""
    _summary: Summary
    folder: Path | None
    """The run folder, if there is one."""
    _run: RunFile = field(compare=False)

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The content of `summary.json`."""
        return self._summary.as_dict()

    def to_pandas(self) -> Any:
        """Return a DataFrame with a row per record, and columns such as `fault.code`."""
        try:
            import pandas
        except ModuleNotFoundError:
            raise InputError("to_pandas needs pandas: pip install pandas") from None
        return pandas.DataFrame(map(as_row, self.episodes))

    def __repr__(self) -> str:
        return f"Result(summary={self.summary!r}, folder={self.folder!r})"

    def _repr_html_(self) -> str:
        from lanewise.reports.notebook import summary_html

        return summary_html(self._summary)


def load(folder: str | os.PathLike[str]) -> Result:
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
