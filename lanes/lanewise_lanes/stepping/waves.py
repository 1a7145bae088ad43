"""Start episodes together, in waves, for the simulators that want that or know no other way."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

from lanewise_lanes.batch.steps import Steps
from lanewise_lanes.batch.tensors import OnDevice
from lanewise_lanes.loading.job import Job
from lanewise_lanes.simulators.interface import Traits
from lanewise_lanes.simulators.waves import WaveSimulator
from lanewise_lanes.stepping.groups import Attempt, Group
from lanewise_lanes.stepping.stepper import Stepper
from lanewise_lanes.system.progress import Phase
from lanewise_lanes.wire.messages import Failure, Grant, Outcome, Reply
from lanewise_lanes.wrappers.assembly import Assembly


def stepper_for(traits: Traits) -> type[Stepper]:
    if traits.wave:
        return WholeWaveStepper
    return WaveStepper if traits.resets_in_waves else Stepper


class WaveStepper(Stepper):
    """Lets granted episodes wait until a wave is due, and then starts them in one reset."""

    def assign(self) -> list[Attempt]:
        return self._assign_wave() if self._is_wave_due() else []

    def _is_wave_due(self) -> bool:
        slots = self.slots
        return len(slots.free) >= len(self.playing) or len(slots.built) < slots.count

    def _assign_wave(self) -> list[Attempt]:
        return super().assign()


class WholeWaveStepper(WaveStepper):
    """Plays one whole wave at a time, as the driver grants them, and reports it all at its end.

    A fault in one slot may change what the others draw, so the driver judges a wave as a whole.
    """

    _simulator: WaveSimulator

    def __init__(self, job: Job, assembly: Assembly, *others: Any) -> None:
        super().__init__(job, assembly, *others)
        self._check = assembly.wave_check
        self._held: tuple[list[Outcome], list[Failure]] = [], []

    def enqueue(self, grants: list[Grant]) -> None:
        self.queue += grants  # in the order of their slots

    def reset(self, assigned: list[Attempt], options: Mapping[int, Any]) -> None:
        if assigned:
            super().reset(assigned, options)
            self._hold_endings()

    def advance(self, group: Group, reply: Reply) -> None:
        super().advance(group, reply)
        if self.outcomes or self.failures:
            self._hold_endings()

    def resize(self, slots: int, takes_turns: bool = True) -> None:
        super().resize(self._simulator.traits.wave)  # even if memory is short

    def release(self, attempt: Attempt, spoiled: bool) -> None:
        super().release(attempt, spoiled=False)  # one slot cannot be built again alone

    def _take_in(self, group: Group, steps: Steps, *others: Any) -> None:
        simulator = self._simulator
        is_own = simulator.tensors is not None and simulator.has_shown(steps) and not self._adapter
        group.table.on_device = OnDevice(simulator.tensors, group.slots) if is_own else None
        super()._take_in(group, steps, *others)

    def _is_wave_due(self) -> bool:
        return not (self.playing or self.outcomes or self.failures)  # the last one is reported

    def _hold_endings(self) -> None:
        outcomes, failures = self._held
        if self.playing:
            outcomes += self.outcomes
            failures += self.failures
            self.outcomes, self.failures = [], []
        else:
            self.outcomes, self.failures = outcomes + self.outcomes, failures + self.failures
            self._held = [], []
            if self._check is not None and (finding := self._check.after_wave()):
                self._warn(finding)

    def _assign_wave(self) -> list[Attempt]:
        size = self.slots.count
        wave, self.queue = self.queue[:size], self.queue[size:]
        self._progress.note(Phase.BUILDING)
        started = time.perf_counter()
        self._simulator.prepare(wave[0]["seed"])
        self.slots.building_seconds += time.perf_counter() - started
        assigned = []
        for slot, (group, row, grant) in enumerate(self.groups.place(wave, size)):
            self.slots.claim(slot)
            assigned.append(self.occupy(group, row, slot, grant))
        return assigned
