"""Play a tournament: an ordinary run for each pair of agents, one of them as the opponent.

No decision is stored. A run is judged on its plan's first seeds, however many its folder holds, so
a second call finds its way by the records.
"""

from __future__ import annotations

import json
import logging
import os
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import chain, count
from pathlib import Path
from typing import Any

import anyio
from msgspec.structs import replace

from lanewise.driver.recorder import Recorder
from lanewise.driver.run import Play, Run
from lanewise.experiment.agents import split_scheme
from lanewise.experiment.folder import new_folder
from lanewise.experiment.identity import Identity
from lanewise.experiment.names import numbers_in_order, stored
from lanewise.plan.suite import given_settings, make_tasks
from lanewise.plan.sweep import agent_text, named_agents
from lanewise.plan.task import Task
from lanewise.reports import tournaments as wording
from lanewise.reports.notebook import tables_html
from lanewise.settings import MOST_EPISODES, Settings
from lanewise.settings.kinds import checked, flag, options_of
from lanewise.settings.secrets import masked
from lanewise.settings.tournament import tournament_options
from lanewise.statistics.pairings import Round, full_round, picking_rounds
from lanewise.statistics.tournaments import Pairing, scores_of, with_results
from lanewise.store.own_files import (
    SWEEP,
    TOURNAMENT,
    refuse_other_kinds,
    refuse_others,
    remove_own,
)
from lanewise.store.reading import EPISODES, REPORT, RUN, read_run
from lanewise.store.record import Record
from lanewise.store.schema import as_json
from lanewise.store.tournaments import MOST_AGENTS, PAIRS, Tournament, read_tournament
from lanewise_lanes.errors import InputError, suggest
from lanewise_lanes.loading.isolation import copy_containers
from lanewise_lanes.wire.rules import HEURISTIC, SELF

log = logging.getLogger("lanewise")

_OF_THE_GAME = ("env_arg", "env_var", "wrapper", "options", "max_steps", "plan")


@dataclass(frozen=True)
class TournamentResult:
    """What `tournament` found, as in `tournament.json`. It stands for its folder as a path."""

    best: str | None
    """The strongest agent's name, or None if a cycle leaves none."""
    folder: Path
    ratings: dict[str, dict[str, Any]]
    """Each agent's `rating` and `ci95`, highest first."""
    pairs: list[dict[str, Any]] = field(repr=False)
    """For each pair, `a`'s `wins`, `draws` and `losses` against `b`, and their run's `folder`."""
    first_seat: dict[str, Any] | None = field(repr=False)
    """The first mover's `score` and its `ci95`."""
    cycles: list[list[str]]
    """In each, an agent beats the next, and the last beats the first."""
    equilibrium: dict[str, dict[str, float]] = field(repr=False)
    """If there is a cycle, each agent's `share` of the mix, and its `score` against the mix."""
    _html: str = field(repr=False, compare=False)

    @classmethod
    def of(cls, standings: Tournament, folder: Path) -> TournamentResult:
        plain = json.loads(as_json(standings))
        parts = {n: plain[n] for n in ("ratings", "pairs", "first_seat", "cycles", "equilibrium")}
        html = tables_html(wording.tables(standings), wording.sentences(standings))
        return cls(standings.best, folder, **parts, _html=html)

    def __fspath__(self) -> str:
        return os.fspath(self.folder)

    def _repr_html_(self) -> str:
        return self._html


class TournamentRun:
    """One tournament. Making it only plans; to play it, call `play` inside `opened`."""

    def __init__(self, env: Any, agents: Any, given: Mapping[str, Any], pick_best: bool) -> None:
        self._env, self._given = env, given_settings(given)
        _refuse_one_sided(self._given)
        self.out = checked(Settings, self._given).out
        self.folder = Path(self.out or "")
        earlier = _earlier_in(self.folder) if self.out else None
        names = earlier.agents if earlier and not self._given.get("overwrite") else {}
        self._agents = _entrants(agents, env, names)
        # By name, so that the order in which they are given changes nothing.
        self._names = sorted(self._agents, key=numbers_in_order)
        self._alone = {
            name: self._task(name, {"out": None, "resume": None})
            for name, agent in self._agents.items()
            if not _is(agent, HEURISTIC)
        }
        self.tasks = list(self._alone.values())
        _check_alike(self._alone)
        self.settings, self._game = self.tasks[0].settings, self.tasks[0].name
        if not self.settings.seeds and self.settings.episode_count % 2:
            raise InputError("each seed is played from both seats, so give an even --episodes")
        self._seeds = len(self.settings.seeds or ()) or self.settings.episode_count // 2
        self._blank = Tournament(
            game=self._game,
            agents={name: masked(agent_text(self._agents[name])) for name in self._names},
            pairs=[],
            pick_best=pick_best,
            games_of_full_round=len(self._names) * (len(self._names) - 1) * self._seeds,
        )
        self._agents |= {n: _pinned(task, self._agents[n]) for n, task in self._alone.items()}
        self.standings: Tournament | None = None  # set once it has ended, in whatever way
        self.current: tuple[str, Run] | None = None  # the run in play, and what to call it
        self._pairings: dict[tuple[int, int], Pairing] = {}
        self._unidentified: set[tuple[int, int]] = set()
        self._said: set[str] = set()
        self._has_new_games = False

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Choose the folder, and leave no new one behind if nothing comes to be in it."""
        is_new = not (self.out and self.folder.exists())
        self.folder = Path(self.out or new_folder(self._game))
        try:
            yield
        finally:
            if is_new:
                with suppress(OSError):
                    self.folder.rmdir()

    async def play(self, play: Play, outputs: Sequence[str]) -> None:
        """Play the rounds. However that ends, `tournament.json` tells of any new games."""
        scores: dict[tuple[int, int], Any] = {}
        rounds: Iterable[Round] = [full_round(len(self._names), self._seeds)]
        if self._blank.pick_best:
            most = self._seeds if self.settings.seeds else MOST_EPISODES // 2
            rounds = picking_rounds(len(self._names), self._seeds, most, scores)
        is_finished = False
        try:
            for each in rounds:
                for number, (pair, seeds) in enumerate(each.items(), 1):
                    await self._play_pair(play, pair, seeds, outputs, f"{number}/{len(each)}")
                scores.update(scores_of(self._names, list(self._pairings.values())))
            is_finished = True
        finally:
            if is_finished or self._has_new_games:
                with anyio.CancelScope(shield=True):
                    await anyio.to_thread.run_sync(self._conclude, is_finished)

    async def _play_pair(
        self, play: Play, pair: tuple[int, int], seeds: int, outputs: Sequence[str], place: str
    ) -> None:
        # The simulator's own player can only be the opponent.
        a, b = sorted((self._names[each] for each in pair), key=lambda n: n not in self._alone)
        pairing = Pairing(a, b, f"{PAIRS}/{a}+vs+{b}", seeds)
        folder = self.folder / pairing.folder
        is_anew = self.settings.overwrite and pair not in self._pairings
        try:
            seeds = max(seeds, 0 if is_anew else _seeds_held(folder))
            own = {"out": folder, "overwrite": is_anew, **self._plan_of(seeds), **self._against(b)}
            if pair in self._unidentified:  # it is still what it was in the round before
                own["resume"] = True
            recorder = _PairRecorder(pairing, self._said, self._note_new_games)
            run = Run([self._task(a, own)], recorder, outputs=outputs)
            self.current = f"pair {place}, {a} against {b}", run
            await play(run)
        except _NoGameForTwo:
            raise
        except InputError as error:
            if str(error).endswith("has one player; leave --opponent out"):
                raise _NoGameForTwo(self._game, 1) from None
            raise InputError(f"{a} against {b}: {error}") from None
        self._pairings[pair] = pairing
        if Identity.of(run.totals[self._game].entry).unidentified:
            self._unidentified.add(pair)

    def _task(self, name: str, changes: Mapping[str, Any]) -> Task:
        """Return the agent's task. `changes` override the user's settings."""
        given = {**copy_containers(self._given), **changes}
        task, *others = make_tasks(self._env, self._agents[name], given)
        if others:
            raise InputError(f"{self._env} has several tasks; give a tournament one game")
        return task

    def _plan_of(self, seeds: int) -> dict[str, Any]:
        if (listed := self.settings.seeds) is None:
            return {"episodes": 2 * seeds}
        return {"episodes": None, "seeds": [listed[n] for n in range(min(seeds, len(listed)))]}

    def _against(self, name: str) -> dict[str, Any]:
        """Return the settings with which an opponent plays just as it would as the agent."""
        arguments = self._alone[name].player.arguments if name in self._alone else None
        return {"opponent": self._agents[name], "opponent_arg": copy_containers(arguments) or None}

    def _note_new_games(self) -> None:
        """Store the agents' names before their first game, and drop what that game outdates."""
        if not self._has_new_games:
            self._has_new_games = True
            remove_own(self.folder / REPORT)
            self._blank.write(self.folder)

    def _conclude(self, is_finished: bool) -> None:
        blank = replace(self._blank, partial=not is_finished)
        self.standings = with_results(blank, list(self._pairings.values()))
        self.standings.write(self.folder)

    async def result_after(
        self, play: Callable[[TournamentRun], Awaitable[None]]
    ) -> TournamentResult:
        await play(self)
        assert self.standings is not None
        return TournamentResult.of(self.standings, self.folder)


class _NoGameForTwo(InputError):
    def __init__(self, task: str, seats: int) -> None:
        problem = "one player, so it is not a game" if seats == 1 else f"{seats} seats"
        super().__init__(
            f"{task} has {problem}, and a tournament needs a game for two. To rank agents on it, "
            "give them all to `lanewise run`."
        )


class _PairRecorder(Recorder):
    """Refuses a game that is not for two before it has a folder, and says nothing twice."""

    keeps_forfeits = True

    def __init__(
        self, pairing: Pairing, said: set[str], before_writing: Callable[[], None]
    ) -> None:
        super().__init__(pairing.add, quiet=True)
        self._pairing = pairing
        self._said = said
        self._before_writing = before_writing

    def open(self, settings: Settings) -> Iterator[Record]:
        assert self.run is not None
        if (entry := self.run.tasks[0]).seats != 2:
            raise _NoGameForTwo(entry.name, entry.seats)
        return super().open(settings)

    def write(self, records: list[Record]) -> None:
        self._before_writing()
        super().write(records)

    def say(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            own = self._pairing
            log.warning("%s against %s: %s", own.a, own.b, self.secrets.hide(text))


def _is(agent: Any, word: str) -> bool:
    return isinstance(agent, str) and agent == word


def _pinned(task: Task, given: Any) -> Any:
    """Return a name that stays the same agent when a branch or a link such as `last` moves on."""
    resolved = task.player.resolved
    if not resolved.is_named:
        return given
    return resolved.name if resolved.commit else resolved.local


def _earlier_in(folder: Path) -> Tournament | None:
    """Return what the folder holds. Raise `InputError` unless a tournament may write there."""
    refuse_other_kinds(folder, "tournament", [RUN, SWEEP])
    earlier = read_tournament(folder)
    refuse_others(folder, [TOURNAMENT])
    return earlier


def _entrants(given: Any, env: Any, earlier: dict[str, str]) -> dict[str, Any]:
    """Return the agents by name. One that has played keeps its name, whoever has joined since."""
    agents = named_agents(given, env)
    agents = {n: os.fspath(a) if isinstance(a, os.PathLike) else a for n, a in agents.items()}
    if len(agents) < 2:
        raise InputError(
            f"a tournament needs two agents or more, and {masked(agent_text(*agents.values()))} "
            "is the only one; give --agent several times, a quoted pattern, or a training folder"
        )
    if len(agents) > MOST_AGENTS:
        raise InputError(f"a tournament takes {MOST_AGENTS} agents at most, not {len(agents):,}")
    if any(_is(agent, SELF) for agent in agents.values()):
        raise InputError("self is no agent of a tournament; leave it out")
    if isinstance(given, Mapping):
        return agents
    unclaimed = {name: _spelt_out(text) for name, text in earlier.items()}
    named: dict[str, Any] = {}
    for name, agent in agents.items():
        text, stem = _spelt_out(masked(agent_text(agent))), name.rstrip("_") or name
        known = (each for each, own in unclaimed.items() if own == text)
        new = chain([stem], (f"{stem}-{number}" for number in count(2)))
        name = next(chain(known, (each for each in new if each not in named | earlier)))
        named[name] = agent
        unclaimed.pop(name, None)
    return named


def _spelt_out(agent: str) -> str:
    """Return one text for all ways to write an agent's path."""
    scheme, path = split_scheme(agent)
    return scheme + os.path.abspath(os.path.expanduser(path))


def _refuse_one_sided(names: Iterable[str]) -> None:
    taken = tournament_options()
    for name in names:
        if name in options_of(Settings) and name not in taken:
            raise InputError(
                f"a tournament treats both players alike and scores every game, so it cannot take "
                f"{flag(name)}; leave it out"
            )
        if name not in taken:
            raise InputError(f"a tournament has no setting {name!r}.{suggest(name, taken)}")


def _check_alike(tasks: Mapping[str, Task]) -> None:
    """Raise `InputError` if a recipe or a suite sets the game up for one agent alone."""
    (first, model), usual = next(iter(tasks.items())), Settings()
    others = options_of(Settings).keys() - tournament_options().keys() - {"device"}
    for name, task in tasks.items():
        _refuse_one_sided(n for n in sorted(others) if vars(task.settings)[n] != vars(usual)[n])
        if _game_of(task) != _game_of(model):
            raise InputError(
                f"the recipes of {first} and {name} set up different games, so they cannot meet; "
                "give --no-recipe, --env and any --wrapper yourself"
            )


def _game_of(task: Task) -> Any:
    return stored([task.name, *(getattr(task.settings, each) for each in _OF_THE_GAME)])


def _seeds_held(folder: Path) -> int:
    """Return how many seeds are in the plan of a run that has records."""
    if not ((folder / EPISODES).is_file() and (folder / EPISODES).stat().st_size):
        return 0
    return read_run(folder).tasks[0].episodes // 2
