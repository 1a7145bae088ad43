"""Play stored episodes again: one to debug it, or a sample to see that the answer is the same."""

from __future__ import annotations

import copy
import logging
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import anyio
from msgspec import structs

from lanewise.driver.recorder import Recorder
from lanewise.driver.run import Play, Run
from lanewise.driver.task_run import TaskRun
from lanewise.experiment.devices import device_played_on
from lanewise.experiment.identity import EXPERIMENT_SETTINGS, identities, is_replayable
from lanewise.experiment.loaded import package_versions
from lanewise.experiment.names import task_subfolder
from lanewise.experiment.opened import look_again
from lanewise.experiment.snapshot import Snapshot
from lanewise.plan.task import Task, make_task, under
from lanewise.reports.notebook import tables_html
from lanewise.results import Result
from lanewise.scoring import read_summary
from lanewise.settings import Settings, secrets
from lanewise.settings.kinds import Use, checked_values, is_whole, options_of
from lanewise.store.reading import read_records, read_run, task_named
from lanewise.store.record import Record
from lanewise.store.upgrade import as_played
from lanewise_lanes.errors import InputError, suggest
from lanewise_lanes.system.episode_files import VIDEOS, is_kept_file, kept_path

log = logging.getLogger("lanewise")


SAMPLE, MOST_SAMPLED = 8, 10**6
_OVERRIDES = options_of(Settings, Use.REPLAY).keys()
_OF_SECRETS = ("secret", "agent", "env_var")

_ALONE_FRESH = {"slots": 1, "fresh_env": True}
_ALONE_REUSED = {"slots": 1, "fresh_env": False}
_IN_FIXED_ROWS = {**_ALONE_FRESH, "any_row": False}  # or a lone episode always gets row 0
_TOGETHER_FRESH = {"slots": 16, "fresh_env": True}

IGNORES_SEED = (
    "the environment ignores its seed: new environments given one seed and the same actions play "
    "differently. Call super().reset(seed=seed), and draw all randomness from self.np_random."
)
KEEPS_STATE = (
    "the environment keeps state across resets: a used one plays differently from a new one. "
    "Run with --fresh-env, or clear that state in reset."
)
SHARES_GENERATOR = (
    "the environment shares state with those beside it, such as a class attribute or a module's "
    "generator. Run with --slots 1, or keep that state in the instance."
)
RANDOM_AGENT = (
    "the agent is random, or remembers other episodes: it plays one episode in different ways. "
    "Draw from batch.rngs, and keep state in batch.memory."
)
MIXES_ROWS = (
    "the agent mixes rows: its action for one episode depends on the others in the batch. Compute "
    "each row from that row alone (a network in eval mode, state in batch.memory), or run with "
    "--batch-size 1."
)
DEPENDS_ON_ROW = (
    "the agent's output depends on its row in the batch, if only in the last bits, so the claim "
    "of --any-row is false. Run with --no-any-row."
)
UNEXPLAINED = (
    "these episodes play the same every time now, but not as they were recorded. Look for a change "
    "in code, data, library versions, hardware or thread counts."
)


@dataclass(frozen=True)
class TaskVerification:
    """What playing one task's episodes again showed."""

    played: int
    mismatched: list[Record]
    """The stored records of those that played differently."""
    finding: str | None
    """The cause of the mismatches and its fix, or None if there are none."""


@dataclass(frozen=True)
class Verification:
    """What `verify` found, for each task by its name."""

    tasks: dict[str, TaskVerification]

    @property
    def passed(self) -> bool:
        """Whether every episode that was played again matches its record."""
        return not any(task.mismatched for task in self.tasks.values())

    def __bool__(self) -> bool:
        return self.passed  # or `assert verify(run)` could never fail

    def _repr_html_(self) -> str:
        failed_first = sorted(self.tasks.items(), key=lambda item: not item[1].mismatched)
        rows = [[name, f"{own.played:,}", f"{len(own.mismatched):,}"] for name, own in failed_first]
        lines = [f"{name}: {own.finding}" for name, own in failed_first if own.finding]
        lines = lines or ["All episodes played again match their records."]
        return tables_html([[["Task", "Played again", "Differ"], *rows]], lines)


class Verifying:
    """One call of `verify`: of the task that is named, or of each that has done episodes."""

    def __init__(
        self, run: Any, settings: Mapping[str, Any], defaults: Mapping[str, Any] | None = None
    ) -> None:
        """`settings` are the keywords of `verify`, and `defaults` those of its `Runtime`."""
        folder = run.folder if isinstance(run, Result) else run
        if not isinstance(folder, (str, os.PathLike)):
            raise InputError("verify needs a run folder, or the Result of a run that had out=")
        given = {name: value for name, value in settings.items() if value is not None}
        task, self._sample = given.pop("task", None), given.pop("sample", SAMPLE)
        if not (is_whole(self._sample) and 1 <= self._sample <= MOST_SAMPLED):
            raise InputError(f"--sample is {self._sample!r:.80}; give 1 to {MOST_SAMPLED:,}")
        if not isinstance(task, (str, type(None))):
            raise InputError(f"--task is {task!r:.80}; give one task's name")
        self.stored = StoredRun(Path(folder), given, defaults)
        done = [name for name, own in read_summary(Path(folder)).tasks.items() if own.done]
        names: list[Any] = done if task is None and done else [task]
        self.tasks = [StoredTask(self.stored, name) for name in names]

    async def play(
        self, play: Play, on_task: Callable[[str, TaskVerification], None] = lambda *_: None
    ) -> Verification:
        found, samples = {}, self.stored.samples(int(self._sample))
        for task in self.tasks:
            await anyio.to_thread.run_sync(task.warn_of_changes)
            found[task.name] = await task.verify(play, samples[task.name])
            on_task(task.name, found[task.name])
        return Verification(found)


def same_outcome(one: Record, other: Record) -> bool:
    if one.fault and other.fault:
        return (one.fault.fingerprint, one.steps) == (other.fault.fingerprint, other.steps)
    return one.digest == other.digest


class StoredRun:
    """A run folder, with what the user gives to play it again: secrets, and some settings."""

    def __init__(
        self, folder: Path, given: Mapping[str, Any], defaults: Mapping[str, Any] | None = None
    ) -> None:
        for name in given.keys() - {*_OVERRIDES, *_OF_SECRETS}:
            hint = suggest(name, [*_OVERRIDES, *_OF_SECRETS, "task", "sample"])
            raise InputError(f"there is no setting {name!r}.{hint or ' The run holds its own.'}")
        keys, addresses = (_texts(given, name) for name in ("secret", "agent"))
        if not all(map(secrets.secrets_in, addresses)):
            raise InputError("--agent holds no key or password; the run's own agent is played")
        self.keys = [*keys, *addresses]
        self.variables = (
            checked_values(Settings, {"env_var": given.get("env_var")}).get("env_var") or {}
        )
        own = checked_values(Settings, {name: given.get(name) for name in _OVERRIDES})
        self.overrides = {**(defaults or {}), "lanes": 1} | {
            name: os.path.abspath(value) if _is_local_path(name, value) else value
            for name, value in own.items()
        }
        self.name, self.folder = str(folder), folder.absolute()
        self.run = read_run(folder)
        self.started_in = self.run.folder
        self.entries = {entry.name: entry for entry in self.run.tasks}
        self.variable_names = {name for each in self.run.tasks for name in each.env_var or ()}

    def samples(self, size: int) -> dict[str, list[Record]]:
        """Return each task's done records spread over the plan, with the last: leaks show late."""
        done, found = defaultdict(list), defaultdict(list)
        for record, _ in read_records(self.folder, self.run):
            if not record.fault:
                done[record.task].append(record.episode)
        chosen = set[tuple[str, int]]()
        for task, own in done.items():
            count = min(size, len(own))
            own.sort()
            chosen.update((task, own[-1 - index * len(own) // count]) for index in range(count))
        for record, _ in read_records(self.folder, self.run):
            if (record.task, record.episode) in chosen:
                found[record.task].append(record)
        return found

    def is_here(self) -> bool:
        """Return whether no change of directory is needed, or none is possible."""
        return not os.path.isdir(self.started_in) or os.path.samefile(self.started_in, os.curdir)

    @contextmanager
    def in_its_directory(self) -> Iterator[None]:
        """Change to the directory that the run started in, so that its relative paths work."""
        here = os.getcwd()
        os.chdir(here if self.is_here() else self.started_in)
        try:
            yield
        finally:
            os.chdir(here)


class StoredTask:
    """One task of a stored run, to be played again in that run's directory."""

    def __init__(self, stored: StoredRun, task: str | None) -> None:
        self._folder, self._run, self._overrides = stored.folder, stored.run, stored.overrides
        self._entry = stored.entries.get(task or "") or task_named(self._run, task)
        self.name = self._entry.name
        self.threads = self._entry.threads
        variables, keys = stored.variables, stored.keys
        if not is_replayable(self._entry):
            raise InputError(
                f"the run in {stored.name} was given Python objects, which cannot be rebuilt from "
                "its folder; name the environment and agent as file.py:name to play it again"
            )
        entry = as_played(self._entry, self._records())
        played = {name: getattr(entry, name) for name in ("env", "agent", *EXPERIMENT_SETTINGS)}
        played["device"] = device_played_on(entry)
        varied = secrets.varied_values(structs.asdict(entry))
        self._played = secrets.opened(played, variables, keys, varied)
        own = self._played["env_var"] or {}
        for name, text in variables.items():
            if name not in stored.variable_names or own.get(name, text) != text:
                raise InputError(f"the run had no such --env-var {name}; leave it out")

    def warn_of_changes(self) -> None:
        for change in self._changes():
            log.warning("since the run, %s", change)

    def _changes(self) -> list[str]:
        task = self._task({})
        with closing(Snapshot()) as snapshot:
            contents = snapshot.take(task.needs, copied=())
        now = structs.replace(
            self._entry,
            sha256=contents.sha256,
            inputs=contents.inputs,
            packages=contents.packages or self._entry.packages,
            opened={},
        )
        look_again(self._entry, now)
        was, is_now = identities([self._entry, now], [self._run.versions, package_versions()])
        return [
            f"{each.field.removesuffix(' version')} was {each.before} and is now {each.after}"
            if each.is_version
            else f"the {each.field.removesuffix(' contents')} has changed"
            for each in was.differences(is_now)
        ]

    def record(self, episode: int) -> Record | None:
        """Return the stored record of a planned episode, or None if it has none."""
        if not 0 <= episode < self._entry.episodes:
            last = self._entry.episodes - 1
            raise InputError(f"--episode is {episode}; this run has episodes 0 to {last}")
        return next((record for record in self._records() if record.episode == episode), None)

    def video(self, episode: int) -> Path:
        subfolder = task_subfolder(self._entry.name, self._entry.place)
        return self._folder / kept_path(VIDEOS, subfolder, episode)

    async def replay(self, play: Play, episode: int, video: bool) -> Record:
        if video and (path := self.video(episode)).exists() and not is_kept_file(VIDEOS, path):
            raise InputError(f"Lanewise did not write {path}; move it away, to film this episode")
        needs_process = self._entry.lane_python or self._entry.env_var
        changes = {"in_process": not needs_process, "slots": 1, "video": "all" if video else None}
        (record,) = await self._play(play, [episode], changes, quiet=not video)
        return record

    async def verify(self, play: Play, sample: list[Record]) -> TaskVerification:
        """Play a sample of episodes again, each alone, and explain any mismatch."""
        if not (stored := sorted(sample, key=lambda record: record.episode)):
            raise InputError(f"No episodes are done in {self._folder}, so there is none to verify")
        episodes = [record.episode for record in stored]
        alone = await self._play(play, episodes, _ALONE_FRESH)
        mismatched = _differing(stored, alone)
        if self._entry.any_row and not mismatched:
            mismatched = _differing(stored, await self._play(play, episodes, _IN_FIXED_ROWS))
        finding = await self._diagnose(play, alone, mismatched) if mismatched else None
        return TaskVerification(len(stored), mismatched, finding)

    async def play_alone(
        self, play: Play, episodes: Sequence[int], prepare: Callable[[TaskRun], None]
    ) -> None:
        """Play each of these episodes alone. `prepare` may add listeners to the task."""
        await self._play(play, episodes, _ALONE_FRESH, prepare=prepare)

    def _records(self) -> Iterator[Record]:
        records = read_records(self._folder, self._run)
        return (record for record, _ in records if record.task == self._entry.name)

    async def _diagnose(self, play: Play, alone: list[Record], wrong: list[Record]) -> str:
        """Find the cause by changing one thing at a time, first with the random agent."""
        episodes = [record.episode for record in alone]

        async def differs(
            baseline: list[Record], changes: dict[str, Any], episodes: Sequence[int] = episodes
        ) -> bool:
            # Add the first two, so that even a sample of one has episodes beside and before it.
            if changes["slots"] != 1 or not changes["fresh_env"]:
                episodes = sorted({*episodes, *range(min(2, self._entry.episodes))})
            again = {r.episode: r for r in await self._play(play, episodes, changes)}
            both = [record for record in baseline if record.episode in again]
            return bool(_differing(both, [again[record.episode] for record in both]))

        longest = max(record.steps for record in [*alone, *wrong]) or 1
        blind: dict[str, Any] = {"agent": "random", "device": None, "max_steps": longest}
        blind.update(dict.fromkeys(["agent_arg", "adapter", "execute", "opponent", "opponent_arg"]))
        sampled = self._entry.sample.items()
        blind["sample"] = {k: v for k, v in sampled if k.partition(".")[0] not in blind}
        blind_alone = await self._play(play, episodes, {**blind, **_ALONE_FRESH})
        if await differs(blind_alone, {**blind, **_ALONE_FRESH}):
            return IGNORES_SEED
        if await differs(blind_alone, {**blind, **_TOGETHER_FRESH}):
            return SHARES_GENERATOR
        if not self._entry.fresh_env and await differs(blind_alone, {**blind, **_ALONE_REUSED}):
            return KEEPS_STATE
        last = [wrong[-1].episode]
        if await differs(alone, _ALONE_FRESH) or await differs(alone, _ALONE_FRESH, last):
            return RANDOM_AGENT
        if not self._entry.fresh_env and await differs(alone, _ALONE_REUSED):
            return KEEPS_STATE
        if self._entry.any_row and await differs(alone, _IN_FIXED_ROWS):
            return DEPENDS_ON_ROW
        return MIXES_ROWS if await differs(alone, _TOGETHER_FRESH) else UNEXPLAINED

    async def _play(
        self,
        play: Play,
        episodes: Sequence[int],
        changes: dict[str, Any],
        quiet: bool = True,
        prepare: Callable[[TaskRun], None] = lambda _: None,
    ) -> list[Record]:
        task = self._task(changes)
        if self._entry.search:  # which chose the condition, so that only the record knows it
            if (record := self.record(*episodes)) is None:
                raise InputError(f"the search has not played episode {episodes[0]}")
            task = under(task, record.condition or {})
        records: list[Record] = []
        recorder = Recorder(records.append, quiet=quiet)
        recorder.lanes_folder = str(self._folder)
        run = Run([task], recorder, only=episodes)
        prepare(run.tasks[task.name])
        await play(run)
        return sorted(records, key=lambda record: record.episode)

    def _task(self, changes: dict[str, Any]) -> Task:
        options = {**self._played, "episodes": self._entry.episodes}
        env = options.pop("env")
        options["any_row"] = bool(options["any_row"])
        if options["seeds"]:
            del options["episodes"]
        # In the driver, an agent that uses the global generators is not seeded by the resets.
        options["placement"] = self._entry.placement or "driver"
        options["lane_python"] = self._entry.lane_python
        options.update({"retries": 0, "self_check": False, **self._overrides, **changes})
        task = make_task(env, options.pop("agent"), copy.deepcopy(options))
        return replace(task, name=self._entry.name, place=self._entry.place)


def _texts(given: Mapping[str, Any], name: str) -> list[str]:
    value = given.get(name) or []
    texts = value if isinstance(value, (list, tuple)) else [value]
    if not all(isinstance(each, str) for each in texts):
        raise InputError(f"--{name} takes text, or a list of texts")
    return list(texts)


def _is_local_path(name: str, value: Any) -> bool:
    """Return whether a setting names a file here, and not a program on the PATH."""
    return name.endswith("key") or (name == "lane_python" and os.path.exists(value))


def _differing(these: list[Record], those: list[Record]) -> list[Record]:
    return [one for one, other in zip(these, those, strict=True) if not same_outcome(one, other)]
