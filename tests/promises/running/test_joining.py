import asyncio
import os
import shutil

import pytest

import lanewise
from lanewise.lanes.remote.joined import JoinedLanes
from lanewise.net.keys import read_client_keys
from tests.kit.joining import ENVS, GAMES, RECALLS, WALK, beside, join, listening
from tests.kit.needs import needs
from tests.kit.oracle import answers


async def test_records_and_trajectories_are_those_of_a_local_run(runtime, tmp_path):
    settings = {"episodes": 70, "max_steps": 9, "batch_size": 4, "record_trajectories": True}
    local = await runtime.evaluate(WALK, RECALLS, out=tmp_path / "local", **settings)
    async with listening() as driver, beside(join(driver.address, WALK, RECALLS, lanes=2)):
        for placement in ("lane", "driver"):
            out = tmp_path / placement
            remote = await driver.evaluate(WALK, RECALLS, placement=placement, out=out, **settings)
            assert answers(remote) == answers(local)
            assert files_in(out / "trajectories") == files_in(local.folder / "trajectories")


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@needs("imageio_ffmpeg", "pygame")
async def test_videos_come_back(tmp_path):
    async with listening() as driver, beside(join(driver.address, "CartPole-v1", "random")):
        await driver.evaluate("CartPole-v1", "random", episodes=4, video=2, out=tmp_path)
    videos = files_in(tmp_path / "videos")
    assert {name: content[4:8] for name, content in videos.items()} == {
        "episode-0.mp4": b"ftyp",
        "episode-1.mp4": b"ftyp",
    }


async def test_a_game_takes_its_players_from_either_side(runtime):
    nim, forgetful = f"{GAMES}:Nim", f"{GAMES}:Forgetful"
    settings = {"opponent": forgetful, "episodes": 12}
    local = await runtime.evaluate(nim, forgetful, **settings)
    async with (
        listening() as driver,
        beside(join(driver.address, nim, forgetful, opponent=forgetful)),
    ):
        for placement in ("lane", "driver"):
            remote = await driver.evaluate(nim, forgetful, placement=placement, **settings)
            assert answers(remote) == answers(local)


async def test_the_lane_command_supervises_its_own_lanes(runtime):
    faulty, env_arg = f"{ENVS}:Faulty", {"kind": "segfault"}
    settings = {"env_arg": env_arg, "seeds": "0-5", "retries": 1}
    async with listening() as driver, beside(join(driver.address, faulty, env_arg=env_arg)):
        remote = await driver.evaluate(faulty, lambda _: 1, placement="driver", **settings)
    assert answers(remote) == answers(await runtime.evaluate(faulty, lambda _: 1, **settings))
    assert [record.attempts for record in remote.episodes] == [1, 1, 1, 2, 1, 1]
    assert "about to touch address zero" in remote.episodes[3].fault.detail


async def test_each_lane_plays_the_tasks_that_it_offers(runtime, tmp_path):
    suite = tmp_path / "suite.toml"
    suite.write_text(
        f"""agent = "random"\nepisodes = 9
        [[task]]\nname = "walk"\nenv = "{WALK}"\nenv_arg = {{ longest = 5 }}
        [[task]]\nname = "glide"\nenv = "{ENVS}:Glide"
        """
    )
    async with listening() as driver:
        hosts = [join(driver.address, str(suite), task=name) for name in ("glide", "walk")]
        async with beside(*hosts):
            remote = await driver.evaluate(suite)
    assert answers(remote, ()) == answers(await runtime.evaluate(suite), ())


async def test_a_lane_with_other_code_is_refused_with_the_reason(tmp_path):
    edited = shutil.copy(ENVS, tmp_path)
    with open(edited, "a") as file:  # noqa: ASYNC230
        file.write("# edited\n")
    async with listening() as driver, beside(driver.evaluate(WALK, RECALLS, placement="lane")):
        for env, agent, given, reason in [
            (
                f"{ENVS}:Glide",
                RECALLS,
                {},
                'env differs ."envs.py:Walk" for the driver, "envs.py:G',
            ),
            (WALK, "random", {}, 'agent differs ."agents.py:Recalls" for the driver, "random"'),
            (WALK, RECALLS, {"env_arg": {"longest": 5}}, "env_arg differs .not set for the driver"),
            (f"{edited}:Walk", RECALLS, {}, "env file differs"),
            (WALK, None, {}, "Give the lane the same --agent"),
        ]:
            with pytest.raises(lanewise.InputError, match=f"refused this lane.*{reason}"):
                await join(driver.address, env, agent, **given)


async def test_what_remote_lanes_cannot_be_sent_is_bad_input():
    async with listening() as driver:
        with pytest.raises(lanewise.InputError, match=r"name it as file\.py:name"):
            await driver.evaluate(lambda: None, "random")
        with pytest.raises(lanewise.InputError, match='use placement="driver"'):
            await driver.evaluate(WALK, lambda _: 0, placement="lane")
    for settings, message in [
        ({"lanes": 0}, "unless lanes join by --listen"),
        ({"listen": "tcp://0.0.0.0:0"}, "report false results; give --key"),
        ({"listen": "5555"}, "write tcp://HOST:PORT"),
        ({"listen": "tcp://127.0.0.1:0", "ray": "auto"}, "exclude each other"),
        ({"ray_gpus": 1}, "need --ray"),
    ]:
        with pytest.raises(lanewise.InputError, match=message):
            await lanewise.evaluate(WALK, "random", **settings)


async def test_only_an_allowed_key_may_join(keys):
    def lane(name, **given):
        own = name and read_client_keys(keys / f"{name}.key_secret", keys / "server.key")
        return join(driver.address, WALK, "random", keys=own, **given)

    async with listening(key=keys / "server.key_secret", allow=keys / "allowed") as driver:
        with pytest.raises(lanewise.InputError, match="refused this key"):
            await lane("stranger")
        with pytest.raises(lanewise.LanewiseError, match="keys"):
            await lane(None, wait=0.3)
        async with beside(lane("allowed/friend")):
            result = await driver.evaluate(WALK, "random", episodes=2)
    assert [record.status for record in result.episodes] == ["done"] * 2


LATE = """
import os
from tests.kit.mischief import ring
from tests.kit.scripted import PaysAction

class Sim(PaysAction):
    '''Episode 0 goes on until episode 1 has been played, which needs another lane.'''

    def __init__(self, folder):
        self.folder = folder

    def step(self, action):
        self.steps += 1
        if self.seed == 1:
            os.mkdir(f"{self.folder}/played")
        elif self.steps == 1:
            ring(f"{self.folder}/doorbell")
        return 0, 0.0, os.path.exists(f"{self.folder}/played"), False, {}
"""


@pytest.mark.parametrize("own_lanes", [0, 1])
async def test_a_late_lane_takes_over_what_another_has_not_started(tmp_path, doorbell, own_lanes):
    (tmp_path / "late.py").write_text(LATE)
    env, given = f"{tmp_path}/late.py:Sim", {"env_arg": {"folder": str(tmp_path)}}

    async def join_late():
        await asyncio.to_thread(doorbell.wait)
        await join(driver.address, env, "random", **given)

    async with listening(own_lanes) as driver:
        early = [] if own_lanes else [join(driver.address, env, "random", **given)]
        async with beside(*early, join_late()):
            settings = {"seeds": "0-1", "slots": 1, "batch_size": 1, "max_steps": 10**9}
            result = await driver.evaluate(env, "random", **settings, **given)
    assert [(record.lane, record.attempts) for record in result.episodes] == [(0, 1), (1, 1)]


FICKLE = """
from tests.kit.envs import Held
from tests.kit.mischief import first_times, misbehave

class Sim(Held):
    '''The first lane is killed once it is let go, and the second cannot build it.'''

    def __init__(self, folder):
        super().__init__([0], folder, f"{folder}/doorbell")
        self.is_first = first_times(folder, "first")
        if not self.is_first and first_times(folder, "second"):
            raise OSError("no licence left")

    def step(self, action):
        misbehave("SIGKILL" if self.is_first else None)
        return super().step(action)
"""


async def test_an_idle_remote_lane_takes_the_work_of_one_that_is_given_up(
    tmp_path, doorbell, monkeypatch
):
    (tmp_path / "fickle.py").write_text(FICKLE)
    os.mkfifo(tmp_path / "go")
    env, given = f"{tmp_path}/fickle.py:Sim", {"env_arg": {"folder": str(tmp_path)}}
    arrive = JoinedLanes.arrive

    def arrive_and_let_go(self, connection):
        arrive(self, connection)
        (tmp_path / "go").write_text("")

    async def join_late():
        await asyncio.to_thread(doorbell.wait)
        await join(driver.address, env, "random", **given)

    monkeypatch.setattr(JoinedLanes, "arrive", arrive_and_let_go)
    async with listening(1) as driver, beside(join_late()):
        result = await driver.evaluate(env, "random", seeds=[0], retries=0, **given)
    assert (result.episodes[0].status, result.episodes[0].lane) == ("done", 1)
