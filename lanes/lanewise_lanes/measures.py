"""Follow what each attempt's `info` says: its success, and the metrics that the user asked for."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise_lanes.agents import columns
from lanewise_lanes.attempt import plain_info
from lanewise_lanes.simulators.steps import ABSENT, NO_FLAG, Steps


class Measures:
    """Holds each slot's success, and the latest value of each metric."""

    def __init__(self, slots: int, metrics: tuple[str, ...], success_may_lapse: bool) -> None:
        self._success = np.full(slots, NO_FLAG, np.int8)
        self._steps_to_success = np.zeros(slots, np.int64)
        self._may_lapse = success_may_lapse
        self._metrics = {key: np.full(slots, ABSENT, object) for key in metrics}

    def begin(self, slots: Any) -> None:
        self._success[slots] = NO_FLAG
        for values in self._metrics.values():
            values[slots] = ABSENT

    def read(self, steps: Steps, counts: Any) -> None:
        """Take in a reset or a step. `counts` has the number of steps that each row has taken."""
        if (flags := steps.flags()) is not None:
            before = self._success[steps.slots]
            is_news = (flags != before) & (flags != NO_FLAG) if self._may_lapse else flags > before
            if np.count_nonzero(is_news):
                slots = steps.slots[is_news]
                self._success[slots] = flags[is_news]
                self._steps_to_success[slots] = counts[is_news]
        for key, values in self._metrics.items():
            if (column := steps.column(key)) is None:
                continue
            if type(column) is np.ndarray and column.ndim == 1 and column.dtype.kind in "biuf":
                values[steps.slots] = column
                continue
            for slot, value in zip(steps.slots.tolist(), columns.rows_of(column, len(steps))):
                if value is not ABSENT:
                    values[slot] = plain_info(value)

    def success(self, slot: int) -> tuple[bool | None, int | None]:
        """Return whether the attempt has succeeded, if it has said, and after how many steps."""
        if (flag := self._success.item(slot)) == NO_FLAG:
            return None, None
        return bool(flag), self._steps_to_success.item(slot) if flag else None

    def metrics(self, slot: int) -> dict[str, Any]:
        return {key: own[slot] for key, own in self._metrics.items() if own[slot] is not ABSENT}
