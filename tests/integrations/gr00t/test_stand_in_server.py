"""A stand-in for GR00T's server, built on its real codec."""

import pickle

import msgpack
import numpy as np
import pytest
import zmq.asyncio

import lanewise
from lanewise import adapters
from lanewise.inference import foreign
from lanewise.integrations.gr00t import arrays
from lanewise_lanes.wire.codec import WireError
from tests.kit import envs
from tests.kit.gliding import TWELVE, check_like_own, chunk_for
from tests.kit.needs import needs
from tests.kit.serving import running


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


@needs("msgpack_numpy")
def test_arrays_cross_the_real_codec_both_ways():
    import msgpack_numpy

    value = {"image": np.arange(24, dtype="u1").reshape(2, 4, 3).T, "gain": np.float32(0.5)}
    np.testing.assert_equal(msgpack_numpy.unpackb(foreign.pack(value, arrays.raw_array)), value)
    np.testing.assert_equal(arrays.unpack(msgpack_numpy.packb(value)), value)


@pytest.mark.parametrize(
    "array", [{b"type": [["", "|O"]], b"kind": b"O"}, {b"type": "|O", b"kind": b""}]
)
def test_an_object_array_is_refused(array):
    data = pickle.dumps(np.array([None]))
    with pytest.raises(WireError, match="refused"):
        arrays.unpack(msgpack.packb({**array, b"nd": True, b"shape": [1], b"data": data}))


async def test_a_misspelt_scheme_is_corrected(runtime):
    with pytest.raises(lanewise.InputError, match="Did you mean gr00t"):
        await runtime.evaluate(envs.Glide, "groot://127.0.0.1:1")
