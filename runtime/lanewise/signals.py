"""Keep Ctrl-C out of code that an exception at any line would leave broken."""

from __future__ import annotations

import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def held() -> Iterator[None]:
    """Handle the signals that stop a program only once the block is over. It must be brief.

    An import can swallow their exception, or turn it into another.
    """
    came: list[int] = []
    handlers = {}
    with suppress(ValueError):  # only the main thread is ever interrupted
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if callable(signal.getsignal(number)):
                handlers[number] = signal.signal(number, lambda each, _: came.append(each))
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if came:
            signal.raise_signal(came[0])
