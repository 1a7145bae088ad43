"""A lane's main loop: take a job, play the episodes that the driver grants, and report them."""

from __future__ import annotations

import copy
import dataclasses
import inspect
import time
from contextlib import closing
from functools import partial
from typing import Callable

from lanewise_lanes import garbage
from lanewise_lanes.adapters.chain import AdapterChain
from lanewise_lanes.agents import loading
from lanewise_lanes.agents.opponents import OPPONENTS_GROUP
from lanewise_lanes.agents.runner import AgentRunner, refuse_moving_rows
from lanewise_lanes.errors import Halt, InputError
from lanewise_lanes.faults import USER_ERRORS, broken
from lanewise_lanes.groups import Group
from lanewise_lanes.job import ANY_HORIZON, DEFAULT_BATCH_SIZE, Job, OpponentInDriver
from lanewise_lanes.link import Link
from lanewise_lanes.loading import modules
from lanewise_lanes.loading.inputs import watching
from lanewise_lanes.progress import PHASE, Phase, Progress
from lanewise_lanes.reporter import Reporter
from lanewise_lanes.shared import SharedWriter
from lanewise_lanes.sizing import Sizer, most_slots
from lanewise_lanes.stepper import Stepper
from lanewise_lanes.stopwatch import (
    AGENT,
    RESETS,
    SIMULATOR,
    TRANSPORT,
    WAITING,
    Stopwatch,
    TracingStopwatch,
)
from lanewise_lanes.threads import running_users_code, set_torch_grad
from lanewise_lanes.wire.codec import WireError
from lanewise_lanes.wire.messages import Answer, Ask, Asks, FromLane, Grants, Reply, Space, ToLane
from lanewise_lanes.wire.spaces import describe, rebuild
from lanewise_lanes.wrappers.assembly import AsyncRunner, assemble
from lanewise_lanes.wrappers.episode_files import EpisodeFileWriter
from lanewise_lanes.wrappers.video import VideoWriter

# The time between polls for a message, with a slot free and with none. Each is a system call.
_POLL_SECONDS = 0.001, 0.02


class _Stop(BaseException):
    """The driver ended the job."""


def serve(
    link: Link[ToLane, FromLane],
    progress_path: str,
    read_job: Callable[[int], Job | None],
    shared: int | None = None,
) -> None:
    """Play one job after another, until the driver says to exit.

    `shared` is the descriptor of the memory that the lane shares with the driver, if any.
    """
    with closing(link):
        while True:
            tick = partial(Progress(progress_path).note, Phase.WAITING)
            message = link.receive(tick)
            if message["type"] == "exit":
                return
            if message["type"] != "start":
                continue
            if (job := read_job(message["job"])) is None:  # the other lanes have finished it
                while link.receive(tick)["type"] != "stop":
                    pass
            else:
                _play(job, message["job"], link, progress_path, shared)
            link.send({"type": "stopped"})
            del job
            garbage.after_job()


def _play(
    job: Job, number: int, link: Link[ToLane, FromLane], progress_path: str, shared: int | None
) -> None:
    shared_writer = SharedWriter(shared if job.agent is None else None, everything=bool(job.pool))
    with closing(shared_writer), running_users_code(), watching(job.inputs):
        if job.pool:
            from lanewise_lanes.pool.lane import PoolLoop

            PoolLoop(link, number, progress_path, shared_writer).play(job)
        else:
            EvaluationLoop(link, progress_path, shared_writer).play(job)


class EvaluationLoop:
    """Plays one evaluation job: starts episodes, gets actions, steps, and reports endings."""

    def __init__(
        self, link: Link[ToLane, FromLane], progress_path: str, shared_writer: SharedWriter
    ) -> None:
        self._link = link
        self._shared = shared_writer
        self._progress_path = progress_path
        self._progress = Progress(progress_path)
        self._runner: AgentRunner | None = None
        self._file_writers: list[EpisodeFileWriter] = []
        self._wait_for = AsyncRunner()
        self._opponents_reply: Reply | None = None
        self._answers: list[tuple[Group, Reply]] = []
        self._sizer: Sizer | None = None
        self._may_send_asks = False
        self._warnings: set[str] = set()
        self._sent_built = self._agent_has_spaces = False

    def play(self, job: Job) -> None:
        try:
            with modules.evaluation(job.sources):
                self._load(job)
                try:
                    self._run()
                finally:
                    self._stepper.slots.close_all()
        except _Stop:
            pass
        except USER_ERRORS as error:
            self._give_up(broken(error))
        except Halt as error:
            self._give_up({"type": "halt", "text": str(error)})
        finally:
            self._wait_for.close()

    def _run(self) -> None:
        stepper, stopwatch, last_poll = self._stepper, self._stopwatch, 0.0
        free, spent = stepper.slots.free, stepper.slots.spent
        while True:
            if free and stepper.queue:
                self._start_episodes()
            # A failed reset frees a slot, so there may be more to start without waiting.
            if has_endings := bool((free or spent) and (stepper.outcomes or stepper.failures)):
                self._report()
            if waiting := [g for g in stepper.groups.all if g.attempts and not g.asked]:
                self._ask(waiting)
            if not (has_endings or self._may_advance):
                self._receive()
            elif (now := time.monotonic()) - last_poll > _POLL_SECONDS[not free]:
                last_poll = now
                self._link.check_driver()
                while self._link.has_message():
                    self._receive()
            if self._may_advance:
                stopwatch.switch(SIMULATOR)
                stepper.advance(self._take_answers())
                # A short episode's outcome may wait about 0.1 s, to share a report with others.
                is_due = stepper.outcomes and not self._reporter.may_hold()
                if self._has_grown() or is_due or stepper.failures or stopwatch.is_full:
                    self._report()

    @property
    def _may_advance(self) -> bool:
        if self._slice.steps_all and self._answers:
            return len(self._answers) == sum(group.asked for group in self._stepper.groups.all)
        return bool(self._answers)

    def _take_answers(self) -> list[tuple[Group, Reply]]:
        """Return the answers to step together. With the agent outside, that is one half's."""
        answers, self._answers = self._answers, []
        if self._runner is None and not self._slice.steps_all:
            half = _half_of(answers[0][0])
            self._answers = [each for each in answers if _half_of(each[0]) != half]
            return [each for each in answers if _half_of(each[0]) == half]
        return answers

    def _has_grown(self) -> bool:
        sizer, slots = self._sizer, self._stepper.slots
        if sizer is None or slots.count >= sizer.most:
            return False
        if has_grown := sizer.after_round():
            self._stepper.widen(sizer.slots)
        return has_grown

    def _load(self, job: Job) -> None:
        self._late_imports = modules.LateImports(job.sources)
        self._stopwatch = TracingStopwatch() if job.trace else Stopwatch()
        recipe = job.unpack(job.env, "environment")
        adapter = None if recipe.adapter is None else AdapterChain(recipe.adapter)
        if job.agent is not None:
            agent = loading.load(job.unpack(job.agent, "agent"))
            set_torch_grad(job.torch_grad)
            self._runner = AgentRunner(agent, job.task, self._warn)
            job = dataclasses.replace(
                job,
                per_observation=self._runner.per_observation,
                horizon=loading.declared(agent, "horizon"),
                batch_size=job.batch_size or loading.declared(agent, "batch_size"),
                any_row=loading.claims(agent, "any_row") if job.any_row is None else job.any_row,
                row_state=loading.claims(agent, "row_state"),
            )
        execute = job.settings["execute"]
        if execute and job.horizon != ANY_HORIZON and execute > (job.horizon or 1):
            has = f"a horizon of {job.horizon}" if job.horizon else "no horizon"
            raise InputError(f"--execute is {execute}, but the agent has {has}; lower it")
        batch_size = job.batch_size or DEFAULT_BATCH_SIZE
        slots = job.slots or batch_size * (1 if self._runner else 2)
        slots = min(slots, batch_size) if job.row_state else slots  # one episode to a row
        refuse_moving_rows(job.row_state, job.any_row)
        chooses_slots = job.slots is None
        most = most_slots(slots) if chooses_slots and not job.row_state else slots
        job = dataclasses.replace(job, batch_size=batch_size, slots=slots)
        self._progress = Progress(self._progress_path, most)
        slice_, self._file_writers = assemble(
            job, recipe, most, self._progress, self._warn, self._wait_for, self._ask_opponent
        )
        self._slice, self._options = slice_, recipe.options
        if isinstance(job.opponent, OpponentInDriver):
            spaces = describe(slice_.observation_space), describe(slice_.action_space)
            self._send_spaces(*spaces, for_opponent=True)
        self._adapted = adapter is not None
        self._stepper = Stepper(
            job, self._slice, adapter, self._progress, self._warn, self._shared.allocate
        )
        self._sizer = Sizer(slice_, slots, self._stopwatch) if chooses_slots else None
        self._stepper.widen(self._sizer.slots if self._sizer else slots)
        self._reporter = Reporter(
            self._stepper, self._file_writers, self._progress, self._stopwatch
        )
        self._link.send(
            {
                "type": "ready",
                "batch_size": batch_size,
                "slots": slots,
                "seats": slice_.seats,
                "facts": dict(slice_.facts),
                "any_row": bool(job.any_row),
            }
        )

    def _start_episodes(self) -> None:
        stepper = self._stepper
        self._stopwatch.switch(RESETS)
        started, assigned = time.perf_counter(), stepper.assign()
        if assigned and not self._sent_built:
            self._sent_built = True
            self._link.send({"type": "built"})
            self._stopwatch.restart()
            self._stopwatch.switch(RESETS)
            stepper.slots.building_seconds = 0.0
        options = {}
        for attempt in assigned if self._options else ():
            index = attempt.grant["episode"] // self._slice.seats % len(self._options)
            options[attempt.slot] = copy.deepcopy(self._options[index])
        new = sum(attempt.slot not in stepper.slots.used for attempt in assigned)
        stepper.reset(assigned, options)
        if new and self._sizer:  # some simulators do their building in their first reset
            self._sizer.note_builds(new, time.perf_counter() - started)

    def _ask(self, groups: list[Group]) -> None:
        if not self._agent_has_spaces:
            self._give_agent_spaces()
        for group in groups:
            group.asked = True
        if self._runner is None:
            return self._ask_driver(groups)
        self._stopwatch.switch(AGENT)
        self._reporter.calls += len(groups)
        for group in groups:
            self._progress.note(Phase.ACTING, group.number)
            self._reporter.live_rows += len(group.attempts)
            reply = self._runner.act(group.table)
            self._answers.append((group, reply if type(reply) is list else self._wait_for(reply)))

    def _ask_driver(self, groups: list[Group]) -> None:
        self._stopwatch.switch(TRANSPORT)
        halves: dict[int, list[Ask]] = {}
        for group in groups:
            rows = group.table.extract(self._shared.share)
            ask: Ask = {"type": "ask", "group": group.number, "alone": group.alone, "rows": rows}
            halves.setdefault(_half_of(group) if self._may_send_asks else group.number, []).append(
                ask
            )
        for asks in halves.values():
            self._send_ask(asks[0] if len(asks) == 1 else {"type": "asks", "asks": asks})

    def _ask_opponent(self, ask: Ask) -> Reply:
        """Ask the driver's opponent for actions and wait, in the middle of a step or a reset."""
        self._opponents_reply = None
        with self._progress.aside(Phase.WAITING):
            self._send_ask(ask)
            while self._opponents_reply is None:
                self._receive()
        self._stopwatch.switch(
            RESETS if self._progress.header[PHASE] == Phase.RESETTING_TOGETHER else SIMULATOR
        )
        return self._opponents_reply

    def _send_ask(self, ask: Ask | Asks) -> None:
        try:
            self._link.send(ask)
        except WireError as error:
            raise InputError(
                f"observations cannot reach the agent: {error}. Use --placement lane, or turn "
                "them into arrays with a wrapper or an adapter."
            ) from None

    def _give_agent_spaces(self) -> None:
        """Tell the agent the task's spaces, before its first batch."""
        self._agent_has_spaces = True
        seen, actions = self._stepper.observation_space, self._stepper.action_space
        if self._runner is None:
            return self._send_spaces(seen, actions, for_opponent=False)
        self._progress.note(Phase.LOADING)
        observation_space = rebuild(seen) if self._adapted else self._slice.observation_space
        pending = self._runner.setup(observation_space, self._slice.action_space)
        if inspect.isawaitable(pending):
            self._wait_for(pending)

    def _send_spaces(self, seen: Space, actions: Space, for_opponent: bool) -> None:
        self._link.send(
            {
                "type": "spaces",
                "observation_space": seen,
                "action_space": actions,
                "for_opponent": for_opponent,
            }
        )

    def _report(self) -> None:
        self._stopwatch.switch(TRANSPORT)
        report = self._reporter.take()
        if self._runner is not None:
            for ending in (*report["outcomes"], *report["failures"]):
                self._runner.state.forget(ending["ticket"])
        if imported := self._late_imports.news():
            report["imported"] = imported
        self._link.send(report)
        if report["sync"]:  # closing an environment may crash, so the driver must have it first
            while self._receive() != "synced":
                pass
            self._stopwatch.switch(RESETS)
            self._stepper.slots.close_spent()

    def _receive(self) -> str:
        self._stopwatch.switch(WAITING)
        message = self._link.receive(self._tick)
        self._stopwatch.switch(TRANSPORT)
        if message["type"] == "stop":
            raise _Stop
        if message["type"] == "grants":
            self._take_grants(message)
        elif message["type"] == "answer":
            self._take_answer(message)
        elif message["type"] == "answers":
            for answer in message["answers"]:
                self._take_answer(answer)
        return message["type"]

    def _take_grants(self, message: Grants) -> None:
        self._stepper.queue += message["grants"]
        self._may_send_asks = message.get("takes_asks", False)
        if count := message.get("give_back"):
            self._link.send(self._reporter.give_back(count))
        for writer in self._file_writers:
            writer.run_folder = message["folder"] or ""
            if isinstance(writer, VideoWriter):
                writer.is_on = message.get("film", True)
        if self._sizer:
            self._sizer.lanes = message.get("lanes", 1)
            self._sizer.most = min(self._sizer.most, message.get("most_slots", self._sizer.most))

    def _take_answer(self, answer: Answer) -> None:
        if answer["group"] == OPPONENTS_GROUP:
            self._opponents_reply = answer["reply"]
        else:
            self._answers.append((self._stepper.groups.all[answer["group"]], answer["reply"]))

    def _tick(self) -> None:
        self._progress.note(Phase.WAITING)

    def _warn(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.add(text)
            self._link.send({"type": "notice", "text": text})

    def _give_up(self, message: FromLane) -> None:
        self._link.send(message)
        while self._link.receive(self._tick)["type"] != "stop":
            pass


def _half_of(group: Group) -> int:
    """Return which half of a lane the group is in. One steps while the other is with the agent."""
    return group.number % 2
