"""What listens to a task while it is played. `Listener` in `task_run.py` lists the events."""

from __future__ import annotations

import resource
import time
from collections.abc import Collection

from lanewise.driver.recorder import Recorder
from lanewise.driver.task_run import Listener, TaskRun
from lanewise.experiment.loaded import lanes_of
from lanewise.lanes.interface import FILMING, Death
from lanewise.statistics.totals import ABANDONED
from lanewise.store.record import Record, describe_fault
from lanewise_lanes.errors import InputError, RunError, suggest
from lanewise_lanes.system import memory
from lanewise_lanes.wire.messages import Failure, FromLane, Report


def usual_listeners(recorder: Recorder) -> list[Listener]:
    """Return new listeners for one task. Every task has these."""
    return [Timing(), Noting(recorder), MemoryWatch(), FaultNews(), FinalWarnings()]


class Timing(Listener):
    """Adds up where the lanes' time goes, and notes when the first episode starts."""

    def on_report(self, run: TaskRun, lane: int, report: Report) -> None:
        run.timings.add_report(lane, report)

    def on_message(self, run: TaskRun, lane: int, message: FromLane) -> None:
        if message["type"] == "built":  # and so the lane is about to reset its first episode
            run.first_reset = run.first_reset or time.monotonic()
            run.timings.first_builds += message.get("seconds", 0.0)

    def on_leave(self, run: TaskRun, lane: int, death: Death | None) -> None:
        if death and death.suspects:
            run.first_reset = run.first_reset or time.monotonic()


class Noting(Listener):
    """Tells the recorder what was imported, for run.json, and what counts, for the caller."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def on_report(self, run: TaskRun, lane: int, report: Report) -> None:
        self._recorder.note_imports(run.totals.entry, report.get("imported", {}))
        if "loaded" in report:
            self._recorder.note_packages(lanes_of(run.totals.entry), report["loaded"])
        if run.agent or run.opponent:
            self._recorder.note_own_packages()

    def on_counted(self, record: Record, is_kept: bool) -> None:
        self._recorder.tell_listeners(record, is_kept)


class MemoryWatch(Listener):
    """Tells the task's `MemoryGate` how large an environment is, and which lanes were killed."""

    def on_report(self, run: TaskRun, lane: int, report: Report) -> None:
        if "first_slot_bytes" not in report or not run.is_playing:
            return
        gate = run.gate
        gate.note_slots(lane, report["slots"])
        if gate.first_slot_bytes is None:
            gate.note_first_slot(size := report["first_slot_bytes"], spare := memory.available())
            if gate.room < run.request.own_lanes:
                run.recorder.warn(
                    f"{run.task.name} plays on {gate.room} of {run.request.own_lanes} lanes: an "
                    f"environment takes {memory.shown(size)}, and {memory.shown(spare)} is left"
                )

    def on_leave(self, run: TaskRun, lane: int, death: Death | None) -> None:
        if death and death.cause["code"] == "killed":
            fewer = self._after_kill(run, lane) if "SIGKILL" in death.cause["message"] else ""
            run.recorder.say(f"{death.cause['message']}; a new one replaces it{fewer}")

    def _after_kill(self, run: TaskRun, lane: int) -> str:
        """Give the lane fewer slots, and say so. Raise `InputError` if not even one can fit."""
        if not run.is_playing or run.task.settings.ray or lane >= run.request.own_lanes:
            return ""
        is_hopeless = run.gate.note_kill(lane) and run.gate.first_slot_bytes is None
        largest = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
        if is_hopeless and largest > (spare := memory.available()) / 2:
            raise InputError(
                f"one environment of {run.task.name} does not fit in memory: its lane had "
                f"{memory.shown(largest)} when it was killed, and only {memory.shown(spare)} is "
                "free. Free some memory, raise the limit on it, or use fewer --lanes."
            )
        if run.totals.entry.wave:  # which keeps its size
            return ""
        most = run.gate.most_slots[lane]
        return f", with at most {most} {'slot' if most == 1 else 'slots'}"


class FaultNews(Listener):
    """Says each kind of fault once, and ends the run for one that the user has to fix first."""

    def __init__(self) -> None:
        self._misshapen: set[int] = set()  # episodes whose first action had the wrong shape
        self._announced: set[str] = set()  # the fingerprints of faults

    def on_failure(self, run: TaskRun, episode: int | None, failure: Failure) -> None:
        """Raise `InputError` if episodes 0 and 1 both start with an action of the wrong shape."""
        if episode in (0, 1) and failure["blame"] == "episode" and not run.kept:
            if _is_misshapen(failure["cause"]["code"], failure["steps"]):
                self._misshapen.add(episode)
            if len(self._misshapen) == min(2, run.task.settings.episode_count):
                raise InputError(failure["cause"]["message"])

    def on_error(self, run: TaskRun, record: Record) -> None:
        if (fault := record.fault) is None or fault.code == ABANDONED:
            return
        text = describe_fault(record, fault)
        if run.task.place:
            text = f"{record.task}: {text}"
        if run.task.settings.on_error == "stop":
            raise RunError(f"--on-error stop: {text}")
        # A misshapen first action is about to be reported as bad input, or else is in the summary.
        is_news = run.tally.played or run.kept or not _is_misshapen(fault.code, fault.step)
        if is_news and fault.fingerprint not in self._announced:
            run.recorder.say(text)
        self._announced.add(fault.fingerprint)

    def on_leave(self, run: TaskRun, lane: int, death: Death | None) -> None:
        if death and death.cause["code"] == FILMING:
            run.terms.film = False
            run.recorder.warn(f"{run.task.name} is filmed no further, as {death.cause['message']}")


def _is_misshapen(code: str, step: int) -> bool:
    return code == "action_shape" and step == 0


class FinalWarnings(Listener):
    """Warns of anything doubtful in the task's totals."""

    def __init__(self) -> None:
        self._info_keys: set[str] = set()  # that lanes have seen, with --success-key

    def on_message(self, run: TaskRun, lane: int, message: FromLane) -> None:
        if message["type"] == "info_keys":
            self._info_keys.update(message["keys"])

    def on_close(self, run: TaskRun) -> None:
        name, totals, warn = run.task.name, run.totals, run.recorder.warn
        if totals.has_one_digest:
            warn(
                f"all {totals.done} episodes of {name} have one digest, so they are the same "
                "episode; the environment may ignore its seed",
                lasts=False,
            )
        for text in totals.warnings(name):
            warn(text, lasts=False)
        if (key := run.task.settings.success_key) and run.tally.played and not totals.reported:
            warn(_success_key_unseen(name, key, totals.done, self._info_keys))


def _success_key_unseen(task: str, key: str, episodes: int, seen: Collection[str]) -> str:
    """Say that no episode had the key of `--success-key`, and which keys were `seen` instead."""
    start = f"in {episodes:,} episodes of {task}, info never gave {key!r} of --success-key"
    if key in seen:
        return f"{start} as true, false or a number"
    listed = f"the keys {', '.join(sorted(seen)):.1000}" if seen else "no keys"
    return f"{start}; their first and last steps had {listed}.{suggest(key, seen)}"
