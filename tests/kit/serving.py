"""Servers in this process, and clients that speak to them by hand."""

from contextlib import asynccontextmanager
from functools import partial

import anyio
import numpy as np
import zmq.asyncio

import lanewise
from lanewise.concurrency import unwrapped
from lanewise_lanes.wire.codec import decode, encode
from lanewise_lanes.wire.spaces import describe
from tests.kit.envs import Walk

HELLO = {
    "type": "hello",
    "id": 1,
    "version": 1,
    "task": "Walk",
    "batch_size": 4,
    "observation_space": describe(Walk.observation_space),
    "action_space": describe(Walk.action_space),
}
ACT = {
    "type": "act",
    "id": 2,
    "rows": [3, 1],
    "attempts": [1, 2],
    "episodes": [3, 5],
    "seeds": [30, 50],
    "steps": [0, 0],
    "rewards": [0.0, 0.0],
    "observations": np.array([[1.0, 0, 30], [-1.0, 0, 50]]),
}


@asynccontextmanager
async def running(serve):
    """Yields what `serve` gives to its `task_status`."""
    with unwrapped():
        async with anyio.create_task_group() as tasks:
            yield await tasks.start(serve)
            tasks.cancel_scope.cancel()


def served(agent, address="tcp://127.0.0.1:0", **settings):
    return running(partial(lanewise.serve, agent, address, **settings))


@asynccontextmanager
async def by_hand(address):
    """Yields a function that sends a message, or its frames, and returns the reply."""
    with zmq.asyncio.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.linger = 0
        socket.connect(address)

        async def ask(message, reply=True):
            await socket.send_multipart(message if isinstance(message, list) else encode(message))
            while reply:
                if (answer := decode(await socket.recv_multipart()))["type"] != "alive":
                    return answer

        yield ask
