"""What `watch` serves and refuses, and what a run does for a watcher."""

import asyncio
import fcntl
import http.client
import io
import json
import os
import shutil
import socket
import threading
from contextlib import closing, contextmanager

import numpy as np
import pytest
from PIL import Image

from lanewise.experiment.folder import RunFolder
from lanewise.reports.watch import follower
from lanewise.reports.watch.server import Server
from lanewise.reports.watch.state import StateReader
from lanewise.store import live
from lanewise.store.sweeps import write_sweep
from tests.kit.needs import ROOT
from tests.kit.oracle import answers

SAMPLES = ROOT / "tests/samples"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(SAMPLES / "run-format-1", tmp_path / "runs/a")


@contextmanager
def serving(root):
    with closing(follower.Follower(root)) as own, Server(own, 0) as server:

        def get(path, start=f"/{server.token}", **headers):
            threading.Thread(target=server.handle_request).start()
            with closing(http.client.HTTPConnection(*server.server_address)) as connection:
                connection.request("GET", start + path, headers=headers)
                response = connection.getresponse()
                return response.status, response.read()

        assert server.server_address[0] == "127.0.0.1"
        yield get


def contents(root):
    return {p: (p.stat().st_mtime_ns, p.is_file() and p.read_bytes()) for p in root.rglob("*")}


def test_nothing_is_served_without_the_token(folder):
    (folder / "videos").mkdir()
    (folder / "videos/episode-0.mp4").write_text("0123456789")
    paths = "/", "/news", "/videos/0/episode-0.mp4"
    with serving(folder) as get, closing(follower.Follower(folder)) as own, Server(own, 0) as other:
        assert [get(path)[0] for path in (*paths, "")] == [200, 200, 200, 302]
        for start in ("", "/", f"/{other.token}", "/%C3%A9"):
            assert {get(path, start)[0] for path in paths} == {403}


def test_it_only_reads_and_serves_only_the_runs_videos_to_loopback(tmp_path, folder):
    (secret := tmp_path / "episode-1.mp4").write_text("secret")
    (videos := folder / "videos").mkdir()
    (videos / "episode-0.mp4").write_text("0123456789")
    (videos / "episode-1.mp4").symlink_to(secret)
    before = contents(tmp_path)
    with serving(folder) as get:
        for host in ("localhost:9", "127.0.0.1", "[::1]:8000"):
            status, page = get("/", Host=host)
            assert (status, b"The run has finished" in page) == (200, True)
        for host in ("example.org", "localhost.example.org", "127.0.0.1.example.org:80", ""):
            assert {get(path, Host=host)[0] for path in ("/", "/news")} == {403}
        assert get("/videos/0/episode-0.mp4") == (200, b"0123456789")
        assert get("/videos/0/episode-0.mp4", Range="bytes=2-4") == (206, b"234")
        assert get("/videos/0/episode-0.mp4", Range="bytes=7-") == (206, b"789")
        assert get("/videos/0/episode-0.mp4", Range="bytes=10-")[0] == 416
        for path in (
            "/videos/0/episode-1.mp4",
            "/videos/1/episode-0.mp4",
            "/videos/0/../../../episode-1.mp4",
            "/%2e%2e/%2e%2e/episode-1.mp4",
            str(secret),
            "/run.json",
        ):
            assert get(path)[0] == 404
    assert contents(tmp_path) == before


def test_a_damaged_folder_is_said_to_be_so_until_it_is_mended(folder):
    whole = (folder / "episodes.jsonl").read_text()
    with serving(folder) as get:
        assert b"<h1>" in get("/")[1]
        (folder / "episodes.jsonl").write_text(f"<b>\n{whole}")
        assert "line 1, is damaged" in json.loads(get("/news")[1])["parts"]["status"]
        (folder / "episodes.jsonl").write_text(whole)
        assert b"<h1>" in get("/")[1]
        shutil.rmtree(folder)
        assert b"There is no run" in get("/")[1]


def test_a_file_or_a_busy_port_is_refused(cli, folder):
    assert "is not a folder" in cli(f"watch {folder}/run.json", 2).stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "another --port" in cli(f"watch {folder} --port {taken.getsockname()[1]}", 2).stderr


def test_a_sweeps_state_follows_its_runs(folder):
    states = StateReader(folder.parent)
    write_sweep(folder.parent, {"a": "a.zip", "b": "b.zip", "c": "c.zip"}, {"c": "it is torn"})
    with live.holding(folder.parent):
        assert states.read().text == "The sweep is loading its next agent."
    assert "ended, with 1 of its agents still to play" in states.read().text
    other = shutil.copytree(folder, folder.with_name("b"))
    assert states.read().text == "The sweep has finished."
    (other / "summary.json").unlink()
    with closing(RunFolder(other)), serving(folder.parent) as get:
        assert states.read().playing == other
        page = get("/")[1].decode()
        assert "The run of b is playing" in page
        assert "c could not be played: it is torn" in page
    assert "The run of b has died" in states.read().text
    # Where machines do not share their locks, new records show that it lives.
    with (other / "episodes.jsonl").open("a") as file:
        file.write("\n")
    assert states.read().playing == other
    (other / "summary.json").write_text('{"partial": true}')
    assert "The run of b was stopped before its end" in states.read().text
    write_sweep(empty := folder / "empty", {"c": "c.zip"}, {"c": "it is torn"})
    assert "No agent of the sweep could be played" in StateReader(empty).read().text


def test_a_watchers_look_at_the_lock_keeps_no_run_from_starting(folder, monkeypatch):
    RunFolder(folder).close()
    with (folder / live.LOCK).open("rb") as look:
        fcntl.flock(look, fcntl.LOCK_SH)
        monkeypatch.setattr("time.sleep", lambda seconds: look.close())
        RunFolder(folder).close()


def test_the_run_is_let_be_once_no_browser_asks(folder, monkeypatch):
    with closing(RunFolder(folder)), closing(follower.Follower(folder)) as own:
        assert not live.is_watched(folder)
        own.state()
        assert not live.is_watched(folder)
        own.news()
        assert live.is_watched(folder)
        monkeypatch.setattr(follower, "_LINGER_SECONDS", 0)
        own.state()
        assert not live.is_watched(folder)


async def until(find):
    while not (found := find()):  # noqa: ASYNC110
        await asyncio.sleep(0.05)
    return found


@pytest.mark.parametrize(
    ("drawing", "expected"),
    [
        (None, np.full((20, 500, 3), (200, 40, 5))),
        ("observed", np.full((50, 60, 3), 77)),
        ("raises", "render raised RuntimeError: no display"),
        ("crashes", "render crashed, in a copy of the lane"),
    ],
    ids=["rendered", "observed", "raises", "crashes"],
)
async def test_a_picture_changes_no_record_whatever_render_does(
    runtime, tmp_path, drawing, expected
):
    def play(out):
        arguments = {"gates": str(tmp_path / "gate"), "held": [5], "drawing": drawing}
        env, agent = "tests.kit.darts:Gated", "tests.kit.coins:Skilled"
        return runtime.evaluate(env, agent, seeds="5", env_arg=arguments, out=out)

    folder = tmp_path / "watched"
    playing = asyncio.ensure_future(play(folder))
    try:
        await until((folder / live.WATCHED).exists)
        assert live.read_live(folder) is None
        with await until(lambda: live.start_watching(folder)):
            found = await until(lambda: (now := live.read_live(folder)) and now.picture and now)
        await until(lambda: not (folder / live.LIVE).exists())
    finally:
        (tmp_path / "gate-5").touch()
        watched = await playing
    assert [(each.granted, each.longest.episode) for each in found.lanes] == [(1, 0)]
    if isinstance(expected, str):
        assert found.picture.why == expected
    else:
        assert np.array_equal(Image.open(io.BytesIO(found.picture.png)), expected)
    assert answers(watched) == answers(await play(None))
    assert watched.episodes[0].attempts == 1
    assert (tmp_path / "gate-log").read_text() == ""  # a picture reaches none of the lane's files
    lasting = [".lock", "episodes.jsonl", "probe.msgpack", "run.json", "summary.json"]
    assert sorted(os.listdir(folder)) == lasting


def test_the_first_format_of_the_live_file_is_read(tmp_path):
    shutil.copy(SAMPLES / "live-format-1.msgpack", tmp_path / live.LIVE)
    found = live.read_live(tmp_path)
    assert [each.task for each in found.lanes] == ["CartPole-v1"]
    assert Image.open(io.BytesIO(found.picture.png)).size == (600, 400)
    for damaged in (b"", b"\xc1", b"\x81\xa6format\x02", b"\x81\xa5lanes\x01"):
        (tmp_path / live.LIVE).write_bytes(damaged)
        assert live.read_live(tmp_path) is None
