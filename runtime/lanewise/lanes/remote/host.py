"""Run lanes on this machine for a remote driver, until it has no more work."""

from __future__ import annotations

import logging
import math
import socket
from collections.abc import Sequence

import anyio
import zmq.asyncio

from lanewise.concurrency import unwrapped
from lanewise.lanes.local import LocalLanes
from lanewise.lanes.remote.driver_connection import (
    CutOff,
    Dismissed,
    Route,
    Unanswered,
    connect_to_driver,
)
from lanewise.lanes.remote.offers import Offer
from lanewise.lanes.remote.relay import relay
from lanewise.settings import MOST_LANES
from lanewise_lanes.errors import RunError

log = logging.getLogger("lanewise")

_SECONDS_BETWEEN_REPEATS = 3.0


class _SharedLog:
    """Logs a message once when several of a host's lanes report it at about the same time."""

    def __init__(self) -> None:
        self._quiet_until: dict[str, float] = {}

    def say(self, level: int, text: str) -> None:
        if anyio.current_time() >= self._quiet_until.get(text, -math.inf):
            log.log(level, "%s", text)
        self._quiet_until[text] = anyio.current_time() + _SECONDS_BETWEEN_REPEATS


async def host_lanes(route: Route, offers: Sequence[Offer], lanes: int, wait: float) -> None:
    """Run lanes until the driver dismisses them. Raise `RunError` if it is gone for `wait` s."""
    local, shared_log = LocalLanes(lanes, shares_memory=False), _SharedLog()
    try:
        with zmq.asyncio.Context() as context, unwrapped():
            context.max_sockets = 8 * MOST_LANES
            async with anyio.create_task_group() as tasks:
                for _ in range(lanes):
                    tasks.start_soon(_keep_joined, context, route, local, offers, wait, shared_log)
    except Dismissed:
        log.info("the driver has no more work")
    finally:
        await local.close()


async def _keep_joined(
    context: zmq.asyncio.Context,
    route: Route,
    local: LocalLanes,
    offers: Sequence[Offer],
    wait: float,
    shared_log: _SharedLog,
) -> None:
    hello = {"host": socket.gethostname(), "offers": [offer.description for offer in offers]}
    deadline, has_said_so = anyio.current_time() + wait, False
    while (patience := deadline - anyio.current_time()) > 0:
        try:
            async with connect_to_driver(context, route, hello, patience) as driver:
                shared_log.say(logging.INFO, f"joined the driver at {route.address}")
                await relay(driver, local, offers)
        except CutOff:
            deadline, has_said_so = anyio.current_time() + wait, False
            shared_log.say(logging.WARNING, f"lost the driver at {route.address}; joining again")
        except Unanswered:
            if not has_said_so:
                shared_log.say(
                    logging.WARNING, "waiting for the driver (are the address and keys right?)"
                )
            has_said_so = True
    raise RunError(
        f"no driver answered at {route.address} for {wait:g} s; check the address and the keys, "
        "or raise --wait"
    )
