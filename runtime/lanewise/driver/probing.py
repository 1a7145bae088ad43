"""Ask the lanes for the first steps of a few episodes, and keep those in the run folder."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from lanewise.driver.task_run import Listener, TaskRun
from lanewise.store.record import Record
from lanewise_lanes.wire.messages import Report
from lanewise_lanes.wire.traces import ProbeOrder

Keep = Callable[[int, list[bytes]], None]  # is given an episode, and the frames of its trace

_BYTES, _STEPS, _BYTES_FOR_A_STEP = 1 << 20, 200, 64
_MOST_TASKS, _FEW_TASKS = 128, 4
_EIGHTHS = (5, 1, 1, 1)  # the first has room for a whole observation of two cameras


def keep_probe(run: TaskRun) -> None:
    """Have the task add its share to the folder's probe."""
    if orders := _usual_orders(run.task.place):
        order_traces(run, orders, partial(run.recorder.keep_trace, run.task.name))


def order_traces(run: TaskRun, orders: list[ProbeOrder], keep: Keep) -> None:
    run.terms.probe = list(orders)
    run.listen(_Probing(run.terms.probe, keep))


def _usual_orders(place: tuple[int, int] | None) -> list[ProbeOrder]:
    """Return the orders for the task at this place of a suite. They share a megabyte."""
    number, tasks = place or (0, 1)
    if number >= _MOST_TASKS:
        return []
    eighth = _BYTES // min(tasks, _MOST_TASKS) // 8
    sizes = [each * eighth for each in (_EIGHTHS if tasks <= _FEW_TASKS else [8])]
    return [
        {"episode": episode, "size": size, "steps": min(_STEPS, size // _BYTES_FOR_A_STEP)}
        for episode, size in enumerate(sizes)
    ]


class _Probing(Listener):
    """Passes each trace on before its episode's record is stored, so no crash parts the two."""

    def __init__(self, orders: list[ProbeOrder], keep: Keep) -> None:
        """`orders` is the list in the task's terms. One is taken out when its episode counts."""
        self._orders, self._keep = orders, keep

    def on_report(self, run: TaskRun, lane: int, report: Report) -> None:
        for trace in report.get("traces", ()):
            episode, frames = run.scheduler.episode_of(trace["ticket"]), trace["frames"]
            most = sum(2 * each["size"] for each in self._orders if each["episode"] == episode)
            if episode is not None and 0 < sum(len(frame) + 5 for frame in frames) <= most:
                texts = frames[0].decode(errors="replace")  # an observation's, among others
                if run.recorder.secrets.hide(texts) == texts:
                    self._keep(episode, frames)

    def on_counted(self, record: Record, is_kept: bool) -> None:
        if self._orders:
            self._orders[:] = [each for each in self._orders if each["episode"] != record.episode]
