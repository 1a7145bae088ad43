"""A pool's own settings. It shares those about environments and lanes with an evaluation."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lanewise.settings import MOST_ROWS, Settings
from lanewise.settings.kinds import (
    SWITCH,
    Kind,
    Use,
    checked,
    number,
    one_of,
    option,
    options_of,
    path,
    whole,
)
from lanewise.settings.layout import Layout
from lanewise_lanes.batch.seeds import SEED_LIMIT
from lanewise_lanes.errors import InputError, suggest

_PRESETS: dict[str, dict[str, Any]] = {
    "train": {"on_fault": "replace"},
    "eval": {"on_fault": "raise"},
    "debug": {"on_fault": "raise", "layout": Layout(debug=True), "timing": True},
}


def _layout(value: Any) -> Layout:
    if isinstance(value, Layout):
        return value
    raise ValueError("a lanewise.Layout")


@dataclass(frozen=True)
class PoolSettings:
    size: int = option(16, whole(1, MOST_ROWS), "Slots.")
    seed: int = option(0, whole(0, SEED_LIMIT - 1), "The seed that episodes' seeds derive from.")
    auto_reset: bool = option(
        True, SWITCH, "Start a slot's next episode in the step that ends one."
    )
    check_masks: bool = option(True, SWITCH, "An action that its mask forbids is a fault.")
    preset: str = option("eval", one_of(*_PRESETS), "Defaults for what follows.")
    on_fault: str = option("raise", one_of("raise", "truncate", "replace"), "After a fault.")
    fault_reward: float | None = option(None, number(), "Paid once for a fault.")
    layout: Layout = option(Layout(), Kind(_layout, "Layout", str), "What steps hold.")
    timing: bool = option(False, SWITCH, "Count the time for choosing, stepping and packing.")
    replay_share: float = option(0.0, number(0, 1), "Of episodes to save.")
    replay_folder: str | None = option(None, path("DIR"), "Where to save them.")

    def __post_init__(self) -> None:
        if self.replay_share and self.replay_folder is None:
            raise InputError("replay_share needs replay_folder, where the replays are saved")


@dataclass(frozen=True)
class Variant:
    """Behaviour that vector environments and replays need of a pool, and no setting offers."""

    seeds_like_gymnasium: bool = False  # and it reads no masks, and records only faults
    resets_a_step_later: bool = False
    first_episode: int = 0


def split_settings(given: Mapping[str, Any]) -> tuple[PoolSettings, dict[str, Any]]:
    """Return the pool's own settings, checked, and those that it shares with an evaluation."""
    own_names, shared_names = options_of(PoolSettings), options_of(Settings, Use.POOL)
    for name in given.keys() - {*own_names, *shared_names}:
        hint = suggest(name, [*own_names, *shared_names])
        raise InputError(f"a pool has no setting {name!r}.{hint}")
    own = {name: given[name] for name in own_names if given.get(name) is not None}
    preset = _PRESETS[checked(PoolSettings, own).preset]
    shared = {name: given[name] for name in shared_names if name in given}
    return checked(PoolSettings, {**preset, **own}), shared
