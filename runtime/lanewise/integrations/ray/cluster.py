"""Have Ray start and restart lanes. Each joins the driver over ZeroMQ, like any remote lane."""

from __future__ import annotations

import logging
import socket
import tempfile
import threading
import uuid
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from typing import Any
from weakref import WeakKeyDictionary

import anyio
import zmq

from lanewise.concurrency import Wakeup
from lanewise.experiment.loaded import package_versions
from lanewise.integrations.ray.shipping import OUR_PACKAGES, Shipment, ShippedOffer, pack
from lanewise.lanes.interface import LaneRequest, NoMoreLanes
from lanewise.lanes.remote.driver_connection import Route
from lanewise.lanes.remote.host import host_lanes
from lanewise.lanes.remote.lane import RemoteLane, borrow_remote
from lanewise.lanes.remote.listener import LISTENING_OPTIONS, LaneConnection, listening
from lanewise.net.listening import Keys, bound
from lanewise.net.sockets import host_and_port, zmq_address
from lanewise.settings import MOST_LANES, Settings
from lanewise_lanes.errors import InputError, LanewiseError, RunError

try:
    import ray
except ModuleNotFoundError:
    raise InputError("--ray needs Ray: pip install ray") from None

log = logging.getLogger("lanewise")

_SECONDS_TO_REACH_DRIVER, _SECONDS_TO_END = 120.0, 5.0
_POLL_SECONDS, _QUIET_SECONDS = 0.5, 10.0


@asynccontextmanager
async def open_cluster(settings: Settings) -> AsyncIterator[RayCluster]:
    """Yield the Ray cluster. A program that has called `ray.init` keeps its connection."""
    assert settings.ray
    with ExitStack() as stack:
        if not ray.is_initialized():
            stack.callback(ray.shutdown)
            await anyio.to_thread.run_sync(_connect, settings.ray)
        drivers, lanes = zmq.curve_keypair(), zmq.curve_keypair()
        host = ray.util.get_node_ip_address()  # type: ignore[no-untyped-call]
        address = zmq_address(f"tcp://{f'[{host}]' if ':' in host else host}:0", binding=True)
        router = stack.enter_context(bound(address, Keys(drivers, {lanes[0]}), **LISTENING_OPTIONS))
        cluster = RayCluster(Route(router.get_string(zmq.LAST_ENDPOINT), (*lanes, drivers[0])))
        async with listening(router, settings.lease, cluster.arrive):
            try:
                yield cluster
            finally:
                await cluster.end_workers(unless_like=None)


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
    """The cluster's workers, each of which runs one lane at a time and stays warm between tasks."""

    def __init__(self, route: Route) -> None:
        self.route = route
        self.may_say_waiting = True
        self._workers: dict[str, Worker] = {}  # by name
        self._idle: list[Worker] = []
        self._shipments: WeakKeyDictionary[LaneRequest, Any] = WeakKeyDictionary()
        self._packing = anyio.Lock()

    @property
    def cores(self) -> int:
        return max(1, int(ray.cluster_resources().get("CPU", 0)))

    def room_for(self, settings: Settings) -> int:
        """Return how many lanes with these settings fit in the cluster now, and at least one."""
        has, needs = ray.cluster_resources(), _resources(settings)
        rooms = [int(has.get(name, 0) / each) for name, each in needs.items() if each]
        return max(1, min(MOST_LANES, *rooms or [self.cores]))

    def arrive(self, connection: LaneConnection) -> None:
        worker = self._workers.get(connection.offers[0]["name"] if connection.offers else "")
        if worker is None:
            connection.dismiss()
        else:
            self.may_say_waiting = False
            worker.arrive(connection)

    @asynccontextmanager
    async def worker_for(self, request: LaneRequest) -> AsyncIterator[Worker]:
        """Lend an idle worker that has the task's resources, or else a new one."""
        needs = _resources(request.task.settings)
        await self.end_workers(unless_like=needs)  # as they may hold the room that this one needs
        self.may_say_waiting |= len(self._idle) == len(self._workers)
        worker = self._idle.pop() if self._idle else Worker(self, needs)
        self._workers[worker.name] = worker
        try:
            yield worker
        finally:
            self._idle.append(worker)

    async def shipment_for(self, request: LaneRequest) -> tuple[Any, dict[str, str]]:
        """Return the job's Ray reference, and the package versions that lanes should have."""
        job, task = await request.wait_for_job(), request.task
        async with self._packing:
            if request not in self._shipments:
                reference = await anyio.to_thread.run_sync(lambda: ray.put(pack(task, job)))
                versions = {} if task.settings.lane_python else dict(package_versions())
                self._shipments[request] = reference, versions
        return self._shipments[request]  # type: ignore[no-any-return]

    async def end_workers(self, unless_like: dict[str, float] | None) -> None:
        """End the idle workers, except live ones whose resources equal `unless_like`."""
        ending = []
        for worker in list(self._idle):
            if worker.needs != unless_like or worker.has_ended:
                self._idle.remove(worker)
                ending.append(self._workers.pop(worker.name))
                worker.dismiss()
        try:
            with anyio.move_on_after(_SECONDS_TO_END, shield=True):  # to close their environments
                while any(each.connection and not each.has_ended for each in ending):  # noqa: ASYNC110
                    await anyio.sleep(0.02)
        finally:
            for worker in ending:
                ray.kill(worker.actor)


class Worker:
    """The driver's end of one Ray actor. If its node dies, Ray starts it again on another."""

    def __init__(self, cluster: RayCluster, needs: dict[str, float]) -> None:
        self.name = uuid.uuid4().hex
        self.needs = needs
        self.connection: LaneConnection | None = None
        self.actor = _Actor.options(
            num_cpus=needs["CPU"], num_gpus=needs["GPU"], max_concurrency=2
        ).remote(self.name)
        self._cluster = cluster
        self._serving = self.actor.serve.remote(cluster.route)
        self._arrived = Wakeup()

    @property
    def has_ended(self) -> bool:
        return bool(ray.wait([self._serving], timeout=0)[0])

    def arrive(self, connection: LaneConnection) -> None:
        if self.connection is not None:
            self.connection.close("it was started again")
        self.connection = connection
        self._arrived.wake()

    def dismiss(self) -> None:
        if self.connection is not None:
            self.connection.dismiss()

    @asynccontextmanager
    async def borrow(self, request: LaneRequest) -> AsyncIterator[RemoteLane]:
        """Lend a lane, waiting for as long as Ray takes to place or restart the worker."""
        shipment, versions = await self._cluster.shipment_for(request)
        while True:
            connection = await self._connected()
            # Pickles go by Ray's own channel, and never over our socket.
            connection.offers[0]["versions"] = await _result_of(self.actor.unpack.remote(shipment))
            conflict = connection.version_conflict(0, versions)
            if conflict and not request.task.settings.mixed_versions:
                raise InputError(conflict)
            with suppress(NoMoreLanes):
                async with borrow_remote(connection, 0, request, versions) as lane:
                    yield lane
                    return

    async def _connected(self) -> LaneConnection:
        waited = 0.0
        while self.connection is None or not self.connection.is_open:
            if self.has_ended:
                await _result_of(self._serving)
                raise RunError("a Ray lane ended before its task did")
            with anyio.move_on_after(_POLL_SECONDS):
                await self._arrived.wait()
            waited += _POLL_SECONDS
            if waited == _QUIET_SECONDS and self._cluster.may_say_waiting:
                self._cluster.may_say_waiting = False
                log.warning("waiting for Ray to place a lane, which needs %s", self.needs)
        return self.connection


async def _result_of(reference: Any) -> Any:
    try:
        result = await reference
    except ray.exceptions.RayError as failure:
        last_line = str(failure).strip().rpartition("\n")[2]
        raise RunError(
            f"Ray could not start a lane: {last_line}. Every node needs the packages that "
            "Lanewise does."
        ) from None
    if isinstance(result, LanewiseError):
        raise result
    return result


def _resources(settings: Settings) -> dict[str, float]:
    cpus = settings.threads if settings.ray_cpus is None else settings.ray_cpus
    return {"CPU": cpus, "GPU": settings.ray_gpus or 0}


class LanewiseLane:
    """The Ray actor on a node. It returns errors, since Ray would wrap a raised one."""

    def __init__(self, name: str) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="lanewise-mirror-")
        self._offer = ShippedOffer(name, self._folder.name)
        self._unpacking = threading.Lock()

    def serve(self, route: Route) -> LanewiseError | None:
        """Stay joined to the driver until it has no more work."""
        try:
            with self._folder:
                anyio.run(host_lanes, route, [self._offer], 1, _SECONDS_TO_REACH_DRIVER)
        except LanewiseError as error:
            return _on_this_node(error)
        return None

    def unpack(self, shipment: Shipment) -> dict[str, str] | LanewiseError:
        """Make this the job that the next lane plays, and return its package versions."""
        try:
            with self._unpacking:
                return self._offer.unpack(shipment)
        except LanewiseError as error:
            return _on_this_node(error)


def _on_this_node(error: LanewiseError) -> LanewiseError:
    kind = InputError if isinstance(error, InputError) else RunError
    return kind(f"on the Ray node {socket.gethostname()}: {error}")


_Actor: Any = ray.remote(max_restarts=-1, max_task_retries=-1, scheduling_strategy="SPREAD")(
    LanewiseLane
)
