"""Put a job's slice together, the same way for an evaluation and for a pool."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Callable, cast

from lanewise_lanes.batch.table import Table
from lanewise_lanes.errors import InputError
from lanewise_lanes.loading.job import AgentRecipe, EnvRecipe, Job, OpponentInDriver
from lanewise_lanes.simulators.interface import BaseSlice, SliceWrapper
from lanewise_lanes.simulators.loading import load_slice
from lanewise_lanes.system import garbage
from lanewise_lanes.system.progress import Progress
from lanewise_lanes.wire.messages import Reply
from lanewise_lanes.wire.rules import SuccessRule
from lanewise_lanes.wrappers.disturbances import Disturbances, WithDisturbances
from lanewise_lanes.wrappers.episode_files import EpisodeFileWriter
from lanewise_lanes.wrappers.game_score import WithScore
from lanewise_lanes.wrappers.opponent import WithOpponent
from lanewise_lanes.wrappers.opponents import HEURISTIC, SELF, Heuristic, InDriver, InLane, Opponent
from lanewise_lanes.wrappers.self_check import WithSelfCheck
from lanewise_lanes.wrappers.success import WithSuccessRule
from lanewise_lanes.wrappers.team import AsTeam
from lanewise_lanes.wrappers.trajectory import TrajectoryWriter
from lanewise_lanes.wrappers.video import VideoWriter


class AsyncRunner:
    """Runs what async agents return, on one loop that is made when first needed."""

    def __init__(self) -> None:
        self._loop: Any = None

    def __call__(self, pending: Any) -> Any:
        import asyncio  # imported late, as it would take a seventh of a lane's start-up

        self._loop = self._loop or asyncio.new_event_loop()
        return self._loop.run_until_complete(pending)

    def close(self) -> None:
        if self._loop is not None:
            self._loop.close()


def load_simulator(job: Job, recipe: EnvRecipe, most_slots: int, progress: Progress) -> BaseSlice:
    """Return the part of the slice that holds the environments, which tasks may share."""
    assert job.slots
    recipe = replace(
        recipe,
        batch_size=job.batch_size,
        max_steps=job.settings["max_steps"],
        is_seeded=not job.pool,
    )
    slice_ = load_slice(recipe, job.slots, most_slots, progress)
    if recipe.fresh:
        garbage.before_many_closings()
    if job.pool or (is_asked := job.settings.get("self_check")) is False:
        return slice_
    return cast(BaseSlice, WithSelfCheck(slice_, bool(is_asked), recipe.fresh is not False))


def assemble(
    job: Job,
    recipe: EnvRecipe,
    simulator: BaseSlice,
    warn: Callable[[str], None],
    wait_for: AsyncRunner,
    ask: Callable[[Table, bool], Reply] | None = None,
    tell_keys: Callable[[list[str]], None] | None = None,
) -> tuple[BaseSlice, list[EpisodeFileWriter]]:
    """Return the simulator with the job's wrappers, and those of them that write files.

    `ask` reaches the driver's opponent. If it is given, a game's opponent defaults to `random`.
    """
    slice_: Any = simulator
    file_writers: list[EpisodeFileWriter] = []
    if recipe.video:
        slice_ = VideoWriter(slice_, job.subfolder, recipe.video, simulator.progress, warn)
        file_writers.append(slice_)
    if slice_.seats > 1:
        slice_ = _as_game(job, slice_, warn, wait_for, ask)
    elif job.opponent is not None:
        raise InputError(f"{job.task} has one player; leave --opponent out")
    if job.success != SuccessRule():
        if slice_.seats > 1:
            raise InputError("in a game, success is a win; leave the settings for success out")
        slice_ = WithSuccessRule(slice_, job.success, tell_keys)
    if job.settings["record_trajectories"]:
        file_writers.append(slice_ := TrajectoryWriter(slice_, job.subfolder))
    if disturbances := Disturbances.of(job.settings):  # last, so that files hold what was played
        slice_ = WithDisturbances(slice_, disturbances)
    return slice_, file_writers


def _as_game(
    job: Job,
    game: BaseSlice,
    warn: Callable[[str], None],
    wait_for: AsyncRunner,
    ask: Callable[[Table, bool], Reply] | None,
) -> SliceWrapper:
    assert job.batch_size
    if job.opponent is None and ask is None:
        return WithScore(game)
    opponent: Opponent
    if isinstance(job.opponent, OpponentInDriver):
        assert ask is not None
        opponent = InDriver(game, job.opponent.per_observation, ask)
    else:
        given = job.unpack(job.opponent or AgentRecipe("random"), "opponent")
        name = given.agent if isinstance(given.agent, str) else None
        if name == SELF:
            return _as_team(job, game)
        if name == HEURISTIC:
            opponent = Heuristic(game)
        else:
            opponent = InLane(given, job.task, game, warn, wait_for, job.settings.get("self_check"))
    if game.steps_all:
        raise InputError("a game that sets steps_all cannot wait while an --opponent moves")
    scored = cast(BaseSlice, WithScore(game))
    return WithOpponent(scored, opponent, job.batch_size, job.settings["info"])


def _as_team(job: Job, game: BaseSlice) -> AsTeam:
    if job.pool:
        raise InputError("in a pool with no opponent you play every seat; leave opponent out")
    if job.horizon is not None or job.row_state:
        raise InputError(
            "with --opponent self the seats take turns in one row, so the agent can have neither "
            "a horizon nor row_state; keep each seat's state in batch.memory"
        )
    return AsTeam(game)
