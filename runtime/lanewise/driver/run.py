"""A run from start to end: its tasks in order, each starting when the one before frees a lane."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack, closing, nullcontext
from functools import partial

import anyio

from lanewise.driver.evaluation import Evaluation
from lanewise.driver.recorder import Ledger
from lanewise.inference.local import LocalAgent
from lanewise.inference.placement import DriversAgents
from lanewise.lanes.source import Lanes
from lanewise.plan.snapshot import Snapshot
from lanewise.task_groups import task_group
from lanewise_lanes.errors import InputError, RunError
from lanewise_lanes.loading import modules
from lanewise_lanes.loading.inputs import watching


async def _always_room() -> None:
    pass


class Run:
    def __init__(
        self,
        ledger: Ledger,
        room: Callable[[], Awaitable[None]] = _always_room,
        only: Sequence[int] | None = None,
        outputs: Sequence[str] = (),
    ) -> None:
        """`room` holds lanes back while records pile up. `only` picks episodes of the plan.

        `outputs` are further files that the caller writes, which are no inputs of the run.
        """
        self._outputs = outputs
        self.ledger = ledger
        self.settings = next(iter(ledger.pages.values())).task.settings
        self._room = room
        self._only = only

    async def play(self, lanes: Lanes, agents_in_use: dict[int, LocalAgent]) -> None:
        ledger, finished = self.ledger, False
        try:
            with closing(DriversAgents(agents_in_use)) as agents:
                await self._take_snapshot(lanes.fleet.folder, agents)
                async with (
                    lanes.visitors.expecting(ledger, lanes) if lanes.visitors else nullcontext(),
                    task_group() as syncing,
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

    async def _take_snapshot(self, folder: str, stack: ExitStack) -> None:
        """Until `stack` closes, the run keeps to its code and files as they are now."""
        ledger = self.ledger
        snapshot = Snapshot(folder, [self.settings.trace, *self._outputs])

        @stack.callback
        def close() -> None:
            for text in snapshot.close():
                ledger.warn(text)

        for page in ledger.pages.values():
            take = partial(snapshot.take, page.task.needs)
            page.contents = await anyio.to_thread.run_sync(take, abandon_on_cancel=True)
            stack.enter_context(watching(page.contents.paths_of("")))
        stack.enter_context(modules.evaluation(snapshot.sources))
        ledger.late_imports = modules.LateImports(snapshot.sources)

    async def _play_tasks(self, lanes: Lanes, agents: DriversAgents) -> None:
        ledger = self.ledger
        evaluations = [
            Evaluation(page, ledger, lanes, agents, self._room, self._only)
            for page in ledger.pages.values()
        ]
        if len(evaluations) > 1:
            # The folder must know every task first, and a bad one is best found now.
            await ledger.open([await evaluation.describe() for evaluation in evaluations])
        async with task_group() as tasks:
            for evaluation in evaluations:
                if not (ledger.is_open and evaluation.page.is_finished):
                    tasks.start_soon(evaluation.play)
                    await evaluation.has_freed_a_lane.wait()
