"""What the blocking and the async pool share. Their methods differ only in how they wait."""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

import numpy as np
from anyio.from_thread import BlockingPortal

from lanewise.experiment.identity import config_hash
from lanewise.experiment.needs import ENV_ROLES, OPPONENT_ROLES
from lanewise.experiment.snapshot import Snapshot
from lanewise.lanes.cores import default_lanes
from lanewise.lanes.jobs import make_job
from lanewise.lanes.local import LocalLanes
from lanewise.plan.task import make_task, task_entry
from lanewise.pool.assembly import Assembler
from lanewise.pool.commands import (
    Command,
    read_seeds,
    read_slots,
    reset_commands,
    share_slots,
    step_commands,
)
from lanewise.pool.episodes import SlotEpisodes
from lanewise.pool.lanes import PoolLanes
from lanewise.pool.replays import ReplayFolder
from lanewise.pool.settings import PoolSettings, Variant, split_settings
from lanewise.pool.step import FaultError, Step
from lanewise.settings.kinds import checked
from lanewise.store.record import describe_fault
from lanewise_lanes.errors import InputError, RunError
from lanewise_lanes.loading.job import PoolRules
from lanewise_lanes.pool.calls import EnvCall
from lanewise_lanes.pool.messages import INSPECT
from lanewise_lanes.wire.spaces import describe
from lanewise_lanes.wire.values import plain

_PARTS = ("choosing", "stepping", "packing")


class _Control:
    """A setting that may be changed between steps."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, pool: PoolCore, owner: type | None = None) -> Any:
        return self if pool is None else getattr(pool._settings, self._name)

    def __set__(self, pool: PoolCore, value: Any) -> None:
        if self._name == "layout" and pool._in_flight:
            raise InputError("the layout cannot change while slots are stepping; recv them first")
        value = getattr(checked(PoolSettings, {self._name: value}), self._name)
        pool._settings = replace(pool._settings, **{self._name: value})
        pool._post_controls()


class PoolCore:
    """The state and blocking operations behind `Pool` and `AsyncPool`."""

    layout = _Control()
    on_fault = _Control()
    fault_reward = _Control()
    timing = _Control()

    size: int
    lanes: int
    threads: int
    seats: int
    observation_space: Any
    action_space: Any
    """The action space of one slot. `observation_space` is that of one slot too."""
    config_hash: str
    overflows = 0
    """The number of values that did not fit int16. Set it to 0 to count from now."""

    _variant = Variant()

    def _plan(self, env: Any, given: Mapping[str, Any]) -> None:
        """Check everything that can be checked before a lane starts."""
        self._settings, shared = split_settings(given)
        own, variant = self._settings, self._variant
        if not isinstance(env, type) and hasattr(env, "step"):
            raise InputError("a pool builds its own environments; pass an id or a factory")
        shared["placement"] = "lane"
        self._task = task = make_task(env, "random", shared, masks=not variant.seeds_like_gymnasium)
        if task.opponent and task.opponent.lane_copy is None:
            raise InputError("a pool's opponent runs in its lanes, so it cannot be an address")
        self.size, self.threads = own.size, task.settings.threads
        lanes = task.settings.lanes or default_lanes(self.threads)
        self.lanes = 1 if task.settings.in_process else min(lanes, own.size)
        mode = "next_step" if variant.resets_a_step_later else "same_step"
        self._rules = PoolRules(
            size=own.size,
            seed=None if variant.seeds_like_gymnasium else own.seed,
            auto_reset=mode if own.auto_reset else "off",
            check_masks=own.check_masks,
            keeps_records=not variant.seeds_like_gymnasium,
            replay_share=own.replay_share,
            replay_folder=own.replay_folder and os.path.abspath(own.replay_folder),
        )
        self._replays = ReplayFolder(task, self._rules) if own.replay_share else None
        self._episodes = SlotEpisodes(task.name, self._rules, variant.first_episode, self._replays)
        self._cancelled = threading.Event()  # of the wait that is under way
        self._collector: Any = None
        self._in_flight: list[Command] = []
        self._unstarted = set(range(own.size))
        self._timings = {part: {"count": 0, "seconds": 0.0} for part in _PARTS}

    def _open(self, portal: BlockingPortal, local: LocalLanes, owned: ExitStack) -> None:
        """Start the lanes and build the environments. Closing `owned` closes the pool."""
        task, self._portal = self._task, portal
        if self._replays is not None:
            owned.callback(self._replays.close)
        snapshot = owned.enter_context(closing(Snapshot(local.folder)))
        contents = snapshot.take(task.needs, copied=OPPONENT_ROLES)
        job = make_job(task, None, task.opponent.lane_copy if task.opponent else None, contents)
        # Training may change an environment's files on purpose, so only the opponent's are copied.
        free = tuple(replace(each, files={}) for each in contents.paths_of(*ENV_ROLES))
        job = replace(job, pool=self._rules, inputs=free + contents.paths_of(*OPPONENT_ROLES))
        shares = share_slots(self.size, self.lanes)
        self._lanes = PoolLanes(portal, local, task.settings, job, shares, self._episodes)
        owned.callback(self._lanes.close)
        self._post_controls()
        opened: Any = self._lanes.open(self._cancelled)
        self.seats = self._episodes.seats = opened["seats"]
        self._episodes.dealt_seats = self.seats if task.opponent else 1
        (self.observation_space,), (self.action_space,) = (
            self._env_call("get", name, None, [0]) for name in ("observation_space", "action_space")
        )
        self._actions = describe(self.action_space)
        own_seats = 1 if task.opponent else self.seats
        self._assembler = Assembler(shares, describe(self.observation_space), own_seats)
        opened["batch_size"] = self.size
        entry = task_entry(task, contents, opened)
        entry.seed = self._settings.seed
        self.config_hash = config_hash([entry])

    @property
    def rebuilds(self) -> int:
        """The number of environments rebuilt after a fault. Set it to 0 to count from now."""
        return self._episodes.rebuilds

    @rebuilds.setter
    def rebuilds(self, count: int) -> None:
        self._episodes.rebuilds = count

    def timings(self, reset: bool = False) -> dict[str, dict[str, float]]:
        """Return slot counts and seconds of `choosing`, `stepping` and `packing`.

        They are counted only while `timing` is on. With `reset`, counting starts again from zero.
        """
        so_far = {part: dict(figures) for part, figures in self._timings.items()}
        if reset:
            self._timings = {part: {"count": 0, "seconds": 0.0} for part in _PARTS}
        return so_far

    def _post_controls(self) -> None:
        own = self._settings
        self._lanes.controls = {
            "masks": own.layout.masks,
            "observations": own.layout.observations,
            "infos": own.layout.infos,
            "debug": own.layout.debug,
            "timing": own.timing,
            "replace": own.on_fault == "replace",
            "fault_reward": own.fault_reward,
        }

    def _reset(self, slots: Any, seeds: Any, options: Any, out: Step | None) -> list[Command]:
        chosen = list(range(self.size)) if slots is None else read_slots(slots, self.size)
        seeds = dict(zip(chosen, read_seeds(seeds, len(chosen)), strict=True))
        each = options if isinstance(options, list) else [options] * len(chosen)
        if len(each) != len(chosen):
            raise InputError(f"options must be one dict, or a list of {len(chosen)}")
        options = {
            s: plain(o, _not_plain) for s, o in zip(chosen, each, strict=True) if o is not None
        }
        busy = self._refuse_busy(chosen)
        self._check_out(out)
        shown = [slot for slot in range(self.size) if slot not in busy]
        commands = self._dispatch(reset_commands(self._lanes.shares, seeds, options, shown))
        self._unstarted -= seeds.keys()
        return self._wait_for(commands)

    def _send(self, actions: Any, slots: Any, out: Step | None = None) -> list[Command]:
        chosen = None if slots is None else read_slots(slots, self.size)
        wanted = range(self.size) if chosen is None else chosen
        if self._in_flight:
            self._refuse_busy(wanted)
        if self._unstarted and (new := self._unstarted.intersection(wanted)):
            raise InputError(f"slot {min(new)} has no episode yet; call reset first")
        self._check_out(out)
        return self._dispatch(step_commands(self._lanes.shares, chosen, actions, self._actions))

    def _step(self, actions: Any, out: Step | None) -> list[Command]:
        return self._wait_for(self._send(actions, None, out))

    def _ready(self, at_least: int, out: Step | None) -> list[Command]:
        stepping = sum(len(command.slots) for command in self._in_flight)
        if not 1 <= at_least <= stepping:
            raise InputError(f"recv asks for {at_least} slots, but {stepping} have been sent")
        self._check_out(out)
        self._lanes.listen(range(self.lanes), 0)
        while sum(len(each.slots) for each in self._in_flight if each.is_done) < at_least:
            if self._cancelled.is_set():
                raise CancelledError
            self._lanes.listen(range(self.lanes))
        return [command for command in self._in_flight if command.is_done]

    def _take(self, commands: list[Command], out: Step | None) -> Step:
        others = () if commands == self._in_flight else self._in_flight
        self._in_flight = [command for command in others if command not in commands]
        step = self._assembler.assemble(commands, self._settings.layout, out)
        self.overflows += step.overflows
        for command in commands:
            if "seconds" in command.news:
                self._count_time(command)
        for record in step.records if self._settings.on_fault == "raise" else ():
            if record.fault:
                raise FaultError(
                    f"slot {record.env_index}: {describe_fault(record, record.fault)}", step
                )
        return step

    def _count_time(self, command: Command) -> None:
        for part, seconds in zip(_PARTS, command.news["seconds"], strict=True):
            if part != "choosing" or command.chooses:
                self._timings[part]["count"] += len(command.slots)
                self._timings[part]["seconds"] += seconds

    def _env_call(
        self, verb: str, name: str, value: Any, slots: Any, keep: bool | None = False
    ) -> list[Any]:
        chosen = range(self.size) if slots is None else read_slots(slots, self.size)
        return self._run_call(EnvCall(verb, name, dict.fromkeys(chosen, value), keep))

    def _run_call(self, call: EnvCall) -> list[Any]:
        if not call.values:
            return []
        self._lanes.check()
        commands = self._lanes.send(self._lanes.calls.post(call))
        # This wait cannot be cancelled, or the call would not be kept for rebuilt environments.
        self._lanes.wait_for(commands, threading.Event())
        return self._lanes.calls.results(call, commands)

    def _inspect(self) -> dict[str, Any]:
        commands = [Command(lane, [INSPECT, None, None]) for lane in range(self.lanes)]
        if any("lost" in each.news for each in self._wait_for(self._lanes.send(commands))):
            raise RunError("a lane was lost twice while it was inspected")
        rows, table = [row for each in commands for row in each.news["rows"]], self._episodes.table

        def column(name: str) -> Any:
            return np.array([-1 if row.get(name) is None else row[name] for row in rows])

        return {
            "episodes": np.maximum(table.episodes, -1),
            "seeds": table.seeds.copy(),
            "starting_seats": column("first"),
            "steps": np.where(table.episodes < 0, -1, table.steps),
            **{
                name: column(name) if any(name in row for row in rows) else None
                for name in ("ticks", "steps_without_progress")
            },
        }

    def _dispatch(self, commands: list[Command]) -> list[Command]:
        self._in_flight += self._lanes.send(commands)
        return commands

    def _wait_for(self, commands: list[Command]) -> list[Command]:
        return self._lanes.wait_for(commands, self._cancelled)

    def _check_out(self, out: Step | None) -> None:
        if out is not None:
            self._assembler.check(out, self._settings.layout)

    def _refuse_busy(self, slots: Sequence[int]) -> set[int]:
        busy = {slot for command in self._in_flight for slot in command.slots}
        for slot in busy.intersection(slots):
            raise InputError(f"slot {slot} is still stepping; recv it first")
        return busy


def _not_plain(value: Any) -> Any:
    raise InputError(f"options hold a {type(value).__name__}; give numbers, text, lists and arrays")
