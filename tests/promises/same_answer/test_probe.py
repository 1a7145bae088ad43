"""A run's probe is the same however the run was played."""

import gymnasium as gym
import numpy as np
import pytest

import lanewise
from lanewise_lanes.wire.codec import decode
from tests.kit.joining import GAMES, RECALLS, WALK, beside, join, listening

PROBE = "probe.msgpack"


def probe_of(folder):
    return (folder / PROBE).read_bytes()


async def test_it_holds_what_a_plain_loop_sees(runtime, tmp_path):
    await runtime.evaluate("CartPole-v1", "first-legal", seeds=[7], out=tmp_path)
    ((task, episode, frames),) = decode([probe_of(tmp_path)])["traces"]
    env, is_over = gym.make("CartPole-v1"), False
    seen = [env.reset(seed=7)[0]]
    while not is_over:
        observation, _, is_over, *_ = env.step(0)
        seen.append(observation)
    assert (task, episode) == ("CartPole-v1", 0)
    np.testing.assert_array_equal(decode(frames)["observations"][""]["values"], seen)


@pytest.mark.parametrize(
    ("env", "agent"),
    [(WALK, RECALLS), ("vector:CartPole-v1", "random"), (f"{GAMES}:Nim", "random")],
)
async def test_slots_lanes_and_resuming_do_not_change_it(runtime, tmp_path, env, agent):
    await runtime.evaluate(env, agent, episodes=8, out=tmp_path / "a")
    for episodes in (2, 8):
        await runtime.evaluate(env, agent, episodes=episodes, lanes=1, out=tmp_path / "b")
    assert len(decode([probe_of(tmp_path / "a")])["traces"]) == 4
    assert probe_of(tmp_path / "a") == probe_of(tmp_path / "b")
    assert lanewise.explain(tmp_path / "a", tmp_path / "b").cause == "none"


async def test_a_remote_lane_sends_the_same(runtime, tmp_path):
    await runtime.evaluate(WALK, RECALLS, episodes=6, out=tmp_path / "a")
    async with listening() as driver, beside(join(driver.address, WALK)):
        await driver.evaluate(WALK, RECALLS, episodes=6, slots=1, out=tmp_path / "b")
    assert probe_of(tmp_path / "a") == probe_of(tmp_path / "b")


async def test_a_crash_changes_nothing_and_a_secret_stays_out(runtime, tmp_path):
    (tmp_path / "sims.py").write_text("""
import os
import gymnasium as gym

class Says(gym.Env):
    observation_space, action_space = gym.spaces.Text(99), gym.spaces.Discrete(2)

    def __init__(self, token="hello", crash=""):
        self.token, self.crash = token, crash

    def reset(self, *, seed=None, options=None):
        return self.token, {}

    def step(self, action):
        if self.crash and not os.path.exists(self.crash):
            open(self.crash, "w").close()
            os._exit(1)
        return self.token, float(action), False, False, {}
""")
    cases = {"a": {}, "b": {"crash": str(tmp_path / "crashed")}, "c": {"token": "opensesame"}}
    for out, own in cases.items():
        settings = {"episodes": 2, "max_steps": 3, "env_arg": own, "out": tmp_path / out}
        await runtime.evaluate(f"{tmp_path}/sims.py:Says", "random", **settings)
    assert (tmp_path / "crashed").exists()
    assert probe_of(tmp_path / "a") == probe_of(tmp_path / "b")
    assert b"hello" in probe_of(tmp_path / "a")
    assert not any(b"opensesame" in each.read_bytes() for each in (tmp_path / "c").iterdir())
