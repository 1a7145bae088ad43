"""Each side, against the saved messages of the other. Never regenerate the sample."""

import copy
import json
import random
from contextlib import contextmanager

import anyio
import numpy as np
import pytest
import zmq.asyncio

import lanewise
from lanewise_lanes.wire.codec import decode, encode
from tests.kit.joining import beside, join, listening
from tests.kit.needs import ROOT

SAMPLE = [
    (each["from"], decode([*map(bytes.fromhex, each["frames"])]))
    for each in json.loads((ROOT / "tests/samples/lane-protocol-1.json").read_text())
]
SAVED = {message["type"]: message for _, message in SAMPLE}


def evaluate(driver, out, mixed_versions=True):  # the sample's libraries grow old
    return driver.evaluate(
        "CartPole-v1",
        lambda _: 1,
        episodes=1,
        batch_size=1,
        max_steps=1,
        placement="driver",
        record_trajectories=True,
        out=out,
        mixed_versions=mixed_versions,
    )


class Peer:
    def __init__(self, socket):
        self.socket, self.route = socket, []

    async def send(self, message):
        await self.socket.send_multipart([*self.route, *encode(message)])

    async def receive(self):
        while True:
            frames = await self.socket.recv_multipart()
            if self.socket.type == zmq.ROUTER:
                self.route = [frames.pop(0)]
            if (message := decode(frames))["type"] != "alive":
                return message

    async def play(self, side, script=SAMPLE):
        """Returns what the other side said, by type."""
        heard = {}
        for sender, saved in script:
            if sender == side:
                await self.send(saved)
            else:
                message = heard[saved["type"]] = await self.receive()
                assert message["type"] == saved["type"]
                assert saved.keys() <= message.keys()
        return heard


@contextmanager
def peer(kind):
    with zmq.asyncio.Context() as context, context.socket(kind) as socket:
        socket.linger = 0
        yield Peer(socket)


@contextmanager
def lane_of(driver):
    with peer(zmq.DEALER) as lane:
        lane.socket.connect(driver.address)
        yield lane


async def test_the_driver_understands_a_version_1_lane_and_counts_its_report_once(tmp_path):
    hello = copy.deepcopy(SAVED["hello"])
    hello["offers"][0]["versions"]["gymnasium"] = "0.0.1"
    script = [("lane", hello), *SAMPLE[1:-2], ("lane", SAVED["report"])]
    async with listening() as driver:
        with lane_of(driver) as lane:
            async with beside(lane.play("lane", script)):
                result = await evaluate(driver, tmp_path)
    (record,) = result.episodes
    assert record.digest == SAVED["report"]["outcomes"][0]["digest"]
    assert (tmp_path / "trajectories/episode-0.msgpack").read_bytes() == bytes(
        SAVED["file"]["data"]
    )
    assert any("node-1 has gymnasium 0.0.1" in text for text in result.summary["warnings"])


@pytest.mark.parametrize("package", ["gymnasium", "lanewise"])
async def test_a_lane_with_another_version_of_a_library_plays_no_episode(tmp_path, package):
    hello = copy.deepcopy(SAVED["hello"])
    hello["offers"][0]["versions"] = {package: "0.0.1"}
    async with listening() as driver, beside(evaluate(driver, tmp_path, mixed_versions=False)):
        with lane_of(driver) as lane:
            await lane.send(hello)
            while (message := await lane.receive())["type"] != "refused":
                assert message["type"] == "welcome"
    assert f"node-1 has {package} 0.0.1" in message["reason"]
    assert "--mixed-versions" in message["reason"]


async def test_a_lane_understands_a_version_1_driver_and_takes_no_code_from_it(tmp_path):
    trap = tmp_path / "trap.py"
    trap.write_text(f"open({str(tmp_path / 'sprung')!r}, 'w')")
    names = dict.fromkeys(("env", "adapter", "reset", "opponent", "lane_python"), f"{trap}:x")
    script = copy.deepcopy(SAMPLE)
    script[2][1]["settings"].update(names, wrapper=[f"{trap}:x"], env_arg={"unknown": 1})
    with peer(zmq.ROUTER) as driver:
        port = driver.socket.bind_to_random_port("tcp://127.0.0.1")
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(join, f"tcp://127.0.0.1:{port}", "CartPole-v1")
            heard = await driver.play("driver", script)
    own, saved = (each["hello"]["offers"][0]["env"] for each in (heard, SAVED))
    assert own == {**dict.fromkeys(own), **saved}  # a setting that is new since then is not set
    assert heard["report"]["outcomes"][0]["total_reward"] == 1
    assert not (tmp_path / "sprung").exists()


async def test_another_version_is_refused_by_either_side():
    async with listening() as driver:
        with lane_of(driver) as lane:
            await lane.send({"type": "hello", "version": 2})
            reason = (await lane.receive())["reason"]
    assert "the lane speaks protocol version 2 and the driver 1" in reason
    with peer(zmq.ROUTER) as driver:
        port = driver.socket.bind_to_random_port("tcp://127.0.0.1")
        script = [SAMPLE[0], ("driver", {"type": "welcome", "version": 2})]
        with pytest.raises(lanewise.InputError, match="the driver speaks protocol version 2"):
            async with beside(driver.play("driver", script)):
                await join(f"tcp://127.0.0.1:{port}", "CartPole-v1")


async def test_a_lane_without_a_lease_is_told_so():
    async with listening() as driver:
        with lane_of(driver) as lane:
            await lane.send(SAVED["report"])
            assert await lane.receive() == {"type": "expired"}


def paths_in(value, path=()):
    if isinstance(value, (dict, list)):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (*path, key)
            yield from paths_in(value[key], (*path, key))


NONSENSE = [None, -1, 2**63, float("nan"), "../x", b"\xff", [], [[1]], {}, np.zeros((2, 2)), True]
EDITS = [
    (place, path, value)
    for place, (sender, message) in enumerate(SAMPLE)
    for path in paths_in(message)
    for value in NONSENSE
    if sender == "lane"
]


async def converse(driver, script):
    """Until the driver refuses the lane, if need be for a last message that is of no type."""
    with lane_of(driver) as lane:
        with anyio.move_on_after(0.05):  # a message that is ignored gets no reply
            for sender, message in script:
                if sender == "lane":
                    await lane.send(message)
                elif (await lane.receive())["type"] == "refused":
                    return
        await lane.send({})
        while (await lane.receive())["type"] != "refused":
            pass


async def test_no_nonsense_from_a_lane_breaks_the_driver(tmp_path):
    async with listening() as driver:
        for number, (place, path, value) in enumerate(random.Random(0).sample(EDITS, 30)):
            script = copy.deepcopy(SAMPLE[:-1])
            holder = script[place][1]
            for key in path[:-1]:
                holder = holder[key]
            holder[path[-1]] = value
            async with beside(evaluate(driver, tmp_path / str(number))):
                await converse(driver, script)
        with lane_of(driver) as lane:
            async with beside(lane.play("lane", SAMPLE[:-1])):
                assert (await evaluate(driver, tmp_path / "last")).episodes[0].total_reward == 1
