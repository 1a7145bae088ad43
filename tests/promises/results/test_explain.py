"""`explain` names why two runs differ, from folders that may be anybody's."""

import io
import json
import os
import random
import shutil

import numpy as np
import pytest

import lanewise
from benchmarks.explain import EQUAL, FAULTY, Bench, is_right
from benchmarks.planted import seen
from lanewise_lanes.wire.codec import decode, encode
from tests.kit.folders import write
from tests.kit.needs import ROOT

PROBE = "probe.msgpack"
SIMS = """
import os, pathlib
import gymnasium as gym
import numpy as np

class Drift(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,), float)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, kick_at=None, rate=3.9, mark=None, words=""):
        self.kick_at, self.rate = kick_at, rate
        if mark:
            pathlib.Path(mark).touch()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.steps = self.np_random.uniform(0.2, 0.8), 0
        return np.array([self.x]), {}

    def step(self, action):
        self.steps += 1
        self.x = self.rate * self.x * (1 - self.x) * (0.5 if self.steps == self.kick_at else 1)
        return np.array([self.x]), self.x, False, self.steps == 300, {}

class Camera(gym.Env):
    action_space = gym.spaces.Discrete(2)

    def __init__(self, side=32, is_flipped=False, n=0):
        self.side, self.order = side, -1 if is_flipped else 1
        image = gym.spaces.Box(0, 255, (side, side, 3), np.uint8)
        self.observation_space = gym.spaces.Dict(front=image, wrist=image)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        front, wrist = self.np_random.integers(0, 256, (2, self.side, self.side, 3), np.uint8)
        return {"front": front, "wrist": wrist[:: self.order].copy()}, 0.0, False, False, {}
"""


@pytest.fixture
def play(runtime, tmp_path):
    write(tmp_path, sims_py=SIMS)

    async def play(out, env="Drift", agent="random", settings=(), **env_arg):
        settings = {"episodes": 4, "self_check": False, **dict(settings)}
        name = f"{tmp_path}/sims.py:{env}"
        await runtime.evaluate(name, agent, env_arg=env_arg, out=tmp_path / out, **settings)
        return tmp_path / out

    return play


@pytest.fixture(scope="module")
def bench(runtime, tmp_path_factory):
    return Bench(runtime, tmp_path_factory.mktemp("planted"))


CLASSIC = [case for case in [*FAULTY, *EQUAL] if case.env.endswith(("v0", "v1"))]


@pytest.mark.parametrize("case", CLASSIC[::2], ids=str)
async def test_a_planted_fault_is_named_and_no_other(bench, case):
    alone, with_experiments = await bench.explained(case)
    assert is_right(case, with_experiments), str(with_experiments)
    assert alone.cause in case.causes.split(), str(alone)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda v: v[::-1], "flipped top to bottom"),
        (lambda v: np.rot90(v, -1)[..., ::-1], "90 degrees clockwise and in swapped channels"),
        (lambda v: (v / 255).astype(np.float32), "divided by 255"),
        (lambda v: v.repeat(2, 0).repeat(2, 1), "another scale"),
        (lambda v: (v.astype(int) - 30).clip(0).astype(np.uint8), "darker by 30"),
        (lambda v: v.transpose(2, 0, 1), "of shape (3, 32, 32)"),
    ],
)
async def test_what_was_done_to_an_image_is_recognised(play, change, words):
    short = {"max_steps": 2, "episodes": 2}
    a = await play("a", "Camera", settings=short)
    b = await play("b", "Camera", settings={**short, "wrapper": [seen(change, "wrist")]})
    found = lanewise.explain(a, b)
    assert (found.cause, found.episode, found.step, found.key) == ("observation", 0, 0, "wrist")
    assert words in found.sentence


async def test_the_command_draws_both_images_and_replaces_no_other_file(play, cli):
    image = pytest.importorskip("PIL.Image")
    await play("a", "Camera", settings={"max_steps": 2})
    await play("b", "Camera", settings={"max_steps": 2}, is_flipped=True)
    for _ in range(2):
        assert "difference are in" in cli("explain a b").stdout
    drawn = np.array(image.open(io.BytesIO((cli.folder / "explain.png").read_bytes())))
    assert (drawn[:, :320] == drawn[::-1, 328:648]).all()
    assert drawn[:, 656:].any()
    (cli.folder / "mine.png").write_text("mine")
    found = json.loads(cli("explain a b --json --picture mine.png").stdout)
    assert (found["cause"], found["step"], found["key"]) == ("observation", 0, "wrist")
    assert (cli.folder / "mine.png").read_text() == "mine"


async def test_large_images_and_many_tasks_fit_a_megabyte_and_still_tell(play):
    for side, tasks in ((700, 1), (128, 12)):
        settings = {"max_steps": 5, "episodes": 2, "vary": {"env_arg.n": list(range(tasks))}}
        a = await play(f"a{side}", "Camera", settings=settings, side=side)
        b = await play(f"b{side}", "Camera", settings=settings, side=side, is_flipped=True)
        assert (a / PROBE).stat().st_size < 1.1 * 2**20
        assert "wrist is flipped top to bottom" in lanewise.explain(a, b).sentence


async def test_rounding_that_chaos_has_grown_is_told_from_a_change(play):
    a = await play("a")
    noise = lanewise.explain(a, await play("b", rate=np.nextafter(3.9, 4).item()))
    assert (noise.cause, noise.findings[0].is_rounding) == ("physics", True)
    assert "Chaos grows it" in str(noise)
    assert not noise.score["is_more_than_chance"]
    change = lanewise.explain(a, await play("c", rate=3.2))
    assert (change.cause, change.step, change.findings[0].is_rounding) == ("physics", 1, False)
    assert change.score["is_more_than_chance"]


async def test_a_late_difference_needs_the_code_of_both_and_the_users_word(runtime, play, tmp_path):
    mark = tmp_path / "has run"
    a, b = await play("a", mark=str(mark)), await play("b", kick_at=250)
    mark.unlink()
    found = await runtime.explain(a, b)
    assert (found.episode, found.step) == (0, None)
    assert all(words in str(found) for words in ("--run-code both", "sims.py:Drift", "has run"))
    assert (await runtime.explain(a, b, run_code="B")).step is None
    assert not mark.exists()
    found = await runtime.explain(a, b, run_code="both")
    assert (found.cause, found.step) == ("physics", 250)


async def test_a_run_whose_code_has_changed_is_known_by_its_probe_alone(runtime, play, tmp_path):
    a = await play("a")
    write(tmp_path, sims_py=SIMS.replace("rate=3.9", "rate=3.8"))
    found = await runtime.explain(a, await play("b"), run_code="both")
    assert (found.cause, found.step) == ("physics", 1)
    assert "env file differs" in found.sentence
    assert "A does not play 4 episodes here as recorded" in str(found)


async def test_a_sampled_setting_is_blamed_only_for_what_it_could_cause(play):
    a = await play("a", settings={"sample": {"max_steps": [5, 6]}})
    limits = {"sample": {"max_steps": [7, 8]}}
    found = lanewise.explain(a, await play("b", settings=limits, rate=3.2))
    assert (found.cause, "max_steps" in found.sentence) == ("physics", False)
    found = lanewise.explain(a, await play("c", settings=limits))
    assert (found.cause, "sampled max_steps" in found.sentence) == ("settings", True)


async def test_a_folder_without_a_probe_says_what_it_lacks(runtime, play):
    a, b = await play("a"), await play("b", rate=3.2)
    (a / PROBE).unlink()
    found = await runtime.explain(a, b)
    assert (found.cause, found.episode, found.step) == ("settings", 0, None)
    assert "it has no probe" in str(found)
    assert (await runtime.explain(a, b, run_code="both")).cause == "physics"
    released = ROOT / "tests/samples/run-format-1"
    assert lanewise.explain(released, released).cause == "none"


async def test_the_saved_probe_is_still_read(runtime, tmp_path):
    saved = ROOT / "tests/samples/probe-format-1"
    await runtime.evaluate("Pendulum-v1", "random", episodes=1, env_arg={"g": 5}, out=tmp_path)
    found = lanewise.explain(saved, tmp_path)
    assert (found.cause, found.step, found.findings[0].is_rounding) == ("physics", 1, False)


async def test_a_damaged_or_foreign_probe_is_left_out_and_text_stays_text(play, tmp_path):
    a = await play("a", settings={"max_steps": 9}, words="\x1b[2J<script>")
    b = await play("b", settings={"max_steps": 9}, rate=3.2)
    found, good = lanewise.explain(a, b), (a / PROBE).read_bytes()
    assert "\x1b" not in str(found)
    assert "<script>" not in found._repr_html_()
    generator, later = random.Random(0), {**decode([good]), "format": 2}
    for _ in range(60):
        damaged = bytearray(good)
        damaged[generator.randrange(len(good) // 4)] = generator.randrange(256)
        (a / PROBE).write_bytes(damaged)
        json.dumps(lanewise.explain(a, b).as_dict(), allow_nan=False)
    for data, words in [
        (good[:99], "is damaged"),
        (bytes(5 << 20), "is over 4 MiB"),
        (encode(later)[0], "upgrade Lanewise"),
        ((b / PROBE).read_bytes(), "of another run"),
    ]:
        (a / PROBE).write_bytes(data)
        assert words in str(lanewise.explain(a, b))
    shutil.copytree(a, tmp_path / "endless")
    os.truncate(tmp_path / "endless/episodes.jsonl", 1 << 31)
    with pytest.raises(lanewise.InputError, match="over 64 MiB long"):
        lanewise.explain(tmp_path / "endless", b)
    (tmp_path / "endless/episodes.jsonl").unlink()
    os.mkfifo(tmp_path / "endless/episodes.jsonl")
    with pytest.raises(lanewise.InputError, match="not a plain file"):
        lanewise.explain(tmp_path / "endless", b)


async def test_a_made_up_probe_ends_in_no_traceback(play):
    a, b = (
        await play("a", "Camera", settings={"max_steps": 1}),
        await play("b", "Camera", n=1, settings={"max_steps": 1}),
    )
    text = {"dtype": "text", "shape": [8, 8], "side": 2, "values": ["a"]}
    text["checksums"] = np.ones(1, np.uint32)
    good = (a / PROBE).read_bytes()
    for change in ({"rewards": np.ones(1)}, {"observations": {"front": text, "wrist": text}}):
        probe = decode([good])
        for each in probe["traces"]:
            each[2] = list(map(bytes, encode({**decode(each[2]), **change})))
        (a / PROBE).write_bytes(encode(probe)[0])
        assert lanewise.explain(a, b).score["difference"] == 0


async def test_bad_input_is_named(play, tmp_path):
    a, b = await play("a"), await play("b", "Camera", settings={"max_steps": 1})
    for arguments, settings, words in [
        ((a, b), {}, "no task in common"),
        ((a, tmp_path / "none"), {}, "is not a folder"),
        ((a, 3), {}, "B must be a run folder"),
        ((a, a), {"task": "other"}, "not there"),
        ((a, a), {"run_code": True}, "give A, B or both"),
        ((a, a), {"episodes": 3}, "no setting 'episodes'"),
    ]:
        with pytest.raises(lanewise.InputError, match=words):
            lanewise.explain(*arguments, **settings)
