"""The Python entry points: `evaluate`, `run`, `sweep`, `tournament`, `verify` and `Runtime`."""

from __future__ import annotations

import inspect
import os
from collections import deque
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Coroutine,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    closing,
    contextmanager,
    suppress,
)
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import anyio
from typing_extensions import Unpack

from lanewise.concurrency import Wakeup, block_on, task_group
from lanewise.driver.recorder import Recorder
from lanewise.driver.run import Play, Run, run_on_new_lanes
from lanewise.experiment.snapshot import Snapshot
from lanewise.inference.local import LocalAgent
from lanewise.lanes.source import LaneSource, open_lanes
from lanewise.plan.suite import make_tasks
from lanewise.plan.task import Task
from lanewise.results import Result, in_plan_order
from lanewise.settings import Settings
from lanewise.settings.keywords import (
    ExplainKeywords,
    PoolKeywords,
    RunKeywords,
    RuntimeKeywords,
    TournamentKeywords,
    VerifyKeywords,
)
from lanewise.settings.kinds import Use, checked, options_of
from lanewise.store.record import Record
from lanewise_lanes.errors import InputError, LanewiseError, RunError, suggest

if TYPE_CHECKING:
    from lanewise.calls.explaining.explanation import Explanation
    from lanewise.calls.loading import SweepResult
    from lanewise.calls.sweeps import SweepRun
    from lanewise.calls.tournaments import TournamentResult, TournamentRun
    from lanewise.calls.verification import Verification
    from lanewise.pool.asynchronous import AsyncPool

T = TypeVar("T")
StoredResult = Result | str | os.PathLike[str]
OnRecord = Callable[[Record], object]
Agents = str | os.PathLike[str] | Iterable[Any] | Mapping[str, Any] | None

_STREAM_RECORDS = 1024
_RUNTIME_SETTINGS = options_of(Settings, Use.RUNTIME).keys()


class Runtime:
    """Keeps lanes running between evaluations. Use it with `async with`.

    Evaluations that run at once share the lanes; one that finds none free gets one more. `remote`
    takes `listen`, `key`, `allow`, `insecure`, `lease` and `ray`, like the flags.
    """

    def __init__(
        self,
        lanes: int | None = None,
        *,
        in_process: bool = False,
        **remote: Unpack[RuntimeKeywords],
    ) -> None:
        for name in remote.keys() - _RUNTIME_SETTINGS:
            hint = suggest(name, _RUNTIME_SETTINGS) or " Give it to evaluate."
            raise InputError(f"a Runtime has no setting {name!r}.{hint}")
        self._defaults = {"lanes": lanes, "in_process": in_process or None, **remote}
        self._settings = checked(Settings, self._defaults)
        self._lanes: LaneSource | None = None
        self._closing = AsyncExitStack()
        self.address: str | None = None
        """The address at which the open runtime listens for lanes, with the actual port."""
        self._agents: dict[int, LocalAgent] = {}
        self._running: set[anyio.CancelScope] = set()
        self._one_ended = Wakeup()

    async def __aenter__(self) -> Runtime:
        if self._lanes is not None:
            raise InputError("this Runtime is already open; share it without entering it again")
        self._lanes = await self._closing.enter_async_context(open_lanes(self._settings))
        self.address = self._lanes.joined.address if self._lanes.joined else None
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._lanes = None
        async with self._closing:
            with anyio.CancelScope(shield=True):
                for scope in self._running:
                    scope.cancel()
                while self._running:
                    await self._one_ended.wait()

    def evaluate(
        self,
        env: Any = None,
        agent: Any = None,
        *,
        on_record: OnRecord | None = None,
        **settings: Unpack[RunKeywords],
    ) -> Coroutine[Any, Any, Result]:
        """Evaluate as `lanewise.evaluate` does, on this runtime's lanes."""
        return _result_of(self._tasks(env, agent, settings), _checked(on_record), self._run)

    def stream(
        self, env: Any = None, agent: Any = None, **settings: Unpack[RunKeywords]
    ) -> AbstractAsyncContextManager[AsyncIterator[Record]]:
        """Yield each record as its episode ends. Leaving the block early stops the work."""
        return self._stream(self._tasks(env, agent, settings))

    def sweep(
        self,
        env: Any = None,
        agents: Agents = None,
        *,
        pick_best: bool = False,
        **settings: Unpack[RunKeywords],
    ) -> Coroutine[Any, Any, SweepResult]:
        """Sweep as `lanewise.sweep` does, on this runtime's lanes."""
        planned = _planned_sweep(env, agents, {**self._defaults, **settings}, pick_best)
        return _sweep_result_of(planned, self._sweep)

    def tournament(
        self,
        env: Any,
        agents: Agents,
        *,
        pick_best: bool = False,
        **settings: Unpack[TournamentKeywords],
    ) -> Coroutine[Any, Any, TournamentResult]:
        """Play a tournament as `lanewise.tournament` does, on this runtime's lanes."""
        from lanewise.calls.tournaments import TournamentRun

        planned = TournamentRun(env, agents, {**self._defaults, **settings}, pick_best)
        return planned.result_after(self._sweep)

    async def verify(
        self, run: Result | str | os.PathLike[str], **settings: Unpack[VerifyKeywords]
    ) -> Verification:
        """Verify as `lanewise.verify` does, on one of this runtime's lanes.

        The current directory must be the one that the run started in, if that still exists.
        """
        from lanewise.calls.verification import Verifying

        verifying = Verifying(run, settings, self._defaults)
        if not verifying.stored.is_here():  # other evaluations may be using the directory
            raise InputError(
                f"this run started in {verifying.stored.started_in}, so its paths hold only "
                "there; change to that directory, or call lanewise.verify, which does"
            )
        return await verifying.play(self._run)

    async def explain(
        self, a: StoredResult, b: StoredResult, **settings: Unpack[ExplainKeywords]
    ) -> Explanation:
        """Explain as `lanewise.explain` does, with any experiments on one of this runtime's lanes.

        For those, the current directory must be the one that the run started in, as for `verify`.
        """
        from lanewise.calls.explaining.explanation import Explaining

        return await Explaining(a, b, settings, self._defaults).play(self._run)

    def pool(
        self, env: Any, **settings: Unpack[PoolKeywords]
    ) -> AbstractAsyncContextManager[AsyncPool]:
        """Open a pool like `lanewise.Pool`, with methods to await, on this runtime's lanes."""
        from lanewise.pool.asynchronous import AsyncPool

        own = self._settings
        defaults = {"lanes": None if own.ray else own.lanes or None, "in_process": own.in_process}
        return AsyncPool(env, {**defaults, **settings})._opened(self._open_lanes().local)

    def _open_lanes(self) -> LaneSource:
        if self._lanes is None:
            raise InputError("this Runtime is not open; use it inside `async with`")
        return self._lanes

    def _tasks(self, env: Any, agent: Any, settings: Mapping[str, Any]) -> list[Task]:
        return make_tasks(env, agent, {**self._defaults, **settings})

    async def _run(self, run: Run) -> None:
        with self._in_use(run.settings) as lanes:
            await run.play(lanes, self._agents)

    async def _sweep(self, sweep: SweepRun | TournamentRun, outputs: Sequence[str] = ()) -> None:
        """Play all of a sweep's or a tournament's runs on the files as they are now."""
        written = [*(task.settings.trace for task in sweep.tasks), *outputs]
        with (
            self._in_use(sweep.settings) as lanes,
            sweep.opened(),
            closing(Snapshot(lanes.local.folder, written)) as snapshot,
        ):
            for task in sweep.tasks:
                with suppress(InputError):  # its own run says so, and the others go on
                    take = partial(snapshot.take, task.needs)
                    await anyio.to_thread.run_sync(take, abandon_on_cancel=True)
            await sweep.play(lambda run: run.play(lanes, self._agents, snapshot), outputs)

    @contextmanager
    def _in_use(self, settings: Settings) -> Iterator[LaneSource]:
        """Yield the lanes, for work that is cancelled if the runtime closes."""
        lanes = self._open_lanes()
        for name in _RUNTIME_SETTINGS - {"lanes", "key"}:  # an evaluation may have its own of these
            if getattr(settings, name) != getattr(self._settings, name):
                raise InputError(f"{name} belongs to the Runtime; give it as Runtime({name}=...)")
        with anyio.CancelScope() as scope:
            self._running.add(scope)
            try:
                yield lanes
                return
            finally:
                self._running.remove(scope)
                self._one_ended.wake()
        raise RunError("the Runtime was closed before this evaluation finished")

    @asynccontextmanager
    async def _stream(self, planned: list[Task]) -> AsyncIterator[AsyncIterator[Record]]:
        if planned[0].settings.search:
            raise InputError("stream cannot confirm a search; call evaluate, with on_record")
        records = _RecordStream()
        run = Run(planned, Recorder(records.put), records.wait_for_room)
        async with task_group() as tasks:
            tasks.start_soon(records.fill, partial(self._run, run))
            yield records
            tasks.cancel_scope.cancel()


class _RecordStream:
    """Queues records for a reader. An error is raised after the records that came before it."""

    def __init__(self) -> None:
        self._records: deque[Record] = deque()
        self._changed = Wakeup()
        self._end: Exception | None = None

    async def fill(self, run: Callable[[], Awaitable[None]]) -> None:
        try:
            await run()
            self._end = StopAsyncIteration()
        except LanewiseError as error:
            self._end = error
        finally:
            self._end = self._end or StopAsyncIteration()
            self._changed.wake()

    def put(self, record: Record) -> None:
        self._records.append(record)
        self._changed.wake()

    async def wait_for_room(self) -> None:
        while len(self._records) >= _STREAM_RECORDS:
            await self._changed.wait()

    def __aiter__(self) -> _RecordStream:
        return self

    async def __anext__(self) -> Record:
        await anyio.lowlevel.checkpoint()
        while not self._records:
            if self._end is not None:
                raise self._end
            await self._changed.wait()
        self._changed.wake()
        return self._records.popleft()


def evaluate(
    env: Any = None,
    agent: Any = None,
    *,
    on_record: OnRecord | None = None,
    **settings: Unpack[RunKeywords],
) -> Coroutine[Any, Any, Result]:
    """Play every planned episode of `env` with `agent`, and return the records and their summary.

    `env` is a Gymnasium id, `module:EnvId`, `module:factory`, `file.py:factory` or a function that
    builds an environment. `agent` is a function of an observation, an object or class with
    `act(batch)`, or anything that `--agent` takes. `settings` have the names of `lanewise run`'s
    flags. An agent that runs in lanes is copied now, not when the result is awaited.

    `env` may also be a suite's `.toml` file, which `agent` and `settings` override. Leave it out to
    have a checkpoint's recipe name it. `on_record` is called with each new record; if it raises,
    the run goes on.

    Raises `InputError` for bad input, and `RunError` if the run cannot finish.
    """
    return _result_of(make_tasks(env, agent, settings), _checked(on_record), run_on_new_lanes)


def run(
    env: Any = None,
    agent: Any = None,
    *,
    on_record: OnRecord | None = None,
    **settings: Unpack[RunKeywords],
) -> Result:
    """Evaluate as `evaluate` does, but block. It also works inside an event loop or a notebook."""
    return block_on(
        partial(_result_of, make_tasks(env, agent, settings), _checked(on_record), run_on_new_lanes)
    )


def sweep(
    env: Any = None,
    agents: Agents = None,
    *,
    pick_best: bool = False,
    **settings: Unpack[RunKeywords],
) -> SweepResult:
    """Play the same episodes with each agent, and rank them. It blocks, as `run` does.

    `agents` is a pattern of checkpoints, a list of patterns and of anything that `run` takes as an
    agent, or a dict of agents by name. `env` may be None if their recipes name it. Each gets a run
    folder inside `out`, which by default is a new folder under `runs`.

    A pattern may have the fields `{method}`, `{env}`, `{run}` and `{step}`, here or as the agent of
    the suite `env`. The sweep is then about methods, each over its training seeds.

    With `pick_best`, the worse half is dropped in rounds, and the winner is scored on fresh seeds.
    An agent that is bad input is left out; if all are, `InputError` is raised.
    """
    planned = _planned_sweep(env, agents, settings, pick_best)
    return block_on(partial(_sweep_result_of, planned, sweep_on_new_lanes))


def tournament(
    env: Any, agents: Agents, *, pick_best: bool = False, **settings: Unpack[TournamentKeywords]
) -> TournamentResult:
    """Play each pair of agents on the same seeds from each seat, and rate them. It blocks.

    `env` is a game for two. `agents` are as `sweep` takes them, or a training folder. Each pair
    gets a run folder inside `out`, which by default is a new folder under `runs`.

    With `pick_best`, a quarter of the games are played, most of them among the leaders.
    """
    from lanewise.calls.tournaments import TournamentRun

    planned = TournamentRun(env, agents, settings, pick_best)
    return block_on(partial(planned.result_after, sweep_on_new_lanes))


def verify(
    run: Result | str | os.PathLike[str], **settings: Unpack[VerifyKeywords]
) -> Verification:
    """Play some of a stored run's episodes again, each alone, and explain any difference.

    `run` is a run folder, or a `Result` that has one. `settings` have the names of the flags of
    `lanewise verify`. Until it returns, the process is in the directory that the run started in.
    """
    from lanewise.calls.verification import Verifying

    verifying = Verifying(run, settings)
    with verifying.stored.in_its_directory():
        return block_on(partial(on_one_new_lane, verifying.play))


def explain(a: StoredResult, b: StoredResult, **settings: Unpack[ExplainKeywords]) -> Explanation:
    """Say why two runs differ. Each is a run folder, or a `Result` that has one.

    `settings` have the names of the flags of `lanewise explain`. No code that a folder names is run
    unless `run_code` is `"A"`, `"B"` or `"both"`; the explanation's `code` lists it.
    """
    from lanewise.calls.explaining.explanation import Explaining

    explaining = Explaining(a, b, settings)
    if not explaining.threads:
        return explaining.result()
    return block_on(partial(on_one_new_lane, explaining.play))


def _planned_sweep(
    env: Any, agents: Agents, settings: Mapping[str, Any], pick_best: bool
) -> SweepRun:
    from lanewise.calls.sweeps import SweepRun
    from lanewise.plan.sweep import named_agents

    planned = SweepRun(env, named_agents(agents, env), settings, pick_best)
    planned.choose_folder()
    return planned


async def _sweep_result_of(
    planned: SweepRun, play: Callable[[SweepRun], Awaitable[None]]
) -> SweepResult:
    await play(planned)
    return await anyio.to_thread.run_sync(planned.result)


async def sweep_on_new_lanes(
    planned: SweepRun | TournamentRun, outputs: Sequence[str] = ()
) -> None:
    async with Runtime(**planned.settings.values_for(Use.RUNTIME)) as runtime:
        await runtime._sweep(planned, outputs)


async def on_one_new_lane(work: Callable[[Play], Awaitable[T]]) -> T:
    async with Runtime(1) as runtime:
        return await work(runtime._run)


def _checked(on_record: OnRecord | None) -> OnRecord | None:
    if on_record is not None and (
        not callable(on_record) or inspect.iscoroutinefunction(on_record)
    ):
        raise InputError("on_record must be a plain function of a record; to await, use stream")
    return on_record


async def _result_of(tasks: list[Task], on_record: OnRecord | None, play: Play) -> Result:
    if tasks[0].settings.search:
        from lanewise.calls.searching import SearchRun

        await (search := SearchRun(tasks, tasks[0].name, on_record)).play(play)
        assert search.result is not None
        return search.result
    records: list[Record] = []
    recorder = Recorder(records.append, on_record=on_record)
    await play(played := Run(tasks, recorder))
    assert played.summary is not None
    assert recorder.run is not None
    return Result(in_plan_order(records), played.summary, recorder.path, recorder.run)
