"""Look at a lane's simulator whenever episodes end, for anything that would change their records.

That happens before they are reported, and before their slots play anything else.
"""

from __future__ import annotations

from typing import Callable

from lanewise_lanes.stepping.stepper import Stepper
from lanewise_lanes.wire.messages import Grants, Outcome, cannot_repeat
from lanewise_lanes.wrappers.assembly import Assembly

_MIXED = cannot_repeat(
    "the simulator draws from a global generator for several slots at once. Keep a generator for "
    "each slot, made in reset from its seed."
)
_REBUILDS = (
    "the environment draws from a global generator as it is built, so it is built again for each "
    "episode, from that episode's seed; --no-fresh-env builds it from one fixed seed"
)


class Review:
    """Runs the self-check for one task, tells the driver what is found, and follows its word."""

    def __init__(self, assembly: Assembly, stepper: Stepper, warn: Callable[[str], None]) -> None:
        self._check, self._simulator = assembly.self_check, assembly.simulator
        self._wave_check = assembly.wave_check
        self._stepper = stepper
        self._warn = warn
        stepper.after_episodes = self._after_episodes

    def obey(self, message: Grants) -> None:
        """Act on what other lanes have found."""
        if (check := self._check or self._wave_check) and not message.get("check", True):
            check.give_up()
        if self._check is not None:
            self._check.lanes = message.get("lanes") or 1
        if self._check is not None and message.get("fresh") and not self._simulator.fresh:
            self._check.change_to_fresh()
            self._stepper.slots.close_used()

    def before_starts(self) -> None:
        if self._check is not None and self._check.unchecked:
            self._after_episodes([])

    def at_the_end(self, seconds: float) -> None:
        slots, was_fresh = self._stepper.slots, self._simulator.fresh
        if self._check is not None and not self._stepper.playing and slots.used & slots.built:
            self._check.at_the_end(min(slots.used & slots.built), seconds)
            self._tell(was_fresh)

    def _after_episodes(self, outcomes: list[Outcome]) -> None:
        was_fresh = self._simulator.fresh
        if self._check is not None:
            for outcome in outcomes:
                self._check.after_episode(outcome)
            if self._stepper.queue:
                self._check.before_reuse()
        self._tell(was_fresh)

    def _tell(self, was_fresh: bool) -> None:
        assert self._simulator.generators is not None
        if self._simulator.generators.are_mixed:
            self._warn(_MIXED)
        elif self._check is not None and self._check.finding:
            self._warn(self._check.finding)
        if self._simulator.rebuilds:
            self._warn(_REBUILDS)
        if self._simulator.fresh and not was_fresh:
            self._stepper.slots.close_used()
