"""Other projects' servers: their own, and stand-ins that are built on their real codecs."""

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
import zmq.asyncio

import lanewise
from lanewise import adapters
from lanewise.inference import foreign
from lanewise_lanes.wire.codec import WireError
from tests.kit import envs
from tests.kit.needs import needs
from tests.kit.oracle import answers
from tests.kit.serving import running

PEERS = os.environ.get("LANEWISE_PEERS")
TWELVE = {"seeds": "0-11", "retries": 0, "agent_timeout": 20}


def chunk_for(state):
    """Three actions. Seed 7 makes it raise."""
    if state[2] == 7:
        raise ValueError("the policy blew up")
    return np.tanh(state[0] * np.arange(6.0).reshape(3, 2)).astype(np.float32)


class Own:
    horizon = 3

    def act(self, batch):
        return [chunk_for(state) for state in batch.observations]


async def check_like_own(runtime, result, **settings):
    own = await runtime.evaluate(envs.Glide, Own, **TWELVE, **settings)
    assert answers(result, ["fault"]) == answers(own, ["fault"])
    assert [r.episode for r in result.episodes if r.fault] == [7]
    assert "the policy blew up" in result.episodes[7].fault.message


async def gr00t_server(task_status):
    import msgpack_numpy

    def answer(request):
        if request.get("api_token") != "sesame":
            return {"error": "Unauthorized"}
        if request["endpoint"] != "get_action":
            return {"status": "ok"}
        observation = request["data"]["observation"]
        assert observation["language"]["task"] == [["glide"]] * 16
        chunks = np.stack([chunk_for(state) for (state,) in observation["state"]["arm"]])
        return [{"x": chunks[..., :1], "y": chunks[..., 1:]}, {}]

    with zmq.asyncio.Context() as context, context.socket(zmq.REP) as socket:
        socket.linger = 0
        task_status.started(f"gr00t://127.0.0.1:{socket.bind_to_random_port('tcp://127.0.0.1')}")
        while True:
            try:
                reply = answer(msgpack_numpy.unpackb(await socket.recv()))
            except ValueError as error:
                reply = {"error": str(error)}
            await socket.send(msgpack_numpy.packb(reply))


@needs("msgpack_numpy")
async def test_gr00t(runtime, monkeypatch):
    adapter = [
        adapters.AddText("task", "glide"),
        adapters.FrameStack(1, ["state", "task"]),
        adapters.Rename({"state": ("state", "arm"), "task": ("language", "task")}),
        adapters.JoinActions("x", "y"),
    ]
    async with running(gr00t_server) as address:
        with pytest.raises(lanewise.InputError, match=r"Unauthorized.*LANEWISE_API_KEY"):
            await runtime.evaluate(envs.Glide, address, adapter=adapter, **TWELVE)
        monkeypatch.setenv("LANEWISE_API_KEY", "sesame")
        result = await runtime.evaluate(envs.Glide, address, adapter=adapter, execute=2, **TWELVE)
    await check_like_own(runtime, result, execute=2)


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


@needs("vla_eval")
async def test_the_real_vla_eval_server(runtime, unused_tcp_port):
    from vla_eval.model_servers.predict import PredictModelServer
    from vla_eval.model_servers.serve import serve_async

    ends = []

    class Server(PredictModelServer):
        def predict(self, obs, ctx):
            assert obs["task_description"] == "Glide"
            return {"actions": chunk_for(obs["state"])}

        async def on_episode_end(self, result, ctx):
            ends.append(ctx.episode_id)
            await super().on_episode_end(result, ctx)

    async with running(partial(serve_async, Server(chunk_size=3), "127.0.0.1", unused_tcp_port)):
        address = f"vla-eval://127.0.0.1:{unused_tcp_port}"
        adapter = adapters.AddText("task_description")
        result = await runtime.evaluate(envs.Glide, address, adapter=adapter, **TWELVE)
    await check_like_own(runtime, result)
    assert len(set(ends)) >= 11


@needs("msgpack_numpy", "openpi_client")
def test_arrays_cross_the_real_codecs_both_ways():
    import msgpack_numpy
    from openpi_client import msgpack_numpy as openpi

    value = {"image": np.arange(24, dtype="u1").reshape(2, 4, 3).T, "gain": np.float32(0.5)}
    for real, spelling in [(msgpack_numpy, foreign.gr00t_array), (openpi, foreign.openpi_array)]:
        np.testing.assert_equal(real.unpackb(foreign.pack(value, spelling)), value)
        np.testing.assert_equal(foreign.unpack(real.packb(value)), value)


@pytest.mark.parametrize(
    "array",
    [
        {b"nd": True, b"type": [["", "|O"]], b"kind": b"O", b"shape": [1]},
        {b"nd": True, b"type": "|O", b"kind": b"", b"shape": [1]},
        {b"__ndarray__": True, b"dtype": "|O", b"shape": [1]},
        {"__ndarray__": True, "dtype": "|O", "shape": [1]},
    ],
)
def test_an_object_array_is_refused(array):
    data = pickle.dumps(np.array([None]))
    with pytest.raises(WireError, match="refused"):
        foreign.unpack(msgpack.packb({**array, "data": data, b"data": data}))


@pytest.mark.parametrize(
    ("address", "message"),
    [("groot://127.0.0.1:1", "Did you mean gr00t"), ("tcp://127.0.0.1", "tcp://HOST:PORT")],
)
async def test_a_bad_address_is_bad_input(runtime, address, message):
    with pytest.raises(lanewise.InputError, match=message):
        await runtime.evaluate(envs.Glide, address)
