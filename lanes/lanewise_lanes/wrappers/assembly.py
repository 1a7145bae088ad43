"""Put a job's slice together, the same way for an evaluation and for a pool."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Callable, cast

from lanewise_lanes import garbage
from lanewise_lanes.agents.opponents import HEURISTIC, Heuristic, InDriver, InLane, Opponent
from lanewise_lanes.errors import InputError
from lanewise_lanes.job import AgentRecipe, EnvRecipe, Job, OpponentInDriver
from lanewise_lanes.progress import Progress
from lanewise_lanes.rules import SuccessRule
from lanewise_lanes.simulators.interface import BaseSlice
from lanewise_lanes.simulators.loading import load_slice
from lanewise_lanes.wire.messages import Ask, Reply
from lanewise_lanes.wrappers.episode_files import EpisodeFileWriter
from lanewise_lanes.wrappers.game_score import WithScore
from lanewise_lanes.wrappers.opponent import WithOpponent
from lanewise_lanes.wrappers.success import WithSuccessRule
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


def assemble(
    job: Job,
    recipe: EnvRecipe,
    most_slots: int,
    progress: Progress,
    warn: Callable[[str], None],
    wait_for: AsyncRunner,
    ask: Callable[[Ask], Reply] | None = None,
) -> tuple[BaseSlice, list[EpisodeFileWriter]]:
    """Return the job's slice with its wrappers, and those of them that write files.

    `ask` reaches the driver's opponent. If it is given, a game's opponent defaults to `random`.
    """
    assert job.slots
    slice_: Any = load_slice(
        replace(recipe, batch_size=job.batch_size), job.slots, most_slots, progress
    )
    if recipe.fresh:
        garbage.before_many_closings()
    file_writers: list[EpisodeFileWriter] = []
    if recipe.video:
        file_writers.append(
            slice_ := VideoWriter(slice_, job.subfolder, recipe.video, progress, warn)
        )
    if slice_.seats > 1:
        slice_ = _as_game(job, cast(BaseSlice, WithScore(slice_)), warn, wait_for, ask)
    elif job.opponent is not None:
        raise InputError(f"{job.task} has one player; leave --opponent out")
    elif job.success != SuccessRule():
        slice_ = WithSuccessRule(slice_, job.success)
    if job.settings["record_trajectories"]:
        file_writers.append(slice_ := TrajectoryWriter(slice_, job.subfolder))
    return slice_, file_writers


def _as_game(
    job: Job,
    game: BaseSlice,
    warn: Callable[[str], None],
    wait_for: AsyncRunner,
    ask: Callable[[Ask], Reply] | None,
) -> BaseSlice:
    assert job.batch_size
    if job.success != SuccessRule():
        raise InputError("in a game, success is a win; leave the settings for success out")
    opponent: Opponent
    if job.opponent is None and ask is None:
        return game
    if game.steps_all:
        raise InputError("a game that sets steps_all cannot wait while an --opponent moves")
    if isinstance(job.opponent, OpponentInDriver):
        assert ask is not None
        opponent = InDriver(game, job.opponent.per_observation, ask)
    else:
        given = job.unpack(job.opponent or AgentRecipe("random"), "opponent")
        is_heuristic = isinstance(given.agent, str) and given.agent == HEURISTIC
        opponent = (
            Heuristic(game) if is_heuristic else InLane(given, job.task, game, warn, wait_for)
        )
    return cast(BaseSlice, WithOpponent(game, opponent, job.batch_size, job.settings["info"]))
