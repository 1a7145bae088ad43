"""Keep some lanes of this machine at a driver's service, until it has no more work."""

from __future__ import annotations

import logging
import socket
from collections.abc import Sequence

import anyio
import zmq.asyncio

from lanewise.driver.fleet import Fleet
from lanewise.plan.settings import MOST_LANES
from lanewise.remote.offers import Offer
from lanewise.remote.relay import relay
from lanewise.remote.uplink import CutOff, Dismissed, Route, Unanswered, open_uplink
from lanewise.task_groups import unwrapped
from lanewise_lanes.errors import RunError

log = logging.getLogger("lanewise")


async def host_lanes(route: Route, offers: Sequence[Offer], lanes: int, wait: float) -> None:
    """Raises `RunError` after `wait` seconds with no driver."""
    fleet = Fleet(lanes, shares_memory=False)
    try:
        with zmq.asyncio.Context() as context, unwrapped():
            context.max_sockets = 8 * MOST_LANES
            async with anyio.create_task_group() as tasks:
                for number in range(lanes):
                    speaks = number == 0
                    tasks.start_soon(_keep_joined, context, route, fleet, offers, wait, speaks)
    except Dismissed:
        log.info("the driver has no more work")
    finally:
        await fleet.close()


async def _keep_joined(
    context: zmq.asyncio.Context,
    route: Route,
    fleet: Fleet,
    offers: Sequence[Offer],
    wait: float,
    speaks: bool,
) -> None:
    hello = {"host": socket.gethostname(), "offers": [offer.naming for offer in offers]}
    deadline, has_said_so = anyio.current_time() + wait, False
    while (patience := deadline - anyio.current_time()) > 0:
        try:
            async with open_uplink(context, route, hello, patience) as uplink:
                if speaks:
                    log.info("joined the driver at %s", route.address)
                await relay(uplink, fleet, offers)
        except CutOff:
            deadline, has_said_so = anyio.current_time() + wait, False
            if speaks:
                log.warning("lost the driver at %s; joining again", route.address)
        except Unanswered:
            if speaks and not has_said_so:
                log.warning("waiting for the driver; if it is up, check the address and keys")
            has_said_so = True
    raise RunError(
        f"no driver answered at {route.address} for {wait:g} s; check the address and the keys, "
        "or raise --wait"
    )
