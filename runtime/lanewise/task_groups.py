"""Task groups that raise plain errors, as the public interface must."""

from __future__ import annotations

import sys
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

import anyio

if sys.version_info < (3, 11):
    from exceptiongroup import BaseExceptionGroup


@contextmanager
def unwrapped() -> Iterator[None]:
    """Raise a group's first error by itself. Any others are its echoes in other lanes."""
    try:
        yield
    except BaseExceptionGroup as group:
        error: BaseException = group
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        raise error from error.__cause__


@asynccontextmanager
async def in_background(
    *functions: Callable[[], Coroutine[Any, Any, object]],
) -> AsyncIterator[None]:
    """They run for as long as the block does. An error in one ends the block."""
    with unwrapped():
        async with anyio.create_task_group() as tasks:
            for function in functions:
                tasks.start_soon(function)
            yield
            tasks.cancel_scope.cancel()
