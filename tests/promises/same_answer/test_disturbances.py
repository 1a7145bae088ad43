import hashlib

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import lanewise
from lanewise_lanes.wire.codec import read_entries
from tests.kit import agents, envs, games
from tests.kit.needs import ROOT
from tests.kit.oracle import answers

EACH = [
    {"observation_noise": 0.3},
    {"action_noise": 0.7},
    {"sticky_actions": 0.4},
    {"action_delay": 2},
]
ALL = {name: value for each in EACH for name, value in each.items()}


def by_the_manual(env, policy, seed, execute=None, max_steps=None, **given):
    """One episode as docs/suites.md has it: total reward, steps, digest, and what was played.

    `policy` returns a chunk of actions.
    """
    seeing, acting, sticking = (np.random.default_rng([seed, 0, k]) for k in (1, 2, 3))
    space, delay = env.action_space, given.get("action_delay", 0)

    def noisy(value):
        if isinstance(value, dict):
            return {key: noisy(value[key]) for key in env.observation_space}
        if "observation_noise" not in given or value.dtype.kind != "f":
            return value
        noise = given["observation_noise"] * seeing.standard_normal(value.shape)
        return (value + noise).astype(value.dtype)

    def hashed(value):
        parts = [value[key] for key in sorted(value)] if isinstance(value, dict) else [value]
        return b"".join(part.tobytes() for part in parts)

    observation = noisy(env.reset(seed=seed)[0])
    digest = hashlib.blake2b(hashed(observation), digest_size=16)
    chosen, played, chunk, total, held = [], [], [], 0.0, None
    while True:
        chunk = chunk or list(policy(observation))[:execute]
        chosen.append(chunk.pop(0))
        if not (sticking.random() < given.get("sticky_actions", 0) and played):
            held = chosen[max(len(played) - delay, 0)]
        action = held
        if "action_noise" in given:
            noise = given["action_noise"] * acting.standard_normal(space.shape)
            action = np.clip(held + noise, space.low, space.high).astype(held.dtype)
        played.append(action)
        observation, reward, terminated, truncated, _ = env.step(action)
        total += float(reward)
        wide = "<f8" if isinstance(space, spaces.Box) else "<i8"
        digest.update(np.asarray(chosen[-1], wide).tobytes() + np.float64(reward).tobytes())
        if terminated or truncated or len(played) == max_steps:
            digest.update(hashed(observation))
            return total, len(played), digest.hexdigest(), played
        observation = noisy(observation)


def assert_as_in_the_manual(result, env, policy, **given):
    assert result.episodes
    for record in result.episodes:
        expected = by_the_manual(env, policy, record.seed, **given)[:3]
        assert (record.total_reward, record.steps, record.digest) == expected


def damp(observation):
    return np.array([-np.clip(observation[0], -1, 1), 0.25], np.float32)


def once(policy):
    return lambda observation: [policy(observation)]


def ramp(observation):
    return np.stack([damp(observation) / step for step in (1, 2, 4, 8)])


class Ramps:
    """It answers in one buffer, which it writes again at every call."""

    horizon = 4

    def __init__(self):
        self.buffer = np.zeros((16, 4, 2), np.float32)

    def act(self, batch):
        self.buffer[:] = list(map(ramp, batch.observations))
        return self.buffer


@pytest.fixture(scope="module")
async def five_lanes():
    async with lanewise.Runtime(lanes=5) as runtime:
        yield runtime


@pytest.mark.parametrize("given", [*EACH, ALL], ids=str)
async def test_records_are_the_manuals_at_any_number_of_lanes(five_lanes, given):
    results = [
        await five_lanes.evaluate(envs.Glide, damp, episodes=20, lanes=lanes, slots=2, **given)
        for lanes in (1, 2, 5)
    ]
    assert answers(results[0]) == answers(results[1]) == answers(results[2])
    assert_as_in_the_manual(results[0], envs.Glide(), once(damp), **given)
    undisturbed = by_the_manual(envs.Glide(), once(damp), 0)
    assert results[0].episodes[0].total_reward != undisturbed[0]


@pytest.mark.parametrize(("execute", "delay"), [(None, 2), (3, 5)])
async def test_the_old_chunk_goes_on_until_the_new_one_is_due(runtime, execute, delay):
    given = {**ALL, "action_delay": delay, "execute": execute, "max_steps": 9}
    result = await runtime.evaluate(envs.Glide, Ramps, episodes=12, placement="lane", **given)
    assert_as_in_the_manual(result, envs.Glide(), ramp, **given)


def lean(observation):
    return int(observation[2] + 0.2 * observation[3] > 0)


async def test_an_array_slice_meets_the_same_disturbances(runtime):
    given = {"observation_noise": 0.1, "sticky_actions": 0.3, "action_delay": 3}
    env = f"{ROOT}/examples/array_slice.py:CartPoles"
    result = await runtime.evaluate(env, lean, episodes=20, **given)
    steps = [
        by_the_manual(gymnasium.make("CartPole-v1"), once(lean), record.seed, **given)[1]
        for record in result.episodes
    ]
    assert [record.steps for record in result.episodes] == steps
    assert len(set(steps)) > 5


class Robot(envs.Glide):
    observation_space = spaces.Dict(
        state=spaces.Box(-9, 9, (3,), np.float32),
        image=spaces.Box(0, 255, (2, 2), np.uint8),
        goal=spaces.Box(0, 0.01, (1,), np.float64),
    )

    def observe(self):
        state = np.float32([self.place, self.steps, 0])
        return {"goal": np.zeros(1), "image": np.ones((2, 2), np.uint8), "state": state}


def reach(observation):
    return damp(observation["state"] + observation["goal"] * observation["image"].sum())


async def test_only_floats_get_noise_in_the_order_of_the_space(runtime):
    result = await runtime.evaluate(Robot, reach, episodes=4, observation_noise=0.5)
    assert_as_in_the_manual(result, Robot(), once(reach), observation_noise=0.5)


class FloatMask(envs.Masked):
    def __init__(self):
        super().__init__("key")
        self.observation_space["action_mask"] = spaces.Box(0, 1, (6,))

    def observe(self):
        observation, info = super().observe()
        return {**observation, "action_mask": np.float32(self.legal)}, info


async def test_a_mask_of_floats_gets_no_noise(runtime):
    def first_legal(observation):
        return np.flatnonzero(observation["action_mask"] == 1)[0]

    result = await runtime.evaluate(FloatMask, first_legal, episodes=3, observation_noise=1)
    assert [record.total_reward for record in result.episodes] == [10, 10, 10]


async def test_zero_is_off_and_the_same_experiment(runtime, tmp_path):
    settings = {"episodes": 4, "out": tmp_path, "agent_id": "damp"}
    first = await runtime.evaluate("Pendulum-v1", "random", **settings)
    again = await runtime.evaluate("Pendulum-v1", "random", **settings, **dict.fromkeys(ALL, 0))
    assert again.episodes == first.episodes
    with pytest.raises(lanewise.InputError, match="action_delay was not set and is now 1"):
        await runtime.evaluate("Pendulum-v1", "random", **settings, action_delay=1)


async def test_a_retry_meets_the_same_disturbances(runtime, tmp_path):
    given = {"seeds": "2-4", "observation_noise": 1, "sticky_actions": 0.5, "action_delay": 1}
    faulty = {"kind": "exception", "folder": str(tmp_path)}
    result = await runtime.evaluate(envs.Faulty, agents.steer, env_arg=faulty, **given)
    assert [record.attempts for record in result.episodes] == [1, 2, 1]
    del given["seeds"]
    assert_as_in_the_manual(result, envs.Walk(), once(agents.steer), **given)


def test_trajectories_hold_what_was_played_and_episodes_replay(cli):
    flags = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in ALL.items())
    printed = cli(
        f"run --env tests.kit.envs:Glide --agent {__file__}:damp --episodes 3 --out a "
        f"--record-trajectories {flags}"
    ).stdout
    assert "(median), and" in printed
    (path,) = (cli.folder / "a/trajectories").glob("episode-0.*")
    start, *steps = read_entries(path)
    played = by_the_manual(envs.Glide(), once(damp), 0, **ALL)[3]
    np.testing.assert_array_equal([step["action"] for step in steps], played)
    np.testing.assert_array_equal(start["observation"], envs.Glide().reset(seed=0)[0])
    assert "matches the record" in cli("replay a --episode 2").stdout
    assert "All 3 episodes" in cli("verify a").stdout


@pytest.mark.parametrize(
    ("env", "given", "message"),
    [
        (envs.Counted, {"observation_noise": 1}, "observations have none"),
        (envs.Walk, {"action_noise": 1}, "actions have none"),
        (games.Nim, {"action_delay": 1}, "may not be legal"),
        (envs.Glide, {"sticky_actions": 1.5}, "from 0 to 1"),
        (envs.Glide, {"action_noise": float("nan")}, "--action-noise is nan"),
        (envs.Glide, {"action_delay": 0.5}, "a whole number"),
    ],
)
async def test_a_disturbance_that_cannot_apply_is_refused(runtime, env, given, message):
    with pytest.raises(lanewise.InputError, match=message):
        await runtime.evaluate(env, "random", episodes=2, **given)


class Solitaire(games.Nim):
    def __init__(self, slots):
        super().__init__(slots, seats=1)


async def test_an_old_action_is_not_played_where_masks_are_rules(runtime):
    with pytest.raises(lanewise.LanewiseError, match="may not be legal"):
        await runtime.evaluate(Solitaire, "random", episodes=2, sticky_actions=0.1)
