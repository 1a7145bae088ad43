"""Play a run's tasks in order, starting each when the one before frees a lane."""

from __future__ import annotations

import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack, closing, nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anyio

from lanewise.concurrency import in_background, task_group
from lanewise.driver.listeners import usual_listeners
from lanewise.driver.loading import environment_keys, tasks_to_try, with_lanes_and_agents
from lanewise.driver.probing import keep_probe
from lanewise.driver.recorder import Recorder
from lanewise.driver.self_check import SelfChecking
from lanewise.driver.task_run import TaskRun
from lanewise.driver.watchers import tell_watchers
from lanewise.experiment.loaded import package_versions
from lanewise.experiment.objects import copy_for_lanes
from lanewise.experiment.opened import OpenedFiles
from lanewise.experiment.snapshot import Contents, Snapshot
from lanewise.inference.local import LocalAgent
from lanewise.inference.placement import AgentsInDriver
from lanewise.lanes.cores import default_lanes
from lanewise.lanes.source import LaneSource, open_lanes
from lanewise.plan.launch import inheriting
from lanewise.plan.task import Task
from lanewise.statistics.totals import TaskTotals
from lanewise.store.schema import Entry, RunFile
from lanewise.store.summary import HowItRan, Seconds, Summary
from lanewise.store.timings import batch_summary, time_summary
from lanewise_lanes.errors import InputError, RunError
from lanewise_lanes.loading import modules
from lanewise_lanes.loading.journal import watching

if TYPE_CHECKING:
    from lanewise.driver.parts import Part, Searching

log = logging.getLogger("lanewise")

Play = Callable[["Run"], Awaitable[None]]  # plays a run on some lanes


async def _always_room() -> None:
    pass


class Run:
    """One evaluation of one agent, on a task or a suite. `play` does all of it."""

    def __init__(
        self,
        tasks: Sequence[Task],
        recorder: Recorder,
        wait_for_room: Callable[[], Awaitable[None]] = _always_room,
        only: Sequence[int] | None = None,
        outputs: Sequence[str] = (),
    ) -> None:
        """Prepare a run of the tasks, or of `only` those episodes of the plan.

        Lanes wait on `wait_for_room` while records pile up. `outputs` are other files that the
        caller writes, so that they are not taken for the run's inputs.
        """
        if tasks[0].place and (out := tasks[0].settings.out) and not tasks[0].settings.overwrite:
            from lanewise.plan.gaining import fitted_to_folder

            tasks = fitted_to_folder(tasks, Path(out))
        keyed = zip(tasks, environment_keys(tasks), strict=True)
        self.tasks = {task.name: TaskRun(task, recorder, key) for task, key in keyed}
        self._checks = {name: SelfChecking() for name in self.tasks}
        self.searches: dict[str, Searching] = {}  # by task
        for name, task in self.tasks.items():
            task.listen(self._checks[name], *usual_listeners(recorder))
            if task.task.settings.search:
                from lanewise.driver.parts import Searching

                task.listen(self.searches.setdefault(name, Searching()))
        self.recorder = recorder
        recorder.expect(tasks)
        self.settings = tasks[0].settings
        self.summary: Summary | None = None  # set at the end, if the run was opened for a score
        self._wait_for_room = wait_for_room
        self._only = only
        self._outputs = outputs
        self._is_open = False
        self._snapshot: Snapshot  # from the start of `play`
        self._advice: dict[str, str | None] = {}  # by task
        self._remarks: set[str] = set()
        self._created = time.monotonic()

    @property
    def totals(self) -> dict[str, TaskTotals]:
        return {name: task.totals for name, task in self.tasks.items()}

    @property
    def first_reset(self) -> float | None:
        return min(filter(None, (task.first_reset for task in self.tasks.values())), default=None)

    async def play(
        self,
        lanes: LaneSource,
        agents_in_use: dict[int, LocalAgent],
        snapshot: Snapshot | None = None,
    ) -> None:
        """Play every task. However that ends, the folder gets the summary of what is done.

        Runs that are to be ranked against each other share one `snapshot`.
        """
        is_finished = False
        try:
            with (
                self.recorder.secrets.hidden_in_errors(),
                closing(AgentsInDriver(agents_in_use)) as agents,
            ):
                if snapshot is None:
                    snapshot = Snapshot(lanes.local.folder, [self.settings.trace, *self._outputs])
                    agents.callback(snapshot.close)
                self._snapshot = snapshot
                await self._take_snapshot(snapshot, agents)
                async with (
                    lanes.expecting([(each.task, each.contents) for each in self.tasks.values()]),
                    in_background(
                        self.recorder.sync_often,
                        partial(tell_watchers, list(self.tasks.values()), self.recorder),
                    ),
                ):
                    try:
                        await self._play_tasks(lanes, agents)
                    finally:
                        if any(task.env_key for task in self.tasks.values()):
                            await lanes.local.close_kept_environments()
            is_finished = True
        except InputError as error:
            if any(task.tally.played for task in self.tasks.values()):
                raise RunError(str(error)) from None  # too late to be bad input
            raise
        finally:
            with anyio.CancelScope(shield=True), closing(self.recorder):
                if self._is_open:
                    for task in self.tasks.values():
                        task.close()
                    # A failure to write the summary must not hide the error that ended the run.
                    with nullcontext() if is_finished else suppress(RunError):
                        await anyio.to_thread.run_sync(self._summarise)

    async def _play_tasks(self, lanes: LaneSource, agents: AgentsInDriver) -> None:
        if len(self.tasks) > 1:  # run.json needs every entry, and a bad task should fail early
            entries, tried = [], tasks_to_try([each.task for each in self.tasks.values()])
            for name, task in self.tasks.items():
                async with with_lanes_and_agents(
                    task,
                    lanes,
                    agents,
                    self._wait_for_room,
                    1,
                    lambda: None,
                    self._note,
                    name in tried,
                ) as entry:
                    entries.append(entry)
            await self._open(entries)
        async with task_group() as playing:
            for task in self.tasks.values():
                if self.searches or not (self._is_open and task.is_over):
                    playing.start_soon(self._play_task, task, lanes, agents, spare := anyio.Event())
                    await spare.wait()

    async def _play_task(
        self, task: TaskRun, lanes: LaneSource, agents: AgentsInDriver, spare: anyio.Event
    ) -> None:
        """Play one task to its end. `spare` is set as soon as it has a lane to spare."""
        self._remark_on(task.task)
        most = len(self._only or ()) or task.task.settings.episode_count
        is_trial = not (self._is_open or self._only) and bool(tasks_to_try([task.task]))
        async with with_lanes_and_agents(
            task, lanes, agents, self._wait_for_room, most, spare.set, self._note, is_trial
        ) as entry:
            if not self._is_open:
                await self._open([entry])
            task.timings.batch_size = task.totals.entry.batch_size
            task.timings.trace = self.recorder.trace
            if not (has_parts := task.settle_parts()) and not task.totals.is_stopped:
                await self._play_loaded(
                    task, self._checks[task.task.name], lanes, self._only is None
                )
                self._advice[task.task.name] = _advice(task, lanes)
        if has_parts:
            from lanewise.driver.parts import play_in_parts

            count = max(lanes.count_for(task.task.settings), 1)
            play = partial(self._play_part, lanes, agents)
            if searching := self.searches.get(task.task.name):
                await searching.play(task, count, play)
            else:
                episodes = self._only or range(task.totals.entry.episodes)
                await play_in_parts(task, episodes, count, play)
        spare.set()

    async def _play_loaded(
        self, task: TaskRun, check: SelfChecking, lanes: LaneSource, checks_at_end: bool
    ) -> None:
        task.begin(task.request.own_lanes if lanes.cluster else 0)
        await check.hold_until_over(task)
        task.timings.add_last_waits(task.lanes)
        await check.check_at_end(task, len(self.tasks), may_start=checks_at_end)
        for _ in task.abandon_rest():
            await anyio.lowlevel.checkpoint()

    async def _play_part(
        self, lanes: LaneSource, agents: AgentsInDriver, part: Part, most_lanes: int
    ) -> None:
        most, journal = (
            min(most_lanes, len(part.episodes)),
            self.tasks[part.task.name].contents.journal,
        )
        part.contents = replace(self._snapshot.take(part.task.needs), journal=journal)
        is_first = self._only is None and not part.tally.played
        # Agents that only this part has are let go with it, as there may be one for each episode.
        with closing(agents.apart()) if part.has_own_players else nullcontext(agents) as own:
            async with with_lanes_and_agents(
                part, lanes, own, self._wait_for_room, most, lambda: None, lambda _: None
            ) as entry:
                part.open(entry, part.episodes)
                await self._play_loaded(part, part.check, lanes, is_first)

    async def _take_snapshot(self, snapshot: Snapshot, stack: ExitStack) -> None:
        """Fix the run's code, files and variables, until `stack` closes."""
        tasks, recorder = list(self.tasks.values()), self.recorder
        for task in tasks:
            take = partial(snapshot.take, task.task.needs)
            task.contents = await anyio.to_thread.run_sync(take, abandon_on_cancel=True)
            for label, needs in task.task.sampling.needs.items() if task.task.sampling else ():
                take = partial(snapshot.take, needs)
                own = await anyio.to_thread.run_sync(take, abandon_on_cancel=True)
                _include(task.contents, label, own)
        inputs = [each for task in tasks for each in task.contents.paths_of("")]
        sources = {k: v for task in tasks for k, v in task.contents.sources.items()}
        values = {k: v for task in tasks for k, v in task.task.needs.values.pickles.items()}
        recorder.opened = OpenedFiles(snapshot, sources, recorder.warn, self.settings.resume)
        for task in tasks:
            task.contents.journal = recorder.opened.journal
            recorder.opened.expect(task.task.name, task.contents.made_weights)

        @stack.callback
        def warn_of_changes() -> None:
            for text in snapshot.changes(inputs):
                recorder.warn(text)

        # A program that runs none of the user's code for us is spared the cost of being watched.
        players = [each for task in tasks for each in (task.task.player, task.task.opponent)]
        runs_here = any(
            each and not (each.resolved.is_served or each.lane_copy) for each in players
        )
        stack.enter_context(watching(inputs, recorder.opened.journal if runs_here else None))
        stack.enter_context(inheriting(tasks[0].task.environ))
        stack.enter_context(modules.with_values(values))
        stack.enter_context(modules.evaluation(sources))

    async def _open(self, entries: list[Entry]) -> None:
        """Give each task its entry, and the records that are already done in the run folder."""
        recorder, tasks, kept = self.recorder, self.tasks.values(), 0
        versions = package_versions()
        recorder.run = RunFile(tasks=entries, on_error=self.settings.on_error, versions=versions)
        assert recorder.opened is not None
        await anyio.to_thread.run_sync(recorder.opened.update, entries)
        others: dict[Any, Any] = {}
        for task, entry in zip(tasks, entries, strict=True):
            if entry.until_width or entry.against:
                from lanewise.driver.stopping import Stopping

                task.listen(await anyio.to_thread.run_sync(Stopping, task, entry, others))
            if recorder.has_folder(self.settings):
                keep_probe(task)
            task.open(entry, self._only)
        for kept, record in enumerate(recorder.open(self.settings), 1):
            self.tasks[record.task].keep(record)
            if not kept % 1000:
                await anyio.lowlevel.checkpoint()
        if not recorder.lanes_folder and any(
            each.task.settings.record_trajectories or each.task.settings.video for each in tasks
        ):
            raise InputError(
                "saving trajectories or videos needs out=, a run folder to save them in"
            )
        if kept and not recorder.quiet:
            planned = sum(entry.episodes for entry in entries)
            log.info("resuming %s: %d of %d are done", recorder.path, kept, planned)
        if recorder.trace is not None:
            recorder.trace.begin()
        self._is_open = True

    def _note(self, text: str) -> None:
        if not self.recorder.quiet:
            log.info("%s", text)

    def _remark_on(self, task: Task) -> None:
        for remark in task.needs.remarks():
            if remark not in self._remarks:  # a task's conditions all have the same
                self._remarks.add(remark)
                self.recorder.say(remark)

    def _summarise(self) -> None:
        from lanewise.statistics.summary import summarise

        recorder, first_reset = self.recorder, self.first_reset or time.monotonic()
        recorder.warn_of_listeners()
        if self.searches:
            return  # its episodes were chosen to fail, and enter no score
        timings = [task.timings for task in self.tasks.values()]
        longest = max(self.tasks.values(), key=lambda task: task.timings.lane_seconds)
        hint = self._advice.get(longest.task.name)
        if hint and len(self.tasks) > 1:
            hint = f"{longest.task.name}: {hint}"
        how_it_ran = HowItRan(
            seconds=Seconds(
                startup=first_reset - self._created,
                stepping=max(recorder.last_record_time - first_reset, 0.0),
            ),
            time=time_summary(timings),
            advice=hint,
            placement=longest.timings.placement,
            batches=batch_summary(timings),
            warnings=recorder.warnings,
        )
        self.summary = summarise(self.totals, how_it_ran)
        for text in self.summary.warnings:  # some are known only from the whole score
            recorder.warn(text, lasts=False)
        if recorder.folder is None:
            return
        without_success = [
            totals.entry
            for name, totals in self.totals.items()
            if self.tasks[name].task.settings.video == "failures" and not totals.reported
            if totals.done + totals.errors == totals.wanted
        ]
        if without_success:
            recorder.folder.keep_videos_of_errors(without_success)
        recorder.folder.write_summary(self.summary)


async def run_on_new_lanes(run: Run) -> None:
    async with open_lanes(run.settings) as lanes:
        await run.play(lanes, {})


def _include(contents: Contents, label: str, other: Contents) -> None:
    """Count the code and files that one listed value of `--sample` names among the task's."""
    known = {**contents.sha256, **contents.inputs}
    for role, digest in {**other.sha256, **other.inputs}.items():
        if known.get(role) != digest:
            contents.inputs[f"{label} {role}"] = digest
    contents.sources.update(other.sources)
    contents.packages.update(other.packages)
    contents.paths[label] = list(other.paths_of(""))
    contents.unidentified += [
        each for each in other.unidentified if each not in contents.unidentified
    ]


def _advice(task: TaskRun, lanes: LaneSource) -> str | None:
    from lanewise.reports.advice import Circumstances, advice

    settings = task.task.settings
    assert task.request.ready is not None
    is_local = not (lanes.cluster or lanes.joined or settings.in_process)
    spare_cores = default_lanes(settings.threads) - lanes.count_for(settings) if is_local else 0
    agent = task.task.player.resolved
    is_movable = not (agent.is_served or settings.lane_python)
    if lanes.joined and not agent.is_named:
        is_movable = False  # remote lanes cannot be sent an object
    traits = task.agent and task.agent.traits
    circumstances = Circumstances(
        seconds=time.monotonic() - (task.first_reset or time.monotonic()),
        episodes=task.tally.played,
        lanes=task.timings.lanes,
        spare_cores=max(spare_cores, 0),
        slots=task.request.ready["slots"],
        any_row=bool(task.totals.entry.any_row),
        could_run_in_lanes=is_movable and task.agent is not None,
        row_state=bool(task.request.ready.get("row_state")),
        has_own_batch_size=bool(traits and traits.batch_size),
        can_be_copied=partial(_can_be_copied, task.task),
    )
    return advice(task.timings, circumstances)


def _can_be_copied(task: Task) -> bool:
    try:
        copy_for_lanes(task.player.recipe, task.settings)
    except InputError:
        return False
    return True
