"""`tournament.json`, as docs/tournaments.md has it. It is worked out anew from the pairs' runs."""

# ruff: noqa: RUF012  (msgspec copies a default for each value)

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta
from msgspec.structs import asdict

from lanewise.store.own_files import TOURNAMENT, is_own
from lanewise.store.reading import RUN, read_json
from lanewise.store.schema import Positive, Stored, as_json, parse
from lanewise_lanes.errors import InputError, RunError
from lanewise_lanes.system.files import replacing

MOST_AGENTS = 256
PAIRS = "pairs"  # the subfolder that has the runs

_FORMAT = 1
_MOST_BYTES = 1 << 26
_REMEDY = "delete it, and run the tournament again; its games are kept"

Count = Annotated[int, Meta(ge=0, le=2**40)]
Figure = Annotated[float, Meta(ge=-1e9, le=1e9)]
Interval = Annotated[list[Figure], Meta(min_length=2, max_length=2)]


class Rating(Stored):
    rating: Figure
    ci95: Interval | None


class Pair(Stored):
    """The games of two agents, as `a` sees them. Forfeits are among the wins and losses."""

    a: str
    b: str
    wins: Count
    draws: Count
    losses: Count
    forfeits_a: Count = 0
    forfeits_b: Count = 0
    unscored: Count = 0  # errors that are neither agent's doing
    repeats: bool = False  # every seed gave the same two games
    folder: str = ""

    @property
    def games(self) -> int:
        return self.wins + self.draws + self.losses

    def as_row(self) -> dict[str, Any]:
        return {name: each for name, each in asdict(self).items() if name != "unknown"}


class FirstSeat(Stored):
    """The share of the points that went to whoever moved first."""

    score: Figure
    ci95: Interval | None


class Share(Stored):
    """An agent's part in the equilibrium mix, and its score against that mix."""

    share: Figure
    score: Figure


class Tournament(Stored, kw_only=True):
    """The content of `tournament.json`."""

    format: Positive = _FORMAT
    game: str
    agents: Annotated[dict[str, str], Meta(max_length=MOST_AGENTS)]  # as each was given
    partial: bool = True
    best: str | None = None
    near_the_top: list[str] = []  # with the best, those not shown to be weaker
    ratings: dict[str, Rating] = {}  # highest first
    unbounded: bool = False
    pairs: list[Pair]
    first_seat: FirstSeat | None = None
    cycles: list[list[str]] = []
    equilibrium: dict[str, Share] = {}  # only with a cycle; the largest share first
    pick_best: bool = False
    games_of_full_round: Positive = 1

    def __post_init__(self) -> None:
        named = {*self.ratings, *self.equilibrium, *(n for p in self.pairs for n in (p.a, p.b))}
        if not named <= self.agents.keys() or not all(self.cycles):
            raise ValueError("it has results of agents that it does not list")

    @property
    def games(self) -> int:
        return sum(pair.games + pair.unscored for pair in self.pairs)

    def write(self, folder: Path) -> None:
        try:
            with replacing(folder / TOURNAMENT) as file:
                file.write(as_json(self).encode() + b"\n")
        except OSError as error:
            raise RunError(
                f"cannot write {folder / TOURNAMENT}: {error.strerror}. The records are intact; "
                "make room, and run again with the same --out."
            ) from None


def read_tournament(folder: Path) -> Tournament | None:
    """Return the content of the folder's `tournament.json`, or None if it holds no tournament."""
    path = folder / TOURNAMENT
    if path.is_file() and path.stat().st_size > _MOST_BYTES:
        raise InputError(f"{path} is over {_MOST_BYTES >> 20} MB, so it is not Lanewise's; move it")
    if not is_own(path) or (folder / RUN).exists():
        return None
    content = read_json(path, _FORMAT, _REMEDY)
    try:
        return parse(content, Tournament)
    except ValueError as error:
        raise InputError(f"{path} is damaged ({error}); {_REMEDY}") from None
