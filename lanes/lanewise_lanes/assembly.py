"""Put a job's slice together, the same way for an evaluation and for a pool."""

from __future__ import annotations

import asyncio
from typing import Any, Callable, cast

from lanewise_lanes import names
from lanewise_lanes.agents.opponents import HEURISTIC, Heuristic, InDriver, InLane, Opponent
from lanewise_lanes.errors import InputError
from lanewise_lanes.job import AgentRecipe, DriversOpponent, EnvRecipe, Job, unpickle
from lanewise_lanes.slices.interface import BaseSlice
from lanewise_lanes.slices.loading import load_slice
from lanewise_lanes.slices.scored import Scored
from lanewise_lanes.slices.versus import Versus
from lanewise_lanes.wire.messages import Ask, Reply


class Waiter:
    """Runs what async agents return, on one loop that is made when first needed."""

    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None

    def __call__(self, pending: Any) -> Any:
        self._loop = self._loop or asyncio.new_event_loop()
        return self._loop.run_until_complete(pending)

    def close(self) -> None:
        if self._loop is not None:
            self._loop.close()


def read_recipe(job: Job) -> EnvRecipe:
    for path, sha256 in job.files.items():
        if names.file_sha256(names.existing_file(path, "the run")) != sha256:
            raise InputError(f"{path} changed while the run was using it")
    return cast(EnvRecipe, unpickle(job.env, "environment"))


def assemble(
    job: Job, recipe: EnvRecipe, wait_for: Waiter, ask: Callable[[Ask], Reply] | None = None
) -> BaseSlice:
    """Without `ask`, which reaches the driver's opponent, a game has an opponent only if given."""
    assert job.slots
    assert job.batch_size
    slice_ = load_slice(recipe, job.slots)
    if slice_.seats == 1:
        if job.opponent is not None:
            raise InputError(f"{job.task} has one player; leave --opponent out")
        return slice_
    game = cast(BaseSlice, Scored(slice_))
    opponent: Opponent
    if job.opponent is None and ask is None:
        return game
    if isinstance(job.opponent, DriversOpponent):
        assert ask is not None
        opponent = InDriver(game, job.opponent.per_observation, ask)
    else:
        given = unpickle(job.opponent, "opponent") or AgentRecipe("random")
        is_heuristic = isinstance(given.agent, str) and given.agent == HEURISTIC
        opponent = Heuristic(game) if is_heuristic else InLane(given, job.task, game, wait_for)
    return cast(BaseSlice, Versus(game, opponent, job.batch_size, job.info))
