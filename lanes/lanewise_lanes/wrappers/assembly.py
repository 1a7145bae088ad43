"""Put a job's slice together, the same way for an evaluation and for a pool."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Callable, Optional

from lanewise_lanes.batch.steps import Steps
from lanewise_lanes.batch.table import Table
from lanewise_lanes.errors import InputError
from lanewise_lanes.loading.job import AgentRecipe, EnvRecipe, Job, OpponentInDriver
from lanewise_lanes.simulators.gymnasium import GymnasiumSlice
from lanewise_lanes.simulators.interface import BaseSlice, Simulator
from lanewise_lanes.simulators.loading import load_slice
from lanewise_lanes.simulators.waves import WaveSimulator
from lanewise_lanes.system import garbage
from lanewise_lanes.system.generators import BUILD_SEED
from lanewise_lanes.system.progress import Phase, Progress
from lanewise_lanes.value_classes import value_class
from lanewise_lanes.wire.conditions import alterations_in
from lanewise_lanes.wire.messages import Reply
from lanewise_lanes.wire.rules import HEURISTIC, SELF, SuccessRule
from lanewise_lanes.wrappers.disturbances import WithDisturbances, disturbances_on
from lanewise_lanes.wrappers.game_score import AsTeam, WithScore
from lanewise_lanes.wrappers.opponent import Heuristic, InDriver, InLane, Opponent, WithOpponent
from lanewise_lanes.wrappers.recording import EpisodeFileWriter, TrajectoryWriter
from lanewise_lanes.wrappers.self_check import WithSelfCheck
from lanewise_lanes.wrappers.success import WithSuccessRule
from lanewise_lanes.wrappers.video import VideoWriter
from lanewise_lanes.wrappers.wave_check import WithWaveCheck

Remark = Callable[[Steps, int, float, int], Optional[str]]
"""Is given an episode's last steps, its row there, its total and its length. Returns a warning."""


@value_class
class Assembly:
    """A simulator in its wrappers, with those of them that have more to offer than steps."""

    outermost: BaseSlice
    simulator: Simulator
    self_check: WithSelfCheck | None = None
    scores: WithScore | None = None  # in a game that has a winner
    team: AsTeam | None = None
    file_writers: tuple[EpisodeFileWriter, ...] = ()
    remarks: tuple[Remark, ...] = ()
    wave_check: WithWaveCheck | None = None  # in place of `self_check`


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


def load_simulator(job: Job, recipe: EnvRecipe, most_slots: int, progress: Progress) -> Assembly:
    """Return the part that holds the environments, which tasks may share."""
    assert job.slots
    recipe = replace(
        recipe,
        batch_size=job.batch_size,
        max_steps=job.settings["max_steps"],
        wave=job.settings.get("wave"),
        alterations=alterations_in(job.settings),
        is_seeded=not job.pool,
    )
    simulator = load_slice(recipe, job.slots, most_slots, progress)
    is_asked = job.settings.get("self_check")
    if isinstance(simulator, WaveSimulator):
        own = None if is_asked is False else WithWaveCheck(simulator, bool(is_asked))
        return Assembly(own or simulator, simulator, wave_check=own)
    if recipe.wave:
        raise InputError(
            f"{job.task} seeds each episode by itself, so leave --wave out; for Gymnasium's vector "
            "form of an environment, give --env vector:ID"
        )
    if recipe.fresh:
        garbage.before_many_closings()
    check = None
    if not job.pool and is_asked is not False:
        check = WithSelfCheck(simulator, bool(is_asked), recipe.fresh is not False)
    remarks = (simulator.remark,) if isinstance(simulator, GymnasiumSlice) else ()
    return Assembly(check or simulator, simulator, check, remarks=remarks)


def assemble(
    job: Job,
    recipe: EnvRecipe,
    loaded: Assembly,
    warn: Callable[[str], None],
    wait_for: AsyncRunner,
    ask: Callable[[Table, bool], Reply] | None = None,
    tell_keys: Callable[[list[str]], None] | None = None,
) -> Assembly:
    """Return what `load_simulator` gave, inside the job's wrappers.

    `ask` reaches the driver's opponent. If it is given, a game's opponent defaults to `random`.
    """
    slice_, simulator, remarks = loaded.outermost, loaded.simulator, loaded.remarks
    writers: list[EpisodeFileWriter] = []
    scores = team = None
    if recipe.video:
        writers.append(slice_ := VideoWriter(slice_, simulator, job.subfolder, recipe.video, warn))
    if is_game := simulator.traits.seats > 1:
        if job.opponent is None and ask is None:
            slice_ = scores = WithScore(slice_)
        elif (opponent := _opponent(job, simulator, warn, wait_for, ask)) is None:
            slice_ = team = _as_team(job, slice_)
        else:
            assert job.batch_size
            scores, info = WithScore(slice_), job.opponent_info
            slice_ = WithOpponent(scores, opponent, simulator.generators, job.batch_size, info)
    elif job.opponent is not None:
        raise InputError(f"{job.task} has one player; leave --opponent out")
    if job.success != SuccessRule():
        if scores is not None:
            raise InputError("in a game, success is a win; leave the settings for success out")
        slice_ = rule = WithSuccessRule(slice_, job.success, tell_keys)
        remarks = (rule.remark, *remarks)
    if job.settings["record_trajectories"]:
        writers.append(slice_ := TrajectoryWriter(slice_, job.subfolder))
    if disturbances_on(job.settings):  # last, so that files hold what was played
        slice_ = WithDisturbances(slice_, job.settings, is_game)
    if job.is_trial and simulator.traits.action_space is None:  # so none has been built yet
        with simulator.progress.aside(Phase.BUILDING):
            if isinstance(simulator, WaveSimulator):  # whose slots are built all at once
                simulator.prepare(BUILD_SEED)
            slice_.build(0)
            slice_.close(0)
    parts = scores, team, tuple(writers), remarks
    return Assembly(slice_, simulator, loaded.self_check, *parts, loaded.wave_check)


def _opponent(
    job: Job,
    game: Simulator,
    warn: Callable[[str], None],
    wait_for: AsyncRunner,
    ask: Callable[[Table, bool], Reply] | None,
) -> Opponent | None:
    """Return who plays the other seats, or None if the agent does."""
    opponent: Opponent
    if isinstance(job.opponent, OpponentInDriver):
        assert ask is not None
        opponent = InDriver(game, job.opponent.per_observation, ask)
    else:
        given = job.unpack(job.opponent or AgentRecipe("random"), "opponent")
        name = given.agent if isinstance(given.agent, str) else None
        if name == SELF:
            return None
        if name == HEURISTIC:
            opponent = Heuristic(game)
        else:
            opponent = InLane(given, job.task, game, warn, wait_for, job.settings.get("self_check"))
    if game.traits.steps_all:
        raise InputError("a game that sets steps_all cannot wait while an --opponent moves")
    return opponent


def _as_team(job: Job, game: BaseSlice) -> AsTeam:
    if job.pool:
        raise InputError("in a pool with no opponent you play every seat; leave opponent out")
    if job.horizon is not None or job.row_state:
        raise InputError(
            "with --opponent self the seats take turns in one row, so the agent can have neither "
            "a horizon nor row_state; keep each seat's state in batch.memory"
        )
    return AsTeam(game)
