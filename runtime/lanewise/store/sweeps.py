"""The two files of a sweep's folder. What each says of a run counts only while that is as it was.

`sweep.json` says which agents were to be played, and why some have no run folder. `best.json` says
which agent `--pick-best` chose, how, and what it scores on fresh seeds.
"""

# ruff: noqa: RUF012  (msgspec copies a default for each value)

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from lanewise.settings.secrets import masked
from lanewise.store.own_files import BEST, SWEEP, is_own
from lanewise.store.reading import EPISODES, RUN, LaterFormatError, read_json, read_run
from lanewise.store.schema import Kind, Positive, Stored, as_json, parse
from lanewise.store.summary import Summary
from lanewise.store.upgrade import upgrade_best
from lanewise.text import printable
from lanewise_lanes.errors import InputError, RunError
from lanewise_lanes.system.files import replacing

CONFIRMATION = "confirmation"  # the run on fresh seeds, within the winner's folder
SAME_EPISODES = (
    "Fresh seeds gave the very episodes that it was picked on, so its score holds only for those."
)

_FORMAT = 1
_REMEDY = "delete it, or run the sweep again"


class Sweep(Stored):
    """Each agent, and the error of each that could not be played, by the name of its folder."""

    format: int = _FORMAT
    agents: dict[str, str] = {}
    failed: dict[str, str] = {}
    failed_at: dict[str, int] = {}  # the bytes of records that it had by then
    picked_from: dict[str, int] = {}  # the episodes that each run had at the last pick


class PickRound(Stored):
    """One round of `--pick-best`."""

    episodes: dict[str, int]  # of each task, from the start of its plan
    ranking: list[str]


class Best(Stored, kw_only=True):
    """The content of `best.json`. An agent is named as its folder is."""

    format: int = _FORMAT
    best: str
    agent: str  # as it was given
    episodes_played: int  # with the confirmation's
    episodes_of_full_sweep: Positive
    ranking: list[str]
    rounds: list[PickRound]
    left_out: list[str]  # agents that could not be played
    fresh_seeds: dict[str, str]  # of each task, as `--seeds` takes them
    confirmation: Summary
    runs: dict[str, str] = {}  # as `digest_of` gives, for each agent
    same_episodes: bool = False  # whether the fresh seeds gave those that the winner was picked on

    def __post_init__(self) -> None:
        if self.best not in self.ranking:
            raise ValueError("its best agent is not in its ranking")

    def as_json(self) -> str:
        return as_json(replace(self, confirmation=self.confirmation.as_dict()))

    def episodes_of(self, name: str) -> dict[str, int]:
        """Return the episodes of each task on which an agent was last ranked."""
        return next((own.episodes for own in self.rounds[::-1] if name in own.ranking), {})

    def write(self, folder: Path) -> None:
        _update_sweep(folder, picked_from=episodes_held(folder))
        try:
            with replacing(folder / BEST) as file:
                file.write(self.as_json().encode() + b"\n")
        except OSError as error:
            raise RunError(
                f"cannot write {folder / BEST}: {error.strerror}. The records are intact; make "
                "room, and run again with the same --out."
            ) from None

    def remarks(self) -> Iterator[str]:
        share = self.episodes_played / self.episodes_of_full_sweep
        if len(self.rounds) > 1:
            yield "Compare two scores only if they are of the same number of episodes."
        yield (
            f"With the confirmation, {self.episodes_played:,} episodes were played: {share:.0%} of "
            f"a full sweep's {self.episodes_of_full_sweep:,}."
        )
        if self.left_out:
            yield printable(f"Left out, as they could not be played: {', '.join(self.left_out)}.")

    def lead(self) -> Iterator[str]:
        """Yield the lines that go above the confirmation's summary."""
        yield printable(f"The best is {self.best} ({self.agent}).")
        if self.same_episodes:
            yield f"{SAME_EPISODES} Its score is:"
        else:
            yield "The score that it was picked on is partly luck. Report this one, on fresh seeds:"


def read_sweep(folder: Path) -> Sweep:
    """Return the folder's sweep, which is empty if the folder has no such file.

    An agent that has been played since it failed is no longer among the failed.
    """
    if not (path := folder / SWEEP).is_file():
        return Sweep()
    sweep = _parsed(path, read_json(path, _FORMAT, _REMEDY), Sweep)
    sweep.failed = {
        name: why
        for name, why in sweep.failed.items()
        if _size_of_records(folder / name) == sweep.failed_at.get(name, 0)
    }
    return sweep


def read_pick(folder: Path) -> Best | None:
    """Return the content of the folder's `best.json`, whether or not it is still of its runs."""
    if not is_own(path := folder / BEST):
        return None
    upgrade_best(content := read_json(path, _FORMAT, _REMEDY))
    return _parsed(path, content, Best)


def write_sweep(folder: Path, agents: Mapping[str, str], failed: Mapping[str, object]) -> None:
    """Write `sweep.json`. Call it before the sweep plays, and again when an agent has failed."""
    errors = {name: str(error).encode(errors="replace").decode() for name, error in failed.items()}
    sizes = {name: _size_of_records(folder / name) for name in failed}
    _update_sweep(folder, agents=_masked(agents), failed=_masked(errors), failed_at=sizes)


def episodes_held(folder: Path) -> dict[str, int]:
    """Return the planned episodes of each run in the folder."""
    held = {}
    for path in sorted(folder.glob(f"*/{RUN}")):
        with suppress(InputError):  # it is no run of ours
            held[path.parent.name] = sum(task.episodes for task in read_run(path.parent).tasks)
    return held


def _update_sweep(folder: Path, **changes: Any) -> None:
    sweep = Sweep()
    with _unless_damaged():
        sweep = read_sweep(folder)
    with _unless_damaged():
        read_pick(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with replacing(folder / SWEEP) as file:
            file.write(as_json(replace(sweep, **changes)).encode() + b"\n")
    except OSError as error:
        raise InputError(
            f"cannot write to {folder}: {error.strerror}; give another --out"
        ) from None


@contextmanager
def _unless_damaged() -> Iterator[None]:
    """Pass over a damaged file, which the sweep writes anew, but not one of a later release."""
    try:
        yield
    except LaterFormatError:
        raise
    except InputError:
        pass


def _parsed(path: Path, content: Any, kind: type[Kind]) -> Kind:
    try:
        return parse(content, kind)
    except ValueError as error:
        raise InputError(f"{path} is damaged ({error}); {_REMEDY}") from None


def _size_of_records(run: Path) -> int:
    with suppress(OSError, ValueError):
        return (run / EPISODES).stat().st_size
    return 0


def _masked(texts: Mapping[str, str]) -> dict[str, str]:
    return {name: masked(text) for name, text in texts.items()}
