"""Have Ray place lanes and restart them. Each is a Ray task that joins the driver over ZeroMQ."""

from __future__ import annotations

import logging
import socket
import tempfile
import uuid
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import anyio
import zmq

from lanewise.driver.task_run import Dispatch
from lanewise.lanes.remote.connection import Visitor
from lanewise.lanes.remote.driver_connection import Route
from lanewise.lanes.remote.host import host_lanes
from lanewise.lanes.remote.lane import Turn
from lanewise.lanes.remote.listener import LISTENING_OPTIONS, listening
from lanewise.lanes.remote.shipping import OUR_PACKAGES, Parcel, ShippedOffer, pack
from lanewise.lanes.remote.visit import RemotePlace, Visit
from lanewise.net.addresses import host_and_port, zmq_address
from lanewise.net.listening import Lock, bound
from lanewise.results.folder import package_versions
from lanewise.settings import MOST_LANES, Settings
from lanewise.wakeup import Wakeup
from lanewise_lanes.errors import InputError, LanewiseError, RunError

try:
    import ray
except ModuleNotFoundError:
    raise InputError("--ray needs Ray: pip install ray") from None

log = logging.getLogger("lanewise")

_SECONDS_TO_REACH_DRIVER = 120.0
_POLL_SECONDS, _QUIET_SECONDS = 0.5, 10.0


@asynccontextmanager
async def open_cluster(settings: Settings) -> AsyncIterator[RayCluster]:
    """A program that has called `ray.init` keeps its connection."""
    assert settings.ray
    with ExitStack() as stack:
        if not ray.is_initialized():
            stack.callback(ray.shutdown)
            await anyio.to_thread.run_sync(_connect, settings.ray)
        drivers, lanes = zmq.curve_keypair(), zmq.curve_keypair()
        host = ray.util.get_node_ip_address()  # type: ignore[no-untyped-call]
        address = zmq_address(f"tcp://{f'[{host}]' if ':' in host else host}:0", binding=True)
        router = stack.enter_context(bound(address, Lock(drivers, {lanes[0]}), **LISTENING_OPTIONS))
        cluster = RayCluster(Route(router.get_string(zmq.LAST_ENDPOINT), (*lanes, drivers[0])))
        async with listening(router, settings.lease, cluster.arrive):
            yield cluster


def _connect(address: str) -> None:
    try:
        if ":" in address and "://" not in address:  # Ray would try for minutes
            socket.create_connection(host_and_port(f"ray://{address}"), timeout=10).close()
        ray.init(address, runtime_env={"py_modules": [*OUR_PACKAGES]}, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(
            f"cannot join the Ray cluster at {address}: {error}\nGive --ray the head node's "
            "HOST:PORT, or auto on one of its nodes."
        ) from None


class RayCluster:
    def __init__(self, route: Route) -> None:
        self._route = route
        self._places: dict[str, _RayPlace] = {}
        self._shipments: WeakKeyDictionary[Dispatch, _Shipment] = WeakKeyDictionary()

    @property
    def cores(self) -> int:
        return max(1, int(ray.cluster_resources().get("CPU", 0)))

    def room_for(self, settings: Settings) -> int:
        """How many such lanes the cluster holds now."""
        has, needs = ray.cluster_resources(), _resources(settings)
        rooms = [int(has.get(name, 0) / each) for name, each in needs.items() if each]
        return max(1, min(MOST_LANES, *rooms or [self.cores]))

    def arrive(self, visitor: Visitor) -> None:
        place = self._places.get(visitor.offers[0]["name"] if visitor.offers else "")
        if place is None:
            visitor.dismiss()
        else:
            place.arrive(visitor)

    @contextmanager
    def place(self, dispatch: Dispatch) -> Iterator[_RayPlace]:
        shipment = self._shipments.setdefault(dispatch, _Shipment(dispatch.task.settings))
        place = _RayPlace(dispatch, shipment, self._route)
        self._places[place.name] = place
        try:
            yield place
        finally:
            self._places.pop(place.name).close()


class _Shipment:
    """What a task's lanes have in common."""

    def __init__(self, settings: Settings) -> None:
        self.versions = {} if settings.lane_python else dict(package_versions())
        self.may_say_waiting = True
        self._parcel: Any = None
        self._packing = anyio.Lock()

    async def parcel(self, dispatch: Dispatch) -> Any:
        """Its reference in Ray's object store."""
        while (job := dispatch.job) is None:
            await dispatch.changed.wait()
        async with self._packing:
            self._parcel = self._parcel or await anyio.to_thread.run_sync(
                lambda: ray.put(pack(dispatch.task, job))
            )
        return self._parcel


class _RayPlace(RemotePlace):
    def __init__(self, dispatch: Dispatch, shipment: _Shipment, route: Route) -> None:
        self.name = uuid.uuid4().hex
        self._dispatch = dispatch
        self._shipment = shipment
        self._route = route
        self._task: Any = None
        self._visitor: Visitor | None = None
        self._arrived = Wakeup()

    def arrive(self, visitor: Visitor) -> None:
        if self._visitor is not None:
            self._visitor.part("it was started again")
        self._visitor, self._shipment.may_say_waiting = visitor, False
        self._arrived.wake()

    async def take(self) -> Turn:
        self._task = self._task or await self._submit()
        waited = 0.0
        while True:
            if self._visitor is not None:
                visit = Visit(self._visitor, 0, self._dispatch, self._shipment.versions)
                if turn := await visit.take():
                    return turn
            self._raise_if_ended()
            with anyio.move_on_after(_POLL_SECONDS):
                await self._arrived.wait()
            waited += _POLL_SECONDS
            if waited == _QUIET_SECONDS and self._shipment.may_say_waiting:
                self._shipment.may_say_waiting = False
                needs = _resources(self._dispatch.task.settings)
                log.warning("waiting for Ray to place a lane, which needs %s", needs)

    def close(self) -> None:
        if self._visitor is not None and self._visitor.farewell is None:
            self._visitor.dismiss()
        elif self._task is not None:
            ray.cancel(self._task, force=True)

    async def _submit(self) -> Any:
        parcel = await self._shipment.parcel(self._dispatch)
        needs = _resources(self._dispatch.task.settings)
        return _ray_lane.options(num_cpus=needs["CPU"], num_gpus=needs["GPU"]).remote(
            parcel, self.name, self._route
        )

    def _raise_if_ended(self) -> None:
        if ray.wait([self._task], timeout=0)[0]:
            try:
                error = ray.get(self._task)
            except ray.exceptions.RayError as failure:
                last_line = str(failure).strip().rpartition("\n")[2]
                error = RunError(
                    f"Ray could not start a lane: {last_line}. Every node needs the packages that "
                    "Lanewise does."
                )
            raise error or RunError("a Ray lane ended before its task did")


def _resources(settings: Settings) -> dict[str, float]:
    cpus = settings.threads if settings.ray_cpus is None else settings.ray_cpus
    return {"CPU": cpus, "GPU": settings.ray_gpus or 0}


def lanewise_lane(parcel: Parcel, name: str, route: Route) -> LanewiseError | None:
    """On a node. An error is returned, so that Ray does not wrap it in a traceback."""
    try:
        with tempfile.TemporaryDirectory(prefix="lanewise-mirror-") as folder:
            offers = [ShippedOffer(parcel, name, folder)]
            anyio.run(host_lanes, route, offers, 1, _SECONDS_TO_REACH_DRIVER)
    except LanewiseError as error:
        kind = InputError if isinstance(error, InputError) else RunError
        return kind(f"on the Ray node {socket.gethostname()}: {error}")
    return None


_ray_lane = ray.remote(max_retries=-1, scheduling_strategy="SPREAD")(lanewise_lane)
