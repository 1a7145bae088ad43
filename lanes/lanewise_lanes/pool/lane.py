"""A lane in a pool: carry out one command after another."""

from __future__ import annotations

import dataclasses
import os
import time
from contextlib import closing, suppress
from typing import Any

from lanewise_lanes.batch.choices import choose
from lanewise_lanes.batch.shared import SharedWriter
from lanewise_lanes.errors import Halt
from lanewise_lanes.loading import modules
from lanewise_lanes.loading.job import Job
from lanewise_lanes.pool.calls import CallRunner
from lanewise_lanes.pool.episodes import Episodes
from lanewise_lanes.pool.messages import Message, pool_address
from lanewise_lanes.pool.packing import Packer
from lanewise_lanes.pool.replays import Drafts
from lanewise_lanes.process.link import Link
from lanewise_lanes.stepping.stepper import Stepper
from lanewise_lanes.system.faults import USER_ERRORS, broken
from lanewise_lanes.system.progress import Phase, Progress
from lanewise_lanes.wire.messages import FromLane, ToLane
from lanewise_lanes.wrappers.assembly import AsyncRunner, assemble, load_simulator


class _Stop(BaseException):
    """The pool was closed."""


class PoolLoop:
    """Answers a pool's commands for one job, until the pool is closed."""

    def __init__(
        self,
        driver: Link[ToLane, FromLane],
        number: int,
        progress_path: str,
        shared_writer: SharedWriter,
    ) -> None:
        self._number = number
        self._link: Link[Message, Message] = Link(
            pool_address(driver.address, number), driver.driver_lives
        )
        self._progress_path = progress_path
        self._progress = Progress(progress_path)
        self._shared = shared_writer
        self._wait_for = AsyncRunner()
        self._stepper: Stepper | None = None
        self._warnings: list[str] = []

    def play(self, job: Job) -> None:
        with closing(self._link), closing(self._wait_for), suppress(_Stop):
            try:
                with modules.evaluation(job.sources):
                    self._link.send(self._open(job, self._receive()))
                    while True:
                        self._answer(self._receive())
            except (*USER_ERRORS, Halt) as error:
                self._link.send(dict(broken(error)))
                while True:
                    self._receive()
            finally:
                if self._stepper is not None:
                    self._stepper.slots.close_all()

    def _receive(self) -> Message:
        command = self._link.receive(self._tick)
        if command["type"] == "stop":
            raise _Stop
        return command

    def _tick(self) -> None:
        self._progress.note(Phase.WAITING)

    def _open(self, job: Job, state: Message) -> Message:
        rules = job.pool
        assert rules is not None
        self._progress.note(Phase.LOADING)
        slots = range(*state["slots"])
        job = dataclasses.replace(job, slots=len(slots))
        self._progress = Progress(self._progress_path, len(slots))
        recipe = job.unpack(job.env, "environment")
        simulator = load_simulator(job, recipe, len(slots), self._progress)
        slice_, _ = assemble(job, recipe, simulator, self._warn, self._wait_for)
        self._slice = slice_
        stepper = Stepper(job, slice_, None, self._progress, self._warn, self._shared.allocate)
        self._stepper = stepper
        stepper.resize(len(slots))
        self._call_runner = CallRunner(
            slice_, os.path.dirname(self._progress_path), self._number, slots
        )
        self._call_runner.restore(state["orders"])
        stepper.slots.on_build = self._call_runner.redo
        for row in range(len(slots)):
            stepper.slots.build(row)
        own_seats = 1 if job.opponent is None else slice_.seats
        self._episodes = Episodes(stepper, slice_, rules, own_seats, state)
        stepper.lay_out(self._episodes.group)
        self._packer = Packer(
            self._episodes, stepper.digests, slice_, self._shared, own_seats == slice_.seats
        )
        self._drafts = Drafts(rules, slots) if rules.replay_share else None
        if drafts := self._drafts:
            kept = self._call_runner.kept
            self._episodes.on_start = lambda row, episode, options: drafts.begin(
                row, episode, options, kept[row]
            )
        self._take_controls(state)
        return {"type": "opened", "seats": slice_.seats, "facts": dict(slice_.facts)}

    def _take_controls(self, command: Message) -> None:
        if "controls" in command:
            assert self._stepper is not None
            self._episodes.controls = controls = command["controls"]
            self._slice.want_reward_parts(controls["debug"])
            self._stepper.keeps_infos = (
                controls["infos"] or controls["debug"] or self._slice.seats > 1
            )

    def _answer(self, command: Message) -> None:
        self._take_controls(command)
        if command["type"] == "steer":
            reply = self._run_call(command["number"])
        elif command["type"] == "inspect":
            reply = {"type": "inspected", "rows": self._inspect()}
        else:
            reply = self._step_or_reset(command)
        if self._warnings:
            reply["warnings"], self._warnings = self._warnings, []
        self._link.send(reply)

    def _step_or_reset(self, command: Message) -> Message:
        episodes, rows = self._episodes, command["rows"]
        extra: Message = {}
        actions, started = command.get("actions"), time.perf_counter()
        if command.get("choice") is not None:
            actions, extra["log_probs"] = self._choose(rows, command["choice"])
            extra["actions"] = actions
        chosen = time.perf_counter()
        if command["type"] == "reset":
            done = episodes.reset(command["seeds"], command["options"], rows)
        else:
            if self._drafts and actions is not None:
                for row, action in zip(rows, actions):
                    if row in episodes.group.attempts:
                        self._drafts.note(row, {"action": action})
            done = episodes.step(rows, actions)
        stepped = time.perf_counter()
        reply = {**self._packer.pack(rows, done), **extra}
        if episodes.controls["timing"]:
            reply["seconds"] = chosen - started, stepped - chosen, time.perf_counter() - stepped
        return reply

    def _choose(self, rows: list[int], parts: Any) -> tuple[list[Any], Any]:
        assert self._stepper is not None
        table = self._episodes.group.table
        columns = table.seeds, self._packer.seats, table.steps
        keys = tuple([max(column[row] or 0, 0) for row in rows] for column in columns)
        masks = None if table.masks is None else table.masks[rows]
        return choose(self._stepper.action_space, parts, masks, keys)

    def _run_call(self, number: int) -> Message:
        assert self._stepper is not None
        self._stepper.slots.close_spent()
        self._progress.note(Phase.LOADING)
        call, rows = self._call_runner.run(number, self._stepper.slots.build)
        if self._drafts and call:
            for row in self._episodes.group.attempts.keys() & rows:
                self._drafts.note_call(row, call)
        return {"type": "steered"}

    def _inspect(self) -> list[dict[str, Any]]:
        found: list[dict[str, Any]] = [{} for _ in self._packer.seats]
        for row, attempt in self._episodes.latest.items():
            found[row] = {
                **self._slice.inspect(row),
                "steps": attempt.steps if attempt.last else self._progress.steps.item(row),
                "starting_seat": attempt.score["first"] if attempt.score else 0,
            }
        return found

    def _warn(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.append(text)
