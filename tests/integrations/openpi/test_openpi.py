"""openpi's own server, and a stand-in that is built on its real codec."""

import os
import pickle
import runpy
import traceback
from contextlib import suppress
from functools import partial
from types import SimpleNamespace

import anyio
import msgpack
import numpy as np
import pytest

import lanewise
from lanewise.inference import foreign
from lanewise_lanes.wire.codec import WireError
from tests.kit import envs
from tests.kit.gliding import TWELVE, check_like_own, chunk_for
from tests.kit.needs import needs
from tests.kit.serving import running

PEERS = os.environ.get("LANEWISE_PEERS")


async def openpi_server(task_status, cut_at=None):
    from openpi_client import msgpack_numpy
    from websockets.asyncio.server import serve
    from websockets.exceptions import ConnectionClosed

    async def talk(socket):
        nonlocal cut_at
        with suppress(ConnectionClosed):
            await socket.send(msgpack_numpy.packb({"robot": "glider"}))
            async for frame in socket:
                state = msgpack_numpy.unpackb(frame)["state"]
                if state[2] == cut_at and state[1]:
                    cut_at = None
                    return socket.transport.abort()
                try:
                    reply = {"actions": chunk_for(state), "server_timing": {"ms": np.float32(1)}}
                except ValueError:
                    return await socket.send(traceback.format_exc())
                await socket.send(msgpack_numpy.packb(reply))

    def check_key(socket, request):
        if request.headers.get("Authorization") != "Api-Key sesame":
            return socket.respond(401, "no")

    async with serve(talk, "127.0.0.1", 0, compression=None, process_request=check_key) as server:
        task_status.started(f"openpi://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        await anyio.sleep_forever()


@needs("websockets", "openpi_client")
@pytest.mark.parametrize("cut_at", [None, 3])
async def test_openpi(runtime, monkeypatch, caplog, cut_at):
    async with running(partial(openpi_server, cut_at=cut_at)) as address:
        with pytest.raises(lanewise.InputError, match=r"401.*LANEWISE_API_KEY"):
            await runtime.evaluate(envs.Glide, address, **TWELVE)
        monkeypatch.setenv("LANEWISE_API_KEY", "sesame")
        result = await runtime.evaluate(envs.Glide, address, **TWELVE)
    assert caplog.text.count("playing 3 of 3 actions of each chunk; openpi's own LIBERO") == 1
    await check_like_own(runtime, result)


@needs("websockets", "openpi_client")
@pytest.mark.skipif(not PEERS, reason="needs LANEWISE_PEERS, a folder with a checkout of openpi")
async def test_the_real_openpi_server(runtime, unused_tcp_port):
    source = runpy.run_path(f"{PEERS}/openpi/src/openpi/serving/websocket_policy_server.py")
    policy = SimpleNamespace(infer=lambda seen: {"actions": chunk_for(seen["state"])})
    server = source["WebsocketPolicyServer"](policy, "127.0.0.1", unused_tcp_port)

    async def serve(task_status):
        task_status.started(f"openpi://127.0.0.1:{unused_tcp_port}")
        await server.run()

    async with running(serve) as address:
        result = await runtime.evaluate(envs.Glide, address, execute=2, **TWELVE)
    await check_like_own(runtime, result, execute=2)


@needs("websockets", "openpi_client")
def test_arrays_cross_the_real_codec_both_ways():
    from openpi_client import msgpack_numpy

    from lanewise.integrations.openpi import client

    value = {"image": np.arange(24, dtype="u1").reshape(2, 4, 3).T, "gain": np.float32(0.5)}
    np.testing.assert_equal(msgpack_numpy.unpackb(foreign.pack(value, client.spell)), value)
    np.testing.assert_equal(foreign.unpack(msgpack_numpy.packb(value), client.restore), value)


@needs("websockets")
def test_an_object_array_is_refused():
    from lanewise.integrations.openpi import client

    data = pickle.dumps(np.array([None]))
    with pytest.raises(WireError, match="refused"):
        foreign.unpack(
            msgpack.packb({b"__ndarray__": True, b"dtype": "|O", b"shape": [1], b"data": data}),
            client.restore,
        )
