"""What a release stored or sent must work with every later one. Never regenerate these samples."""

import dataclasses
import json
import shutil
from unittest.mock import ANY

import anyio
import msgpack
import pytest
import zmq.asyncio

import lanewise
from lanewise_lanes.wire.codec import decode
from tests.kit import agents, envs
from tests.kit.needs import ROOT, needs
from tests.kit.serving import by_hand, served

SAMPLES = ROOT / "tests" / "samples"
EXCHANGES = {
    each["name"]: [
        [bytes.fromhex(frame) for frame in each[side] or ()] for side in ("request", "reply")
    ]
    for each in json.loads((SAMPLES / "protocol-1.json").read_text())
}


def stored_fields(summary, stored):
    """The summary without the fields that later releases added."""
    if not (isinstance(summary, dict) and isinstance(stored, dict)):
        return summary
    return {name: stored_fields(summary[name], stored[name]) for name in stored}


def test_a_format_1_folder_opens_whole():
    folder = SAMPLES / "run-format-1"
    result = lanewise.load(folder)
    lines = map(json.loads, (folder / "episodes.jsonl").read_text().splitlines())
    for record, line in zip(
        result.episodes, sorted(lines, key=lambda x: x["episode"]), strict=True
    ):
        assert line.items() <= dataclasses.asdict(record).items()
    assert [record.total_reward for record in result.episodes] == [0.5, 1.0, None, 2.0]
    stored = json.loads((folder / "summary.json").read_text())["tasks"]["sim.py:Sim"]
    assert result.summary["tasks"]["sim.py:Sim"]["success"]["ci95"] == pytest.approx(
        stored["success"]["ci95"]
    )


def test_a_format_1_folder_resumes_and_verifies(cli):
    shutil.copytree(SAMPLES / "run-format-1", cli.folder, dirs_exist_ok=True)
    before = json.loads((cli.folder / "run.json").read_text())
    assert "All 3 episodes played again match" in cli("verify .").stdout
    run = cli("run --env sim.py:Sim --agent first-legal --seeds 1-4 --metrics left --out .", 1)
    assert "3 of 4 are done" in run.stderr
    assert json.loads((cli.folder / "run.json").read_text())["config_hash"] == before["config_hash"]


def test_a_format_1_game_opens_whole():
    result = lanewise.load(SAMPLES / "game-format-1")
    assert [(r.seat, r.game["result"]) for r in result.episodes] == [(0, "win"), (1, "loss")]
    stored = json.loads((SAMPLES / "game-format-1/summary.json").read_text())
    stored.update(time=None, advice=None)
    assert stored_fields(result.summary, stored) == stored


def test_a_format_1_suite_opens_with_its_stop_and_gates_and_resumes(cli):
    shutil.copytree(SAMPLES / "suite-format-1", cli.folder, dirs_exist_ok=True)
    stored = json.loads((cli.folder / "summary.json").read_text())
    result = lanewise.load(cli.folder)
    assert [int(record.record_id[3:]) for record in result.episodes] == [1, 2, 3, 4, 5, 7]
    # Its overall interval of 100% to 100% was wrong, and is corrected.
    assert result.summary["overall"]["success"]["ci95"][0] < 0.5
    stored["overall"]["success"]["ci95"][0] = ANY
    for each in [stored["overall"], *stored["tasks"].values()]:
        each["total_reward"]["ci95"] = None  # so are those of no width, for equal rewards
    assert stored_fields(result.summary, stored) == stored
    resumed = json.loads(cli("run suite.toml --out . --json", 3).stdout)
    assert (resumed["tasks"], resumed["batches"]) == (result.summary["tasks"], None)


@needs("minari", "h5py")
def test_format_1_trajectories_export(cli):
    import minari

    cli.variables["MINARI_DATASETS_PATH"] = str(cli.folder)
    cli(f"export {SAMPLES}/game-format-1 --name nim-v0")
    first = minari.MinariDataset(cli.folder / "nim-v0/data")[0]
    assert (first.observations.tolist(), first.rewards.tolist()) == ([5, 3, 1, 0], [0, 0, 1])


def test_a_format_1_replay_plays(cli):
    played = cli(f"replay {SAMPLES}/replay-format-1 --episode 0").stdout
    assert ("reward 1.0 in 6 steps" in played, "matches" in played) == (True, True)


def test_a_format_1_buffer_opens_whole():
    buffer = lanewise.ReplayBuffer.load(SAMPLES / "buffer-format-1.npz")
    assert [
        (t.state["word"], t.next_state["x"][0], t.action, t.reward, t.done) for t in buffer
    ] == [
        ("n1", 2, 1, 0.5, False),
        ("n2", 3, 2, 1.0, False),
        ("n3", 4, 3, 1.5, True),
    ]


def test_a_later_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "run.json").write_text('{"format": 999}')
    with pytest.raises(lanewise.InputError, match="upgrade Lanewise"):
        lanewise.load(tmp_path)


async def test_the_server_answers_version_1_requests_as_it_did():
    async with served(agents.Steer, agent_id="steer-1") as address, by_hand(address) as ask:
        for request, reply in EXCHANGES.values():
            answer = await ask(request, reply=bool(reply))
            for name, value in decode(reply).items() if reply else ():
                assert name == "instance" or repr(answer[name]) == repr(value)


async def test_the_driver_understands_version_1_replies(runtime):
    async def answer(socket):
        while True:
            client, *frames = await socket.recv_multipart()
            request = decode(frames)
            if request["type"] != "end":
                asks_traits = request["type"] == "hello" and "task" not in request
                saved, (header, *buffers) = EXCHANGES[
                    "hello without a task" if asks_traits else request["type"]
                ]
                assert decode(saved).keys() <= request.keys()
                reply = {**msgpack.unpackb(header), "id": request["id"]}
                if "rows" in request:
                    reply["rows"] = request["rows"]
                await socket.send_multipart([client, msgpack.packb(reply), *buffers])

    with zmq.asyncio.Context() as context, context.socket(zmq.ROUTER) as socket:
        address = f"tcp://127.0.0.1:{socket.bind_to_random_port('tcp://127.0.0.1')}"
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(answer, socket)
            result = await runtime.evaluate(
                envs.Sampled,
                address,
                env_arg={"action_space": envs.Walk.action_space},
                episodes=2,
                lanes=1,
                slots=32,  # the saved reply is to a call with both episodes in it
                metrics=["action"],
            )
            tasks.cancel_scope.cancel()
    assert [record.metrics["action"] for record in result.episodes] == [2, 0]
