"""Play `--search`, confirm what it finds on fresh seeds, and film one failure."""

from __future__ import annotations

import logging
import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from lanewise.calls.picking import fresh_seeds
from lanewise.driver.recorder import Recorder
from lanewise.driver.run import Play, Run
from lanewise.experiment.identity import is_replayable
from lanewise.experiment.names import stored, task_subfolder
from lanewise.plan.search import mildest_of
from lanewise.plan.task import Task, under
from lanewise.results import Result, in_plan_order
from lanewise.settings.ranges import Ranges
from lanewise.settings.seeds import SeedList
from lanewise.statistics.intervals import wilson_interval
from lanewise.store.own_files import SEARCH, refuse_others
from lanewise.store.reading import read_run
from lanewise.store.record import Record
from lanewise.store.schema import Entry
from lanewise.store.search import FORMAT, Finding, Searched
from lanewise.store.sweeps import CONFIRMATION
from lanewise_lanes.errors import InputError, LanewiseError, RunError
from lanewise_lanes.system.episode_files import VIDEOS, kept_path

log = logging.getLogger("lanewise")

_FRESH_SEEDS = 50


class SearchRun:
    """One call of `--search`. `play` does all of it."""

    def __init__(
        self,
        tasks: Sequence[Task],
        name: str,
        on_record: Callable[[Record], object] | None = None,
        outputs: Sequence[str] = (),
    ) -> None:
        """`name` is for a new folder, if the settings give none."""
        self.settings = tasks[0].settings
        self.search = Run(tasks, Recorder(on_record=on_record, new_name=name), outputs=outputs)
        self.current = f"searching {name}", self.search  # the run in play, and what to call it
        self.result: Result | None = None
        self._on_record, self._outputs = on_record, outputs

    async def play(self, play: Play) -> None:
        if self.settings.out:
            refuse_others(Path(self.settings.out), [SEARCH])
        await play(self.search)
        folder = self.search.recorder.path
        assert folder is not None
        tasks = self._found_tasks(folder / CONFIRMATION)
        records: list[Record] = []
        recorder = Recorder(records.append, on_record=self._on_record)
        self.current = "on fresh seeds", (fresh := Run(tasks, recorder, outputs=self._outputs))
        await play(fresh)
        records, found = in_plan_order(records), {}
        for task in tasks:
            done = [record for record in records if record.task == task.name and not record.fault]
            found[task.name] = await self._finding(play, task, fresh.totals[task.name].entry, done)
        searched = Searched(format=FORMAT, found=found, confirmation=CONFIRMATION)
        searched.write(folder)
        assert fresh.summary is not None
        assert recorder.run is not None
        self.result = Result(records, fresh.summary, recorder.path, recorder.run, searched)

    def _found_tasks(self, out: Path) -> list[Task]:
        """Return each task under the condition that was found, on seeds that had no part in it."""
        tasks, changes = [], {"seed": None, "episodes": None, "trace": None, "out": str(out)}
        for name, run in self.search.tasks.items():
            if not run.totals.done:
                raise RunError(f"every episode of {name} ended as an error, so nothing was found")
            found = self.search.searches[name].found
            fresh = fresh_seeds(run.task.settings, run.totals.seats)
            seeds = SeedList(fresh[number] for number in range(min(len(fresh), _FRESH_SEEDS)))
            noted = {**run.task.noted, "found": stored(found)}
            tasks.append(replace(under(run.task, found, seeds=seeds, **changes), noted=noted))
        with suppress(InputError):  # a longer search may have found something else
            earlier = [(entry.found, entry.seeds) for entry in read_run(out).tasks]
            if earlier != [(task.noted["found"], str(task.settings.seeds)) for task in tasks]:
                anew = {"overwrite": True, "resume": False}
                return [replace(t, settings=replace(t.settings, **anew)) for t in tasks]  # type: ignore[arg-type]
        return tasks

    async def _finding(self, play: Play, task: Task, entry: Entry, done: list[Record]) -> Finding:
        searching, searched = self.search.searches[task.name], self.search.totals[task.name]
        failures = [record for record in done if not record.success]
        seeds = len({record.seed for record in done})  # the games of one seed are one sample
        interval = wilson_interval(len(failures) / len(done) * seeds, seeds) if done else None
        replay = video = None
        if failures:
            video = await _film(play, task, failures[0].episode)
        if failures and is_replayable(entry):
            words = ["lanewise", "replay", str(task.settings.out)]
            words += ["--task", task.name] if task.place else []
            replay = shlex.join([*words, "--episode", str(failures[0].episode)])
        return Finding(
            condition=stored(searching.found),
            mildest=mildest_of(Ranges(searched.entry.sample)),
            searched=searched.done + searched.errors,
            failed_in_search=searching.failures,
            fresh_episodes=len(done),
            fresh_failures=len(failures),
            ci95=interval,
            confirmed=bool(interval and interval[0] > 0.5),
            replay=replay,
            video=video,
        )


async def _film(play: Play, task: Task, episode: int) -> str | None:
    """Play the episode again before a camera. Return the video's path in the search's folder."""
    assert task.settings.out is not None
    folder = Path.cwd() / task.settings.out
    path = kept_path(VIDEOS, task_subfolder(task.name, task.place), episode)
    if not (folder / path).exists():
        recorder = Recorder(quiet=True)
        recorder.lanes_folder = str(folder)
        alone = {"out": None, "resume": False, "record_trajectories": False, "self_check": False}
        try:
            filmed = under(task, {}, video="all", retries=0, **alone)
            await play(Run([filmed], recorder, only=[episode]))
        except LanewiseError as error:
            recorder.warnings.insert(0, str(error))
        if not (folder / path).exists():
            why = next(iter(recorder.warnings), "it gave no picture")
            log.warning("there is no video of %s: %s", task.name, why)
            return None
    return str(Path(CONFIRMATION, path))
