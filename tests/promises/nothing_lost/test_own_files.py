"""No command changes a file that Lanewise did not write, and warnings last as the records do."""

import json
import shutil
import subprocess

import gymnasium
import numpy as np
import pytest

import lanewise
from tests.kit.earlier import as_of_first_release
from tests.kit.needs import ROOT, needs

ENV = "tests.kit.envs:Walk"
RUN = f"run --env {ENV} --agent random --episodes 2 --in-process"
SWEEP = f"{RUN} --agent tests.kit.agents:Samples"
THEIRS = '{"format": 1, "tasks": [{"name": "theirs"}], "best": 0.9}\n'


class Drawn(gymnasium.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, 1.0, True, False, {}

    def render(self):
        return np.zeros((16, 16, 3), np.uint8)


def put(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(THEIRS)


def files_in(folder):
    found = filter(lambda path: path.is_file(), folder.rglob("*"))
    return {str(path.relative_to(folder)): path.read_bytes() for path in found}


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *((RUN, name) for name in ("run.json", "summary.json", "episodes.jsonl", ".live")),
        (f"{RUN} --record-trajectories", "trajectories/episode-1.msgpack"),
        (f"{RUN} --record-trajectories", "trajectories"),
        (f"{RUN} --trace out/trace.json", "trace.json"),
        (f"{RUN} --junit out/junit.xml", "junit.xml"),
        (SWEEP, "sweep.json"),
        (SWEEP, "run.json"),
        (f"{SWEEP} --pick-best", "best.json"),
    ],
)
def test_anothers_file_in_the_way_is_refused_by_name(cli, command, name):
    put(cli.folder / "out", name)
    for flag in ("", "--overwrite"):
        assert name in cli(f"{command} --out out {flag}", 2).stderr
        left = files_in(cli.folder / "out")
        left.pop(".lock", None)
        assert left == {name: THEIRS.encode()}


@pytest.mark.parametrize("command", [RUN, SWEEP])
def test_anothers_files_beside_a_run_outlast_it(cli, command):
    names = [
        "report.html",
        "videos/episode-0.mp4",
        "videos/a.draft",
        "trajectories/episode-0.msgpack",
    ]
    put(cli.folder / "out", *names)
    for flag in ("", "", "--overwrite"):
        cli(f"{command} --out out {flag}")
    assert "did not write out/report.html" in cli("report out", 2).stderr
    assert {(cli.folder / "out" / name).read_text() for name in names} == {THEIRS}


def test_its_own_outputs_and_empty_files_are_replaced(cli):
    for name in ("junit.xml", "trace.json", "page.html"):
        (cli.folder / name).touch()
    for episodes in (2, 3):
        cli(f"{RUN} --out out --junit junit.xml --trace trace.json --episodes {episodes}")
        cli("report out --out page.html")
    cli("compare out out --junit junit.xml")
    assert "no worse than" in (cli.folder / "junit.xml").read_text()
    assert "did not write junit.xml" in cli("report out --out junit.xml", 2).stderr
    (cli.folder / "out/run.json").write_text((cli.folder / "out/run.json").read_text()[:100])
    cli(f"{RUN} --out out --overwrite")
    assert len(lanewise.load(cli.folder / "out").episodes) == 2


@needs("imageio_ffmpeg")
def test_overwrite_deletes_the_runs_own_videos_and_no_others(cli):
    from imageio_ffmpeg import get_ffmpeg_exe

    command = f"run --env {__name__}:Drawn --agent random --in-process --out out --overwrite"
    cli(f"{command} --episodes 2 --video 1 --record-trajectories")
    videos = cli.folder / "out/videos"
    shutil.copy(videos / "episode-0.mp4", videos / "episode-best.mp4")
    theirs = ["-loglevel", "error", "-i", videos / "episode-0.mp4", videos / "episode-1.mp4"]
    subprocess.run([get_ffmpeg_exe(), *theirs], check=True)
    kept = {name: each for name, each in files_in(videos).items() if name != "episode-0.mp4"}
    assert "did not write" in cli("replay out --episode 1 --video", 2).stderr
    assert "did not write out/videos/episode-1.mp4" in cli(f"{command} --video all", 2).stderr
    cli(f"{command} --episodes 1")
    assert files_in(videos) == kept
    assert files_in(cli.folder / "out/trajectories") == {}


def test_a_summary_that_appears_during_the_run_is_left(tmp_path):
    with pytest.raises(lanewise.RunError, match=r"did not write .*summary.json"):
        lanewise.run(
            ENV,
            "random",
            episodes=1,
            in_process=True,
            out=tmp_path,
            on_record=lambda _: put(tmp_path, "summary.json"),
        )
    assert (tmp_path / "summary.json").read_text() == THEIRS


def test_a_released_folder_is_known_as_our_own(cli):
    shutil.copytree(ROOT / "tests/samples/game-format-1", cli.folder / "out")
    cli(f"{RUN} --out out --overwrite")
    assert files_in(cli.folder / "out").keys() == {
        ".lock",
        "run.json",
        "episodes.jsonl",
        "probe.msgpack",
        "summary.json",
    }


def halved():
    """An environment whose inner statistics differ from its rewards, which only a lane can see."""
    inner = gymnasium.wrappers.RecordEpisodeStatistics(gymnasium.make("CartPole-v1"))
    return gymnasium.wrappers.TransformReward(inner, lambda reward: reward / 2)


@pytest.mark.parametrize("loss", ["nothing", "killed", "older"])
def test_warnings_last_as_long_as_the_records(tmp_path, loss):
    def warnings(**settings):
        settings = {"episodes": 3, "in_process": True, "out": tmp_path, **settings}
        result = lanewise.run(settings.pop("env", f"{__name__}:halved"), "random", **settings)
        assert result.summary["warnings"] == lanewise.load(tmp_path).summary["warnings"]
        return result.summary["warnings"]

    first = warnings(metrics=["absent"])
    (of_the_lane,) = [text for text in first if "absent" not in text]
    if loss == "killed":
        (tmp_path / "summary.json").unlink()
        assert lanewise.load(tmp_path).summary["warnings"] == first
    elif loss == "older":
        as_of_first_release(tmp_path)
    assert warnings(metrics=["absent"]) == warnings(metrics=["absent"]) == first
    assert json.loads((tmp_path / "run.json").read_text())["warnings"] == [of_the_lane]
    assert warnings(env="CartPole-v1", overwrite=True) == []
