"""Correct the benchmarks of vla-eval whose own classes would give a wrong score here.

Each correction is mixed in before the benchmark's class, so it holds for a user's subclass too.
"""

from __future__ import annotations

from functools import partial
from typing import Any


class _GoalIsSuccess:
    """Kinetix also pays for moving closer to the goal, and the class takes any pay for success."""

    rule = "success is reaching the goal"

    def step(self: Any, action: Any) -> Any:
        had_succeeded = self._episode_success
        result = super().step(action)  # type: ignore[misc]
        self._episode_success = had_succeeded or bool(result.info["GoalR"])
        return result


class _LayoutByNumber:
    """RoboDojo's class takes the next layout that works at each reset, whatever the episode.

    Episode `k` gets the layout that `k + 1` resets of a new benchmark reach, as it does in
    vla-eval's runner. Only a reset shows whether a layout works, so earlier ones are tried once.
    """

    rule = "the episode's number picks the layout"
    _working: tuple[int, ...] = ()

    def reset(self: Any, task: Any) -> Any:
        number = task["episode_idx"]
        if number < len(self._working):
            self._layout_cursor = wanted = self._working[number]
            observation = super().reset(task)  # type: ignore[misc]
            if self._current_layout_id != wanted:
                raise RuntimeError(f"RoboDojo's layout {wanted} worked before, and has now failed")
        while number >= len(self._working):
            self._layout_cursor = self._working[-1] + 1 if self._working else 0
            observation = super().reset(task)  # type: ignore[misc]
            self._working += (self._current_layout_id,)
        return observation


class _SeededResets:
    """These classes reset ManiSkill with no seed, and each new one then gives the same starts."""

    rule = "each reset gets the episode's seed"
    lanewise_seed: int | None = None  # set before each episode

    def __setattr__(self, name: str, value: Any) -> None:
        # The class builds its environment in the middle of the `reset` that first uses it.
        if name == "_env" and value is not None:
            value.reset = partial(self._seeded, value.reset)
        super().__setattr__(name, value)

    def _seeded(self, reset: Any, **keywords: Any) -> Any:
        return reset(**{"seed": self.lanewise_seed, **keywords})


_CORRECTIONS: dict[str, Any] = {
    "kinetix": _GoalIsSuccess,
    "robodojo": _LayoutByNumber,
    "maniskill2": _SeededResets,
    "mikasa": _SeededResets,
}


def origins_of(cls: type) -> list[str]:
    """Return the names of vla-eval's benchmarks that the class is, or derives from."""
    modules = (base.__module__.split(".") for base in cls.__mro__)
    return [parts[2] for parts in modules if parts[:2] == ["vla_eval", "benchmarks"]]


def corrected(cls: type) -> tuple[type, list[str]]:
    """Return the class with its corrections, and their rules.

    A rule goes into `run.json`, so that a run from before it is not resumed into a mixed one.
    """
    own = list({_CORRECTIONS[name] for name in origins_of(cls) if name in _CORRECTIONS})
    if not own:
        return cls, []
    return type(cls.__name__, (*own, cls), {}), sorted(each.rule for each in own)
