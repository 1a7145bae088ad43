"""`--wrapper raw-score`: score the bare environment's episode, whatever the wrappers make of it.

Training wrappers clip rewards, and end an Atari episode at each lost life. The agent is still given
their observations, and they are still reset between lives, but the record is of the whole game.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, Callable

NAME = "raw-score"

_HIDE_THE_SCORE = ("AtariWrapper", "EpisodicLifeEnv", "ClipRewardEnv")


def called_for(wrappers: Sequence[Any]) -> tuple[str, str] | None:
    """Return this wrapper's name and what it is for, if these wrappers need it."""
    if NAME not in wrappers and any(map(_hides_the_score, wrappers)):
        return NAME, "to score whole games and raw rewards"
    return None


def doubt(classes: Collection[str]) -> str | None:
    """Return a warning if an environment's own code has put on wrappers that hide the score."""
    if "RawScore" in classes or not any(each in classes for each in _HIDE_THE_SCORE[1:]):
        return None
    return (
        "Stable-Baselines3's Atari wrappers clip rewards or end an episode at each lost life, so "
        "this is not the game's score; give them as --wrapper, and add --wrapper raw-score"
    )


def _hides_the_score(wrapper: Any) -> bool:
    """Return whether this is one of Stable-Baselines3's wrappers that hide a game's score."""
    if not isinstance(wrapper, str):
        wrapper = getattr(wrapper, "func", wrapper)
        wrapper = f"{getattr(wrapper, '__module__', '')}.{getattr(wrapper, '__name__', '')}"
    name: str = wrapper.partition("(")[0]
    return name.startswith("stable_baselines3.") and name.endswith(_HIDE_THE_SCORE)


def around(env: Any, wrap: Callable[[Any], Any]) -> Any:
    """Return `wrap(env)`, with the rewards of `env`, and playing on after each lost life."""
    from lanewise_lanes.integrations.sb3.training_wrappers import RawScore, RewardTally

    tally = RewardTally(env)
    return RawScore(wrap(tally), tally)


around.goes_around_the_others = True  # type: ignore[attr-defined]
