"""A lane's loop for one task: play the episodes that the driver grants, and report them."""

from __future__ import annotations

import copy
import time
from dataclasses import replace

from lanewise_lanes.adapters.chain import AdapterChain
from lanewise_lanes.agents import loading
from lanewise_lanes.agents.guards import runner_for
from lanewise_lanes.agents.inspection import has_row_state
from lanewise_lanes.batch.runner import AgentRunner
from lanewise_lanes.batch.shared import SharedWriter
from lanewise_lanes.batch.table import Table
from lanewise_lanes.errors import Halt, InputError
from lanewise_lanes.loading import modules
from lanewise_lanes.loading.job import (
    ANY_HORIZON,
    DEFAULT_BATCH_SIZE,
    EnvRecipe,
    Job,
    OpponentInDriver,
)
from lanewise_lanes.loading.packages import LoadedPackages
from lanewise_lanes.process.asking import AgentInLane, AgentOutside
from lanewise_lanes.process.pictures import PictureTaker
from lanewise_lanes.process.reporter import Reporter
from lanewise_lanes.process.review import Review
from lanewise_lanes.stepping.groups import Group, places_for
from lanewise_lanes.stepping.sizing import BuildCosts, Sizer, most_slots
from lanewise_lanes.stepping.slots import Kept, Shelf
from lanewise_lanes.stepping.stepper import Stepper
from lanewise_lanes.stepping.waves import stepper_for
from lanewise_lanes.system.faults import USER_ERRORS, broken
from lanewise_lanes.system.lane_files import picture_path
from lanewise_lanes.system.progress import PHASE, Phase, Progress
from lanewise_lanes.system.stopwatch import (
    RESETS,
    SIMULATOR,
    TRANSPORT,
    WAITING,
    Stopwatch,
    TracingStopwatch,
)
from lanewise_lanes.system.threads import set_torch_grad
from lanewise_lanes.wire.channel import Channel, channel_path
from lanewise_lanes.wire.link import JobEnded, Link
from lanewise_lanes.wire.messages import FromLane, Grants, Reply, Space, ToLane, in_parts
from lanewise_lanes.wire.rules import refuse_moving_rows, refuse_shared_rows, seat_tickets
from lanewise_lanes.wire.spaces import describe
from lanewise_lanes.wrappers.assembly import AsyncRunner, assemble, load_simulator
from lanewise_lanes.wrappers.probe import WithProbe
from lanewise_lanes.wrappers.video import VideoWriter

# The time between polls for a message, with a slot free and with none. Each is a system call.
_POLL_SECONDS = 0.001, 0.05
_ANSWER_MS = 20


class EvaluationLoop:
    """Plays one evaluation job: starts episodes, gets actions, steps, and reports endings."""

    def __init__(
        self, link: Link[ToLane, FromLane], progress_path: str, shared: SharedWriter, shelf: Shelf
    ) -> None:
        self._link = link
        self._shared = shared
        self._shelf = shelf
        self._progress_path = progress_path
        self._progress = Progress(progress_path)
        self._wait_for = AsyncRunner()
        self._warnings: set[str] = set()
        self._sent_built = self._agent_has_spaces = False
        self._driver_sizes_lanes = self._owes_size = False

    def play(self, job: Job) -> None:
        self._stopwatch = TracingStopwatch() if job.trace else Stopwatch()
        self._outside, self._opponent = (
            AgentOutside(
                channel_path(self._progress_path), self._shared, self._stopwatch, self._wait
            )
            for _ in range(2)
        )
        try:
            with modules.evaluation(job.sources):
                self._load(job)
                try:
                    self._run()
                except JobEnded:
                    self._shelve()
                finally:
                    self._pictures.close()
                    if self._shelf.kept is None:
                        self._stepper.slots.close_all()
        except USER_ERRORS as error:
            self._give_up(broken(error))
        except Halt as error:
            self._give_up({"type": "halt", "text": str(error)})
        finally:
            self._wait_for.close()
            self._outside.close()
            self._opponent.close()

    def _run(self) -> None:
        stepper, agent, stopwatch, last_poll = self._stepper, self._agent, self._stopwatch, 0.0
        free, spent, outside = stepper.slots.free, stepper.slots.spent, self._outside
        while True:
            if free and stepper.queue:
                self._start_episodes()
            # A failed reset frees a slot, so there may be more to start without waiting.
            is_hungry = spent or (free and not self._reporter.is_in_vain)
            has_endings = bool(is_hungry and (stepper.outcomes or stepper.failures))
            if has_endings or self._owes_size or self._reporter.returned is not None:
                self._report()
            for group in stepper.groups.all:
                if group.attempts and not group.asked:
                    self._ask(group)
            if not (has_endings or agent.answers):
                if outside.is_away:
                    outside.listen()
                else:
                    self._receive()
            if (now := time.monotonic()) - last_poll > _POLL_SECONDS[not free]:
                last_poll = now
                self._link.check_driver()
                while self._link.has_message():
                    self._receive()
            if agent.answers:
                stopwatch.switch(SIMULATOR)
                number, reply = agent.answers.popleft()
                stepper.advance(stepper.groups.all[number], reply)
                if has_grown := self._sizer.after_round():
                    takes_turns = (
                        not outside.shares_core or self._loaded.simulator.traits.is_batched
                    )
                    stepper.resize(self._sizer.slots, takes_turns)
                # A short episode's outcome may wait a little, to share a report with others.
                is_due = stepper.outcomes and not self._reporter.may_hold()
                if has_grown or is_due or stepper.failures or stopwatch.is_full:
                    # It is faster if the new slots' episodes start together.
                    self._report(waits=has_grown and len(stepper.queue) < len(free))

    # Loading the job, and leaving it.

    def _load(self, job: Job) -> None:
        self._late_imports = modules.LateImports(job.sources)
        self._packages = LoadedPackages()
        if job.env_key is None:
            self._shelf.close()  # first, to make room for the agent
        recipe = job.unpack(job.env, "environment")
        adapter = None if recipe.adapter is None else AdapterChain(recipe.adapter)
        job = replace(job, slots=job.settings.get("wave") or job.slots)
        chooses_slots, (job, runner) = job.slots is None, self._with_agent(job)
        assert job.batch_size
        assert job.slots
        most = most_slots(job.slots) if chooses_slots and not job.row_state else job.slots
        places = places_for(most, job.batch_size)
        self._progress = progress = Progress(self._progress_path, max(most, job.batch_size), places)
        self._agent = AgentInLane(runner, progress, self._stopwatch) if runner else self._outside
        kept = self._load_slice(job, recipe, most)
        assembly, self._options, self._adapted = self._assembly, recipe.options, adapter is not None
        traits, self._file_writers = assembly.outermost.traits, assembly.file_writers
        self._keeps_rows = job.row_state
        self._seats, self._team = traits.seats, assembly.team.seats if assembly.team else 0
        slots = traits.wave or job.slots
        self._stepper: Stepper = stepper_for(traits)(
            job, assembly, adapter, self._warn, self._shared.allocate
        )
        self._review = Review(assembly, self._stepper, self._warn)
        costs = kept.costs if kept else BuildCosts()
        self._sizer = Sizer(traits, slots, chooses_slots, costs, self._stopwatch)
        outside = self._outside
        self._sizer.agent_is_slow = lambda: runner is None and not outside.shares_core
        if kept:
            self._stepper.slots.take_over(kept.slots)
        self._stepper.resize(self._sizer.slots)
        self._reporter = Reporter(self._stepper, self._file_writers, progress, self._stopwatch)
        self._reporter.is_awaited = job.row_state and runner is None
        self._pictures = PictureTaker(picture_path(self._progress_path), self._stepper, assembly)
        self._link.send(
            {
                "type": "ready",
                "batch_size": job.batch_size,
                "slots": slots,
                "seats": self._seats,
                "team": self._team,
                "facts": dict(traits.facts),
                "any_row": bool(job.any_row),
                "row_state": job.row_state,
                "wave": traits.wave,
                "alters_builds": traits.alters_builds,
                "metrics": list(traits.metrics),
            }
        )

    def _with_agent(self, job: Job) -> tuple[Job, AgentRunner | None]:
        """Load the lane's own agent, if any, and settle what the job has left to it."""
        runner = None
        if job.agent is not None:
            agent = loading.load(job.unpack(job.agent, "agent"))
            set_torch_grad(job.torch_grad)
            checks = job.settings.get("self_check")
            runner = runner_for(agent, job.task, self._wait_for, self._warn, checks)
            job = replace(
                job,
                per_observation=runner.per_observation,
                horizon=loading.declared(agent, "horizon"),
                batch_size=job.batch_size or loading.declared(agent, "batch_size"),
                any_row=loading.claims(agent, "any_row") if job.any_row is None else job.any_row,
                row_state=has_row_state(agent),
            )
        execute = job.settings["execute"]
        if execute and job.horizon != ANY_HORIZON and execute > (job.horizon or 1):
            has = f"a horizon of {job.horizon}" if job.horizon else "no horizon"
            raise InputError(f"--execute is {execute}, but the agent has {has}; lower it")
        refuse_moving_rows(job.row_state, job.any_row)
        wave = job.settings.get("wave")
        batch_size = job.batch_size or wave or DEFAULT_BATCH_SIZE
        refuse_shared_rows(job.row_state, wave, batch_size)
        slots = job.slots or batch_size * (1 if runner else 2)
        slots = min(slots, batch_size) if job.row_state else slots  # one episode to a row
        return replace(job, batch_size=batch_size, slots=slots), runner

    def _load_slice(self, job: Job, recipe: EnvRecipe, most: int) -> Kept | None:
        """Put the slice together, from an earlier task's environments if those are the same."""
        self._key = job.env_key and (job.env_key, job.batch_size, job.slots, most)
        if kept := self._shelf.take(self._key):
            kept.loaded.simulator.watch(self._progress)
        self._loaded = kept.loaded if kept else load_simulator(job, recipe, most, self._progress)
        assembly = assemble(
            job,
            recipe,
            self._loaded,
            self._warn,
            self._wait_for,
            self._ask_opponent,
            self._tell_keys,
        )
        self._probe = WithProbe(assembly.outermost)
        self._assembly = replace(assembly, outermost=self._probe)
        if isinstance(job.opponent, OpponentInDriver):
            traits = self._assembly.outermost.traits
            spaces = describe(traits.observation_space), describe(traits.action_space)
            self._connect(self._opponent, *spaces)
        return kept

    def _shelve(self) -> None:
        """Keep the environments for a later task, unless something is left half done."""
        slots = self._stepper.slots
        if self._key and not (self._stepper.playing or self._stepper.outcomes or slots.spent):
            self._shelf.kept = Kept(self._key, self._loaded, slots, self._sizer.costs)

    # One round.

    def _start_episodes(self) -> None:
        stepper, is_first = self._stepper, not self._sent_built
        while self._reporter.is_unanswered and self._link.has_message():
            self._receive()  # another lane may want these episodes
        self._stopwatch.switch(RESETS)
        self._review.before_starts()
        started, assigned = time.perf_counter(), stepper.assign()
        if assigned and is_first:
            self._sent_built = True
            self._link.send({"type": "built", "seconds": stepper.slots.building_seconds})
            self._stopwatch.restart()
            self._stopwatch.switch(RESETS)
            self._sizer.start_window()
            stepper.slots.building_seconds = 0.0
        if not stepper.queue:  # so the next report may bring some of another lane's
            self._reporter.is_unanswered = False
        options = {}
        for attempt in assigned if self._options else ():
            index = attempt.grant["episode"] // self._seats % len(self._options)
            options[attempt.slot] = copy.deepcopy(self._options[index])
        new = sum(attempt.slot not in stepper.slots.used for attempt in assigned)
        stepper.reset(assigned, options)
        if new:  # some simulators do their building in their first reset
            self._sizer.note_builds(new, time.perf_counter() - started)
        # Other lanes may be waiting to hear how large a slot is.
        self._owes_size = bool(assigned) and is_first and self._driver_sizes_lanes

    def _ask(self, group: Group) -> None:
        if not self._agent_has_spaces:
            self._agent_has_spaces = True
            seen, traits = self._stepper.observation_space, self._assembly.outermost.traits
            if isinstance(self._agent, AgentOutside):
                self._connect(self._agent, seen, self._stepper.action_space)
            else:
                seen = seen if self._adapted else traits.observation_space
                self._agent.set_up(seen, traits.action_space)
        group.asked = True
        self._agent.ask(group)

    def _connect(self, player: AgentOutside, seen: Space, actions: Space) -> None:
        player.connect()
        self._link.send(
            {
                "type": "spaces",
                "observation_space": seen,
                "action_space": actions,
                "for_opponent": player is self._opponent,
            }
        )

    def _ask_opponent(self, table: Table, alone: bool) -> Reply:
        """Ask the driver's opponent for actions and wait, in the middle of a step or a reset."""
        with self._progress.aside(Phase.WAITING):
            reply = self._opponent.ask_and_wait(table, alone)
        is_reset = self._progress.header[PHASE] == Phase.RESETTING_TOGETHER
        self._stopwatch.switch(RESETS if is_reset else SIMULATOR)
        return reply

    # Messages.

    def _report(self, waits: bool = False) -> None:
        """Send a report. With `waits`, also take the grants with which the driver answers it."""
        self._stopwatch.switch(TRANSPORT)
        report = self._reporter.take()
        report["sync"] |= waits
        self._probe.add_to(report)
        self._sizer.episodes_ended += len(report["outcomes"])
        report["first_slot_bytes"], self._owes_size = self._sizer.costs.first_bytes, False
        tickets = [ending["ticket"] for ending in (*report["outcomes"], *report["failures"])]
        self._agent.forget(seat_tickets(tickets, self._team))
        if imported := self._late_imports.news():
            report["imported"] = imported
        if tickets and (loaded := self._packages.news()):  # it is slow, and only records need it
            report["loaded"] = loaded
        for part in in_parts(report):
            self._link.send(part)
        # An agent that merges lanes' rows would wait for those of episodes that have ended.
        is_quick = self._agent is not self._outside or self._outside.shares_core
        self._reporter.is_unanswered = is_quick and bool(tickets) and not self._keeps_rows
        if report["sync"]:  # closing an environment may crash, so the driver must have it first
            while self._receive() != "synced":
                pass
            self._stopwatch.switch(RESETS)
            self._stepper.slots.close_spent()

    def _wait(self, channel: Channel) -> None:
        self._stopwatch.switch(WAITING)
        self._tick()
        # A quick agent answers at once, and listening to the driver too would slow each round.
        is_ready = self._outside.shares_core and not channel.unsent and channel.wait(_ANSWER_MS)
        if not is_ready and self._link.wait(self._tick, channel):
            self._receive()
        self._stopwatch.switch(TRANSPORT)

    def _receive(self) -> str:
        self._stopwatch.switch(WAITING)
        message = self._link.receive(self._tick)
        self._stopwatch.switch(TRANSPORT)
        if message["type"] == "grants":
            self._take_grants(message)
        elif message["type"] == "check":
            self._review.at_the_end(message["seconds"])
            self._link.send({"type": "checked"})
        elif message["type"] == "picture":
            self._pictures.take()
        elif message["type"] == "stop":
            raise JobEnded
        return message["type"]

    def _take_grants(self, message: Grants) -> None:
        self._stepper.enqueue(message["grants"])
        self._reporter.is_unanswered = False
        self._probe.orders = message.get("probe", ())
        self._review.obey(message)
        self._driver_sizes_lanes = "lanes" in message
        self._sizer.lanes = message.get("lanes") or 1
        self._sizer.episodes_left = message.get("left", 0)
        if (most := message.get("most_slots")) and not self._sent_built:
            self._stepper.resize(self._sizer.limit_to(most))
        if count := message.get("give_back"):
            self._reporter.give_back(count, message.get("least_work"))
        for writer in self._file_writers:
            writer.run_folder = message["folder"] or ""
            if isinstance(writer, VideoWriter):
                writer.is_on = message.get("film", True)

    def _tick(self) -> None:
        self._progress.note(Phase.WAITING)

    def _warn(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.add(text)
            self._link.send({"type": "notice", "text": text})

    def _tell_keys(self, keys: list[str]) -> None:
        self._link.send({"type": "info_keys", "keys": keys})

    def _give_up(self, message: FromLane) -> None:
        self._link.send(message)
        while self._link.receive(self._tick)["type"] != "stop":
            pass
