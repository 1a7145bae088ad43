"""How the driver's tasks run and wait: in groups, for a change of state, or for silence.

The groups raise plain errors, as the public interface must.
"""

from __future__ import annotations

import asyncio
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from concurrent.futures import wait
from contextlib import ExitStack, asynccontextmanager, contextmanager
from functools import partial
from traceback import clear_frames
from typing import Any, TypeVar

import anyio
from anyio.abc import TaskGroup
from anyio.from_thread import BlockingPortal, start_blocking_portal

from lanewise import signals

if sys.version_info < (3, 11):
    from exceptiongroup import BaseExceptionGroup

T = TypeVar("T")


@contextmanager
def unwrapped() -> Iterator[None]:
    """Raise only the first error of an exception group. The others usually follow from it."""
    try:
        yield
    except BaseExceptionGroup as group:
        error: BaseException = group
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        raise error from error.__cause__


class Tasks:
    """A task group whose cancelled tasks hold on to nothing.

    AnyIO leaves a cancelled task's traceback in a reference cycle, and with it a whole agent.
    """

    def __init__(self, group: TaskGroup) -> None:
        self.cancel_scope = group.cancel_scope
        self._group = group

    def start_soon(self, function: Callable[..., Awaitable[object]], *arguments: Any) -> None:
        work: Callable[[], Awaitable[object]] = partial(function, *arguments)
        self._group.start_soon(_run_and_forget, [work])


async def _run_and_forget(work: list[Callable[[], Awaitable[object]]]) -> None:
    try:
        await work.pop()()
    except anyio.get_cancelled_exc_class() as cancelled:
        error: BaseException | None = cancelled
        while error is not None:
            clear_frames(error.__traceback__)
            error = error.__context__
        raise


@asynccontextmanager
async def task_group() -> AsyncIterator[Tasks]:
    """Open a task group that waits for its tasks. The first error cancels them, and is raised."""
    with unwrapped():
        async with anyio.create_task_group() as group:
            yield Tasks(group)


@asynccontextmanager
async def in_background(
    *functions: Callable[[], Coroutine[Any, Any, object]],
) -> AsyncIterator[None]:
    """Run the functions for as long as the block runs. An error in one ends the block."""
    async with task_group() as tasks:
        for function in functions:
            tasks.start_soon(function)
        yield
        tasks.cancel_scope.cancel()


def open_portal(stack: ExitStack, use_uvloop: bool = False) -> BlockingPortal:
    """Start an event loop in another thread, which runs until `stack` is closed."""
    with signals.held():  # interrupted as it starts, AnyIO would wait for the thread for ever
        return stack.enter_context(start_blocking_portal("asyncio", {"use_uvloop": use_uvloop}))


def block_on(work: Callable[[], Awaitable[T]], tick: Callable[[], None] = lambda: None) -> T:
    """Run `work` on an event loop in another thread. Ctrl-C cancels it and lets it clean up."""
    with ExitStack() as stack:
        future = open_portal(stack, use_uvloop=True).start_task_soon(work)
        while not wait([future], timeout=0.2).done:
            tick()
        return future.result()


class Wakeup:
    """Wakes all waiting tasks. A waiter checks its condition, waits, and checks again."""

    def __init__(self) -> None:
        self._waiters: list[asyncio.Future[None]] = []

    async def wait(self) -> None:
        self._waiters.append(woken := asyncio.get_running_loop().create_future())
        try:
            await woken
        finally:
            self._waiters.remove(woken)

    def wake(self) -> None:
        for woken in self._waiters:
            if not woken.done():
                woken.set_result(None)


async def until_silent(look: Callable[[], T], limit: Callable[[T], float], interval: float) -> T:
    """Call `look` every `interval` seconds, and return its value once it stops changing.

    `limit` gives the seconds for which a value may stay the same; a negative one ends the wait at
    once. Time is counted in calls, not by the clock, so suspending the machine causes no timeout.
    """
    sign, silent_seconds = look(), 0.0
    while silent_seconds <= limit(sign):
        await anyio.sleep(interval)
        sign, last = look(), sign
        silent_seconds = silent_seconds + interval if sign == last else 0.0
    return sign
