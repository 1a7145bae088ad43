"""The GR00T client against each version's own server, and against what those servers replied."""

import io
import logging
import os
import sys
from collections import deque
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path

import anyio
import gymnasium
import msgpack
import numpy as np
import pytest
import zmq.asyncio
from gymnasium import spaces

import lanewise
from lanewise import adapters
from lanewise.integrations.gr00t import arrays
from lanewise_lanes.wire.codec import WireError
from tests.integrations.gr00t.server import TEXT_KEY, chunk_for
from tests.kit.needs import ROOT
from tests.kit.oracle import outcome, plain_loop
from tests.kit.serving import running

PEERS = os.environ.get("LANEWISE_PEERS")
EXCHANGES = Path(__file__).with_name("gr00t_exchanges")
ONE = {"seeds": "3", "batch_size": 2, "retries": 0, "agent_timeout": 20}
TEXT = "reach the mark"

FLAT = [
    adapters.Rename({"camera": "video.front", "arm": "state.arm"}),
    adapters.AddText(TEXT_KEY, TEXT),
    adapters.JoinActions("action.x", "action.y"),
]
NESTED = [
    adapters.AddText("text", TEXT),
    adapters.Rename(
        {"camera": ("video", "front"), "arm": ("state", "arm"), "text": ("language", TEXT_KEY)}
    ),
    adapters.JoinActions("x", "y"),
]


class Reach(gymnasium.Env):
    """Seven steps of plain arithmetic, so that the requests are the same on every machine."""

    observation_space = spaces.Dict(
        camera=spaces.Box(0, 255, (2, 2, 3), np.uint8), arm=spaces.Box(-9, 9, (2,), np.float64)
    )
    action_space = spaces.Box(-9, 9, (2,), np.float32)

    def reset(self, *, seed=None, options=None):
        self.arm, self.steps = np.array([seed / 10, -0.7]), 0
        return self.observe(), {}

    def step(self, action):
        self.arm, self.steps = self.arm + action, self.steps + 1
        return self.observe(), self.arm[0] - 2 * self.arm[1], self.steps == 7, False, {}

    def observe(self):
        camera = np.arange(12, dtype=np.uint8).reshape(2, 2, 3) + 20 * self.steps
        return {"camera": camera, "arm": self.arm}


def expected(played, steps=(0,)):
    history, plan = [], deque()

    def policy(observation):
        history.append(observation)
        if not plan:
            seen = [history[max(0, len(history) - 1 + step)] for step in steps]
            frames, arms = (np.stack([each[key] for each in seen]) for key in ("camera", "arm"))
            plan.extend(chunk_for(frames, arms.astype(np.float32), TEXT)[:played])
        return plan.popleft()

    return plain_loop(Reach(), policy, 3)


async def relay(answer, task_status):
    with zmq.asyncio.Context() as context, context.socket(zmq.REP) as socket:
        socket.linger = 0
        task_status.started(f"gr00t://127.0.0.1:{socket.bind_to_random_port('tcp://127.0.0.1')}")
        while True:
            await socket.send(await answer(await socket.recv()))


@asynccontextmanager
async def recorded(version, kind):
    replies = msgpack.unpackb((EXCHANGES / f"{version}-{kind}.msgpack").read_bytes())

    async def answer(request):
        assert request in replies, "the real server was never sent this request"
        return replies[request]

    async with running(partial(relay, answer)) as address:
        yield address


@asynccontextmanager
async def real(version, kind):
    command = [
        sys.executable,
        "-m",
        "tests.integrations.gr00t.server",
        f"{PEERS}/gr00t-{version}",
        kind,
    ]
    replies = {}

    async def answer(request):
        await socket.send(request)
        replies[request] = await socket.recv()
        return replies[request]

    async with AsyncExitStack() as stack:
        server = await stack.enter_async_context(
            await anyio.open_process(command, cwd=ROOT, stderr=None)
        )
        stack.callback(server.kill)
        socket = stack.enter_context(stack.enter_context(zmq.asyncio.Context()).socket(zmq.REQ))
        socket.linger = 0
        socket.connect((await server.stdout.receive()).decode().split()[0])
        yield await stack.enter_async_context(running(partial(relay, answer)))
    file = EXCHANGES / f"{version}-{kind}.msgpack"
    if not file.exists():
        file.write_bytes(msgpack.packb(replies))


needs_peers = pytest.mark.skipif(not PEERS, reason="needs LANEWISE_PEERS: see gr00t_exchanges/")


@pytest.fixture(params=[pytest.param(real, marks=needs_peers), recorded])
def server(request):
    return request.param


async def played(runtime, address, adapter, **settings):
    result = await runtime.evaluate(Reach, address, adapter=adapter, **ONE, **settings)
    (record,) = result.episodes
    assert not record.fault, record.fault.message
    return outcome(record)


def with_more(observation):
    return {**observation, "state_of_charge": np.ones(1)}


@pytest.mark.parametrize("version", ["n1.5", "n1.6", "n1.7", "n1.7-later"])
async def test_flat_keys_score_as_a_plain_loop_does(runtime, server, version, caplog):
    caplog.set_level(logging.INFO, "lanewise")
    async with server(version, "flat") as address:
        assert await played(runtime, address, [*FLAT, adapters.FrameStack(1)]) == expected(4)
        assert "playing 4 of 4 actions of each chunk; GR00T's own" in caplog.text
        assert await played(runtime, address, [*FLAT, with_more], execute=3) == expected(3)
        assert "playing 3 of 4 actions" in caplog.text
        if version != "n1.5":
            with pytest.raises(lanewise.InputError, match="without --use-sim-policy-wrapper"):
                await played(runtime, address, NESTED)


@pytest.mark.parametrize("version", ["n1.6", "n1.7", "n1.7-later"])
async def test_nested_keys_score_as_a_plain_loop_does(runtime, server, version):
    stacks = [adapters.FrameStack(1), adapters.FrameStack(1, ["camera", "arm", "text"])]
    async with server(version, "nested") as address:
        for stack in stacks:
            assert await played(runtime, address, [NESTED[0], stack, *NESTED[1:]]) == expected(4)
        with pytest.raises(lanewise.InputError, match="with --use-sim-policy-wrapper"):
            await played(runtime, address, FLAT)
        with pytest.raises(lanewise.InputError) as refusal:
            await played(runtime, address, None)
    assert "['video']['front'] is missing" in str(refusal.value)
    assert "'video': {'front': observation['camera']}" in str(refusal.value)


@pytest.mark.parametrize("version", ["n1.5", "n1.6"])
async def test_a_model_is_given_the_past_steps_that_it_names(runtime, server, version):
    async with server(version, "history") as address:
        stacked = [*FLAT, adapters.FrameStack(3)]
        assert await played(runtime, address, stacked, execute=3) == expected(3, (-2, 0))
        with pytest.raises(lanewise.InputError, match=r"use FrameStack\(3\)"):
            await played(runtime, address, FLAT)


def in_float32(observation):
    return {**observation, "arm": observation["arm"].astype(np.float32)}


@pytest.mark.parametrize("version", ["n1.5", "n1.6", "n1.7-later"])
async def test_the_version_is_found_with_no_modality_config(runtime, server, version):
    async with server(version, "undeclared") as address:
        adapter = [in_float32, adapters.FrameStack(1), *FLAT]
        assert await played(runtime, address, adapter) == expected(4)


async def test_a_server_that_speaks_in_pickles_is_refused(runtime, server):
    async with server("pickled", "flat") as address:
        with pytest.raises(lanewise.InputError, match="pickles; update Isaac-GR00T"):
            await played(runtime, address, FLAT)


def npy_message(array, edit=lambda data: data):
    file = io.BytesIO()
    np.save(file, array)
    return msgpack.packb({"__ndarray_class__": True, "as_npy": edit(file.getvalue())})


@pytest.mark.parametrize(
    "array", [np.arange(6.0).reshape(2, 3).T, np.array(2, "i2"), np.zeros((0, 2), bool)]
)
def test_npy_arrays_are_read_as_numpy_wrote_them(array):
    np.testing.assert_array_equal(arrays.unpack(npy_message(array)), array)


@pytest.mark.parametrize(
    "message",
    [
        npy_message(np.array([None])),
        npy_message(np.zeros(3), lambda data: data[:-1]),
        npy_message(
            np.zeros(3), lambda data: data.replace(b"(3,), }" + b" " * 12, b"(3000000000000,), }")
        ),
        npy_message(np.zeros(3), lambda data: data[:20]),
    ],
    ids=["pickled", "cut short", "larger than its data", "half a header"],
)
def test_a_bad_npy_array_is_refused(message):
    with pytest.raises(WireError):
        arrays.unpack(message)
