"""Play stored episodes again: one to debug it, or a sample to see that the answer is the same."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lanewise.api import Runtime
from lanewise.driver.recorder import Recorder
from lanewise.driver.run import Run
from lanewise.experiment.identity import EXPERIMENT_SETTINGS, identities, is_replayable
from lanewise.experiment.names import task_subfolder
from lanewise.experiment.opened import look_again
from lanewise.experiment.recipes import as_before_recipes
from lanewise.experiment.snapshot import Snapshot
from lanewise.plan.task import Task, make_task
from lanewise.settings import secrets
from lanewise.store.folder import package_versions
from lanewise.store.reading import read_records, read_run, task_named
from lanewise.store.record import Record
from lanewise.store.resuming import lifts_limit
from lanewise_lanes.errors import InputError
from lanewise_lanes.wrappers.episode_files import VIDEOS, is_kept_file, kept_path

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
class Verdict:
    """What `verify` found. `finding` explains the mismatches, and is None if there are none."""

    played: int
    mismatched: list[Record]  # as they were stored
    finding: str | None


def same_outcome(one: Record, other: Record) -> bool:
    if one.fault and other.fault:
        return (one.fault.fingerprint, one.steps) == (other.fault.fingerprint, other.steps)
    return one.digest == other.digest


class StoredRun:
    """One task of a run folder, to be played again.

    Opening it changes to the directory that the run started in, so that relative paths work.
    The run's secrets come from `variables` and `keys`, as `secrets.opened` takes them.
    """

    def __init__(
        self,
        folder: Path,
        task: str | None,
        overrides: dict[str, Any],
        variables: Mapping[str, str],
        keys: Sequence[str],
    ) -> None:
        self._folder = folder.absolute()
        self._run = read_run(folder)
        self._entry = task_named(self._run, task)
        self.threads: int = self._entry.get("threads", 1)
        self._overrides = {
            name: os.path.abspath(value) if _is_local_path(name, value) else value
            for name, value in overrides.items()
            if value is not None
        }
        if not is_replayable(self._entry):
            raise InputError(
                f"the run in {folder} was given Python objects, which cannot be rebuilt from its "
                "folder; name the environment and agent as file.py:name to play it again"
            )
        played = {name: self._entry.get(name) for name in ("env", "agent", *EXPERIMENT_SETTINGS)}
        self._played = secrets.opened(played, variables, keys, secrets.varied_values(self._entry))
        if (cap := self._played["max_steps"]) and not lifts_limit(self._run):
            lengths = [
                record.steps for record in self._records() if record.truncated and not record.fault
            ]
            if lengths and max(lengths) < cap:  # the environment's own limit held, and must again
                self._played["max_steps"] = None
        names = {name for each in self._run["tasks"] for name in each.get("env_var") or ()}
        for name, text in variables.items():
            if name not in names or (self._played["env_var"] or {}).get(name, text) != text:
                raise InputError(f"the run had no such --env-var {name}; leave it out")
        if os.path.isdir(self._run["folder"]):
            os.chdir(self._run["folder"])

    def changes(self) -> list[str]:
        """Describe what is known to have changed since the run."""
        task = self._task({})
        with closing(Snapshot()) as snapshot:
            contents = snapshot.take(task.needs, copied=())
        now = {**self._entry, "sha256": contents.sha256, "inputs": contents.inputs}
        if contents.packages:
            now["packages"] = contents.packages
        now["opened"] = {}
        look_again(self._entry, now)
        runs = [self._run, {"versions": package_versions()}]
        was, is_now = identities(runs, [self._entry, now])
        return [
            f"{each.field.removesuffix(' version')} was {each.before} and is now {each.after}"
            if each.is_version
            else f"the {each.field.removesuffix(' contents')} has changed"
            for each in was.differences(is_now)
        ]

    def record(self, episode: int) -> Record | None:
        """Return the stored record of a planned episode, or None if it has none."""
        if not 0 <= episode < self._entry["episodes"]:
            last = self._entry["episodes"] - 1
            raise InputError(f"--episode is {episode}; this run has episodes 0 to {last}")
        return next((record for record in self._records() if record.episode == episode), None)

    def video(self, episode: int) -> Path:
        subfolder = task_subfolder(self._entry["name"], self._entry.get("place"))
        return self._folder / kept_path(VIDEOS, subfolder, episode)

    async def replay(self, episode: int, video: bool) -> Record:
        if video and (path := self.video(episode)).exists() and not is_kept_file(VIDEOS, path):
            raise InputError(f"Lanewise did not write {path}; move it away, to film this episode")
        needs_process = self._entry.get("lane_python") or self._entry.get("env_var")
        changes = {"in_process": not needs_process, "slots": 1, "video": "all" if video else None}
        async with Runtime(1) as runtime:
            (record,) = await self._play(runtime, [episode], changes, quiet=not video)
        return record

    async def verify(self, sample_size: int) -> Verdict:
        """Play a sample of episodes again, each alone, and explain any mismatch."""
        stored = self._sample(sample_size)
        episodes = [record.episode for record in stored]
        async with Runtime(1) as runtime:
            alone = await self._play(runtime, episodes, _ALONE_FRESH)
            mismatched = _differing(stored, alone)
            if self._entry.get("any_row") and not mismatched:
                mismatched = _differing(stored, await self._play(runtime, episodes, _IN_FIXED_ROWS))
            finding = await self._diagnose(runtime, alone, mismatched) if mismatched else None
        return Verdict(len(stored), mismatched, finding)

    def _records(self) -> Iterator[Record]:
        records = read_records(self._folder, self._run)
        return (record for record, _ in records if record.task == self._entry["name"])

    def _sample(self, size: int) -> list[Record]:
        """Return done records spread over the plan, with the last, since leaks show late."""
        done = sorted(r.episode for r in self._records() if not r.fault)
        if not done:
            raise InputError(f"No episodes are done in {self._folder}, so there is none to verify")
        chosen = {done[-1 - index * len(done) // size] for index in range(size)}
        records = (r for r in self._records() if r.episode in chosen)
        return sorted(records, key=lambda record: record.episode)

    async def _diagnose(self, runtime: Runtime, alone: list[Record], wrong: list[Record]) -> str:
        """Find the cause by changing one thing at a time, first with the random agent."""
        episodes = [record.episode for record in alone]

        async def differs(
            baseline: list[Record], changes: dict[str, Any], episodes: Sequence[int] = episodes
        ) -> bool:
            # Add the first two, so that even a sample of one has episodes beside and before it.
            if changes["slots"] != 1 or not changes["fresh_env"]:
                episodes = sorted({*episodes, *range(min(2, self._entry["episodes"]))})
            again = {r.episode: r for r in await self._play(runtime, episodes, changes)}
            both = [record for record in baseline if record.episode in again]
            return bool(_differing(both, [again[record.episode] for record in both]))

        longest = max(record.steps for record in [*alone, *wrong]) or 1
        blind = {"agent": "random", "max_steps": longest}
        blind.update(dict.fromkeys(["agent_arg", "adapter", "execute", "opponent", "opponent_arg"]))
        blind_alone = await self._play(runtime, episodes, {**blind, **_ALONE_FRESH})
        if await differs(blind_alone, {**blind, **_ALONE_FRESH}):
            return IGNORES_SEED
        if await differs(blind_alone, {**blind, **_TOGETHER_FRESH}):
            return SHARES_GENERATOR
        if not self._entry["fresh_env"] and await differs(blind_alone, {**blind, **_ALONE_REUSED}):
            return KEEPS_STATE
        last = [wrong[-1].episode]
        if await differs(alone, _ALONE_FRESH) or await differs(alone, _ALONE_FRESH, last):
            return RANDOM_AGENT
        if not self._entry["fresh_env"] and await differs(alone, _ALONE_REUSED):
            return KEEPS_STATE
        if self._entry.get("any_row") and await differs(alone, _IN_FIXED_ROWS):
            return DEPENDS_ON_ROW
        return MIXES_ROWS if await differs(alone, _TOGETHER_FRESH) else UNEXPLAINED

    async def _play(
        self, runtime: Runtime, episodes: Sequence[int], changes: dict[str, Any], quiet: bool = True
    ) -> list[Record]:
        task = self._task(changes)
        records: list[Record] = []
        recorder = Recorder(records.append, quiet=quiet)
        recorder.lanes_folder = str(self._folder)
        await runtime._run(Run([task], recorder, only=episodes))
        return sorted(records, key=lambda record: record.episode)

    def _task(self, changes: dict[str, Any]) -> Task:
        options = {**self._played, "episodes": self._entry["episodes"]}
        env = options.pop("env")
        options["any_row"] = bool(options["any_row"])
        if options["seeds"]:
            del options["episodes"]
        # In the driver, an agent that uses the global generators is not seeded by the resets.
        options["placement"] = self._entry.get("placement") or "driver"
        options["lane_python"] = self._entry.get("lane_python")
        options = as_before_recipes(self._entry, options)
        options.update({"retries": 0, "self_check": False, **self._overrides, **changes})
        task = make_task(env, options.pop("agent"), copy.deepcopy(options))
        return replace(task, name=self._entry["name"], place=self._entry.get("place"))


def _is_local_path(name: str, value: Any) -> bool:
    """Return whether a setting names a file here, and not a program on the PATH."""
    return name.endswith("key") or (name == "lane_python" and os.path.exists(value))


def _differing(these: list[Record], those: list[Record]) -> list[Record]:
    return [one for one, other in zip(these, those, strict=True) if not same_outcome(one, other)]
