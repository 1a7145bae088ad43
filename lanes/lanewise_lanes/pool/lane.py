"""A lane in a pool: carry out one command after another."""

from __future__ import annotations

import dataclasses
import os
from collections import deque
from contextlib import closing, suppress
from time import perf_counter
from typing import Any

import numpy as np

from lanewise_lanes.batch.asks import read_actions
from lanewise_lanes.batch.choices import choose
from lanewise_lanes.batch.shared import SharedWriter
from lanewise_lanes.errors import Halt
from lanewise_lanes.loading import modules
from lanewise_lanes.loading.job import Job
from lanewise_lanes.pool.calls import CallRunner
from lanewise_lanes.pool.messages import CHOOSE, CONTROL, INSPECT, RESET, STEER, News, Opening
from lanewise_lanes.pool.packing import Packer
from lanewise_lanes.pool.replays import Drafts
from lanewise_lanes.pool.stepper import PoolStepper
from lanewise_lanes.simulators.interface import Inspectable
from lanewise_lanes.system.faults import USER_ERRORS, broken
from lanewise_lanes.system.progress import Phase, Progress
from lanewise_lanes.wire.channel import Channel, channel_path
from lanewise_lanes.wire.link import JobEnded, Link
from lanewise_lanes.wire.messages import FromLane, ToLane
from lanewise_lanes.wrappers.assembly import AsyncRunner, assemble, load_simulator

# Waking a sleeping core takes as long as a cheap step. So while commands come this quickly, a
# lane stays awake for the next, and gives way to anything else that can run.
_AWAKE_SECONDS = 0.001


class PoolLoop:
    """Answers a pool's commands for one job, until the pool is closed."""

    def __init__(
        self, link: Link[ToLane, FromLane], progress_path: str, shared: SharedWriter
    ) -> None:
        self._link = link
        self._channel = Channel.connect(channel_path(progress_path))
        self._progress_path = progress_path
        self._progress = Progress(progress_path)
        self._shared = shared
        self._wait_for = AsyncRunner()
        self._commands: deque[list[Any]] = deque()
        self._warnings: dict[str, None] = {}
        self._waited = _AWAKE_SECONDS  # for the latest command

    def play(self, job: Job) -> None:
        with closing(self._channel), closing(self._wait_for), suppress(JobEnded):
            try:
                with modules.evaluation(job.sources):
                    self._send([None, None, self._open(job, self._receive()[2])])
                    while True:
                        self._answer(*self._receive())
            except (*USER_ERRORS, Halt) as error:
                self._send([None, None, {"broken": broken(error)["cause"]}])
                while True:
                    self._receive()
            finally:
                if hasattr(self, "_stepper"):
                    self._stepper.slots.close_all()

    def _open(self, job: Job, opening: Opening) -> News:
        slots = range(*opening["slots"])
        self._progress = progress = Progress(self._progress_path, len(slots), len(slots))
        job = dataclasses.replace(job, slots=len(slots))
        recipe = job.unpack(job.env, "environment")
        loaded = load_simulator(job, recipe, len(slots), progress)
        assembly = assemble(job, recipe, loaded, self._warn, self._wait_for)
        simulator, self._scores = assembly.simulator, assembly.scores
        self._inspected = simulator if isinstance(simulator, Inspectable) else None
        stepper = PoolStepper(job, assembly, self._warn, self._shared.allocate)
        self._stepper, self._packer = stepper, Packer(stepper, self._inspected, self._shared)
        self._calls = CallRunner(simulator, opening["calls"], slots)
        stepper.slots.on_build = self._calls.redo
        stepper.open(opening)
        if job.pool and job.pool.replay_share:
            stepper.drafts = Drafts(job.pool, slots, self._calls.kept)
        return {"seats": simulator.traits.seats, "facts": dict(simulator.traits.facts)}

    def _answer(self, verb: int, rows: list[int] | None, value: Any) -> None:
        stepper = self._stepper
        if verb == CONTROL:
            stepper.controls = value
            return self._inspected.want_reward_parts(value["debug"]) if self._inspected else None
        if verb in (STEER, INSPECT):
            return self._send(
                [None, None, self._steer(value) if verb == STEER else self._inspect()]
            )
        started = chosen = perf_counter()
        if verb == RESET:
            stepper.restart(rows, *value)
        elif verb == CHOOSE:
            actions, log_probs = self._choose(rows, value)
            chosen = perf_counter()
            stepper.step(rows, actions)
            stepper.news.update(actions=actions, log_probs=log_probs)
        else:
            stepper.step(rows, value and read_actions(*value))
        stepped = perf_counter()
        reply = self._packer.pack(rows)
        if stepper.controls["timing"]:
            stepper.news["seconds"] = [chosen - started, stepped - chosen, perf_counter() - stepped]
        self._send(reply)

    def _choose(self, rows: list[int] | None, parts: Any) -> tuple[list[Any], Any]:
        table, own = self._stepper.table, rows or slice(None)
        keys = tuple(np.maximum(each[own], 0) for each in (table.seeds, table.seats, table.steps))
        masks = None if table.masks is None else table.masks[own]
        return choose(self._stepper.action_space, parts, masks, keys)

    def _steer(self, number: int) -> News:
        stepper = self._stepper
        stepper.slots.close_spent()
        self._progress.note(Phase.LOADING)
        call, rows = self._calls.run(number, stepper.slots.build)
        for row in rows:
            if call and stepper.drafts and stepper.is_playing[row]:
                stepper.drafts.note_call(row, call)
        return {}

    def _inspect(self) -> News:
        found: list[dict[str, Any]] = [{} for _ in self._stepper.is_playing]
        for row in self._stepper.slots.used.union(self._stepper.playing):
            found[row] = self._inspected.inspect(row) if self._inspected else {}
            found[row]["first"] = self._scores.score(row)["first"] if self._scores else 0
        return {"rows": found}

    def _send(self, reply: list[Any]) -> None:
        if self._warnings:
            reply[2]["warnings"], self._warnings = list(self._warnings), {}
        self._channel.send(reply)
        while self._channel.unsent:
            self._sleep()
            self._channel.flush()

    def _receive(self) -> list[Any]:
        self._tick()
        commands, started = self._commands, perf_counter()
        awake_until = started + _AWAKE_SECONDS if self._waited < _AWAKE_SECONDS else 0.0
        while not commands:
            if perf_counter() < awake_until:
                os.sched_yield()
                commands.extend(self._channel.receive())
            else:
                self._sleep()
        self._waited = perf_counter() - started
        return commands.popleft()

    def _sleep(self) -> None:
        """Wait until the channel is ready, and take the commands that have come."""
        link = self._link
        if link.wait(self._tick, self._channel) and link.receive(self._tick)["type"] == "stop":
            raise JobEnded
        self._commands.extend(self._channel.receive())

    def _tick(self) -> None:
        self._progress.note(Phase.WAITING)

    def _warn(self, text: str) -> None:
        self._warnings[text] = None
