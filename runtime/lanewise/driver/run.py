"""A run from start to end: its tasks in order, each starting when the one before frees a lane."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing, nullcontext

import anyio

from lanewise.connections.local import LocalAgent
from lanewise.driver.evaluation import Evaluation
from lanewise.driver.ledger import Ledger
from lanewise.driver.placement import DriversAgents
from lanewise.driver.places import Lanes
from lanewise.task_groups import unwrapped
from lanewise_lanes.errors import InputError, RunError


async def _always_room() -> None:
    pass


class Run:
    def __init__(
        self,
        ledger: Ledger,
        room: Callable[[], Awaitable[None]] = _always_room,
        only: Sequence[int] | None = None,
    ) -> None:
        """`room` holds lanes back while records pile up. `only` picks episodes of the plan."""
        self.ledger = ledger
        self.settings = next(iter(ledger.pages.values())).task.settings
        self._room = room
        self._only = only

    async def play(self, lanes: Lanes, agents_in_use: dict[int, LocalAgent]) -> None:
        ledger, finished = self.ledger, False
        try:
            with unwrapped(), closing(DriversAgents(agents_in_use)) as agents:
                async with (
                    lanes.visitors.expecting(ledger, lanes) if lanes.visitors else nullcontext(),
                    anyio.create_task_group() as syncing,
                ):
                    syncing.start_soon(ledger.sync_often)
                    await self._play_tasks(lanes, agents)
                    syncing.cancel_scope.cancel()
            finished = True
        except InputError as error:
            if any(page.played for page in ledger.pages.values()):
                raise RunError(str(error)) from None  # too late to be bad input
            raise
        finally:
            await ledger.close(finished)

    async def _play_tasks(self, lanes: Lanes, agents: DriversAgents) -> None:
        ledger = self.ledger
        evaluations = [
            Evaluation(page, ledger, lanes, agents, self._room, self._only)
            for page in ledger.pages.values()
        ]
        if len(evaluations) > 1:
            # The folder must know every task first, and a bad one is best found now.
            await ledger.open([await evaluation.describe() for evaluation in evaluations])
        async with anyio.create_task_group() as tasks:
            for evaluation in evaluations:
                if not (ledger.is_open and evaluation.page.is_finished):
                    tasks.start_soon(evaluation.play)
                    await evaluation.has_freed_a_lane.wait()
