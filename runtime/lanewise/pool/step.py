"""What a pool gives back."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from lanewise.store.record import Record
from lanewise_lanes.errors import RunError
from lanewise_lanes.pool.messages import Block, unpack_infos


@dataclass(eq=False, kw_only=True)
class Step:
    """The result of a reset or a step. Arrays have a row for each of `slots`.

    What the layout leaves out is `None`. To have your own arrays filled, put them in a `Step` and
    give that as `out`.
    """

    slots: Any = None
    observations: Any = None
    """After an auto-reset, this holds the first observation of the new episode."""
    rewards: Any = None
    """In a game, this is the reward of the seat that has just acted."""
    terminated: Any = None
    truncated: Any = None
    faults: Any = None
    """The fault's code, or None."""
    seats: Any = None
    """The seat to act: 0 with one player, -1 when a game is over."""
    seat_rewards: Any = None
    """Every seat's reward, when the caller plays them all."""
    masks: Any = None
    legal_ids: Any = None
    legal_offsets: Any = None
    """Row `i`'s legal actions are `legal_ids[legal_offsets[i] : legal_offsets[i + 1]]`."""
    action_data: Any = None
    """The simulator's description of each of `legal_ids`."""
    actions: Any = None
    log_probs: Any = None
    """The log probability of each of `actions`, which a `Choice` picked."""
    fingerprints: Any = None
    """Two hashes for each row: of the state, and of the events so far."""
    reward_parts: list[dict[str, float]] | None = None
    overflows: int = 0
    """The number of values that did not fit int16."""
    final_observations: dict[int, Any] = field(default_factory=dict)
    final_infos: dict[int, dict[str, Any]] = field(default_factory=dict)
    """The last `info` of each slot that was auto-reset. `final_observations` is keyed alike."""
    records: list[Record] = field(default_factory=list)
    """The records of the episodes that ended. `env_index` is the slot."""
    _info_blocks: list[tuple[int, list[Block]]] | None = field(default=None, repr=False)

    @property
    def infos(self) -> list[dict[str, Any]] | None:
        """The `info` that came with each observation. It is unpacked at each use."""
        if self._info_blocks is None:
            return None
        infos: list[dict[str, Any]] = [{} for _ in self.slots]
        for start, blocks in self._info_blocks:
            for position, info in unpack_infos(blocks):
                infos[start + position] = info
        return infos


class FaultError(RunError):
    """A slot had a fault, and `on_fault` is `raise`. The other slots' results are in `step`."""

    def __init__(self, message: str, step: Step | None = None) -> None:
        super().__init__(message)
        self.step = step
