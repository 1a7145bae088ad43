import ctypes.util
import os

import gymnasium
import numpy as np
import psutil
import pytest

import lanewise
from tests.kit import agents, envs
from tests.kit.mischief import misbehave
from tests.kit.needs import needs
from tests.kit.oracle import answers

pytestmark = needs("imageio_ffmpeg")
needs_gl = pytest.mark.skipif(
    not ctypes.util.find_library("EGL") and not os.environ.get("LANEWISE_ALL_EXTRAS"),
    reason="needs EGL",
)


def frames(path):
    import imageio_ffmpeg

    reader = imageio_ffmpeg.read_frames(str(path))
    width, height = next(reader)["size"]
    return [np.frombuffer(each, np.uint8).reshape(height, width, 3) for each in reader]


class Painted(envs.Counted):
    """Red tells the seed, and green the step."""

    def __init__(self, render_mode=None, side=33, **others):
        super().__init__(**others)
        self.render_mode, self.side = render_mode, side

    def render(self):
        return np.full(
            (self.side, self.side, 3), [self.start * 40, self.steps % 7 * 40, 0], np.uint8
        )

    def step(self, action):
        *rest, info = super().step(action)
        if self.steps == self.length:
            processes = [psutil.Process(), *psutil.Process().children()]
            info["memory"] = sum(each.memory_info().rss for each in processes)
        return *rest, info


async def test_five_steps_are_six_frames_of_that_episode_alone(runtime, tmp_path):
    settings = {"env_arg": {"lengths": (5,)}, "seeds": "1-3", "lanes": 1, "slots": 1}
    result = await runtime.evaluate(Painted, agents.stay, video=2, out=tmp_path, **settings)
    assert answers(result) == answers(await runtime.evaluate(Painted, agents.stay, **settings))
    assert sorted(os.listdir(tmp_path / "videos")) == ["episode-0.mp4", "episode-1.mp4"]
    seen = [
        (frame[9, 9, :2] / 40).round().tolist()
        for frame in frames(tmp_path / "videos/episode-1.mp4")
    ]
    assert seen == [[2, step] for step in range(6)]


async def test_only_failures_are_kept(runtime, tmp_path):
    arguments = {"lengths": (2, 4), "success_at": 2}
    await runtime.evaluate(
        Painted, agents.stay, video="failures", seeds="0-3", env_arg=arguments, out=tmp_path
    )
    assert sorted(os.listdir(tmp_path / "videos")) == ["episode-1.mp4", "episode-3.mp4"]


async def test_memory_is_flat_in_an_episodes_length(runtime, tmp_path):
    arguments = {"lengths": (1000, 10_000), "side": 64}
    result = await runtime.evaluate(
        Painted,
        "first-legal",
        video="all",
        seeds="0-1",
        lanes=1,
        slots=1,
        metrics="memory",
        env_arg=arguments,
        out=tmp_path,
    )
    short, long = (record.metrics["memory"] for record in result.episodes)
    assert long - short < 9000 * 64 * 64 * 3 / 10


async def test_what_cannot_be_filmed_says_so_and_blames_no_episode(runtime, tmp_path):
    with pytest.raises(lanewise.InputError, match="must take render_mode"):
        await runtime.evaluate(envs.Walk, "random", video=1, out=tmp_path)
    result = await runtime.evaluate(
        lambda render_mode: envs.Walk(), "random", video="all", episodes=4, out=tmp_path
    )
    assert answers(result) == answers(await runtime.evaluate(envs.Walk, "random", episodes=4))
    assert "no video: NotImplementedError" in result.summary["warnings"][0]


@pytest.mark.parametrize("kind", ["exception", "segfault", "sleep"])
async def test_no_fault_in_filming_ends_a_run_or_costs_a_record(runtime, tmp_path, kind):
    class Breaks(Painted):
        def render(self):
            if (self.start, self.steps) == (1, 2):
                misbehave(kind)
            return super().render()

    settings = {"seeds": "0-3", "retries": 0, "lanes": 1}
    filming = {"video": "all", "out": tmp_path, "step_timeout": 2 if kind == "sleep" else None}
    result = await runtime.evaluate(Breaks, agents.stay, **filming, **settings)
    assert answers(result) == answers(await runtime.evaluate(Breaks, agents.stay, **settings))
    assert "film" in result.summary["warnings"][0]
    assert not (tmp_path / "videos/episode-1.mp4").exists()


@pytest.mark.parametrize(
    ("frame", "colour"),
    [
        (np.full((32, 32, 3), [1.0, 0.5, 0.0]), [255, 128, 0]),
        (np.full((32, 32), 0.5, np.float32), [128, 128, 128]),
        (np.full((32, 32), 200, np.uint8), [200, 200, 200]),
    ],
    ids=["floats", "grey floats", "grey bytes"],
)
async def test_floats_and_grey_frames_make_a_true_video(runtime, tmp_path, frame, colour):
    class Plain(Painted):
        def render(self):
            return frame

    await runtime.evaluate(Plain, agents.stay, video=1, episodes=1, out=tmp_path)
    assert frames(tmp_path / "videos/episode-0.mp4")[1][9, 9] == pytest.approx(colour, abs=4)


@needs("pygame")
def test_replay_films_after_the_fact(cli):
    cli("run --env CartPole-v1 --agent random --episodes 3 --out r")
    assert "digest matches" in cli("replay r --episode 2 --video").stdout
    assert (
        len(frames(cli.folder / "r/videos/episode-2.mp4"))
        == lanewise.load(cli.folder / "r").episodes[2].steps + 1
    )


def pixels(render_mode="rgb_array"):
    camera = {"lookat": [0, 0, 0], "distance": 2}  # else it is aimed at a state that has no seed
    env = gymnasium.make(
        "InvertedPendulum-v5",
        render_mode=render_mode,
        width=32,
        height=32,
        default_camera_config=camera,
    )
    return gymnasium.wrappers.AddRenderObservation(env)


@needs_gl
@needs("mujoco")
async def test_closing_one_mujoco_environment_spoils_no_neighbours_pixels(tmp_path):
    settings = {"seeds": "0-11", "lanes": 1, "fresh_env": True, "video": 6}
    together = await lanewise.evaluate(pixels, "random", out=tmp_path / "a", slots=3, **settings)
    alone = await lanewise.evaluate(pixels, "random", out=tmp_path / "b", slots=1, **settings)
    assert answers(together) == answers(alone)
    assert len({record.steps for record in together.episodes[:3]}) > 1
    for episode in range(6):
        films = [frames(tmp_path / run / f"videos/episode-{episode}.mp4") for run in "ab"]
        assert np.array_equal(*films)
        assert min(frame.max() for frame in films[0]) > 50


@needs("mujoco")
def test_mujoco_with_no_way_to_render_says_what_to_set(cli):
    cli.variables = {**cli.variables, "MUJOCO_GL": "glfw", "DISPLAY": "", "WAYLAND_DISPLAY": ""}
    unfilmed = cli("run --env InvertedPendulum-v5 --agent random --episodes 1 --video 1")
    assert "MUJOCO_GL=egl" in unfilmed.stderr
    assert "MUJOCO_GL=egl" in cli(f"run --env {__file__}:pixels --agent random", 2).stderr
