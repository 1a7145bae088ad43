import hashlib
import os
import struct
import threading

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector.utils import iterate

import lanewise
from tests.kit import agents, envs
from tests.kit.needs import needs

STACKED = spaces.Dict(
    box=spaces.Box(0, 255, (2, 3), np.uint8),
    words=spaces.Text(8, charset="漢"),
    inner=spaces.Dict(
        pair=spaces.Tuple([spaces.Discrete(4, start=2), spaces.MultiDiscrete([2, 3])]),
        bits=spaces.MultiBinary([2, 2]),
    ),
)
LISTED = [
    spaces.Graph(spaces.Box(0, 1, (2,)), spaces.Discrete(3)),
    spaces.Sequence(spaces.Box(0, 1, (2,))),
    spaces.OneOf([spaces.Discrete(2), spaces.Box(0, 1, (3,))]),
]


class Compares:
    def setup(self, observation_space, action_space):
        self.space = observation_space

    def act(self, batch):
        rows = batch.observations
        if isinstance(self.space, spaces.Dict):
            assert rows["box"].shape == (16, 2, 3)
            assert rows["inner"]["pair"][1].shape == (16, 2)
            assert isinstance(rows["words"], list)
            rows = list(iterate(gymnasium.vector.utils.batch_space(self.space, 16), rows))
        assert isinstance(rows, list)
        for row in np.flatnonzero(batch.live):
            seed, steps = int(batch.seeds[row]), int(batch.steps[row])
            given = envs.Sampled.observation_at(self.space, seed, steps)
            assert data_equivalence(rows[row], given, exact=True), (rows[row], given)
        return [0] * 16


@pytest.mark.parametrize("placement", ["driver", "lane"])
@pytest.mark.parametrize("space", [STACKED, *LISTED], ids=lambda space: type(space).__name__)
async def test_the_agent_gets_what_the_environment_gave(runtime, space, placement):
    result = await runtime.evaluate(
        envs.Sampled,
        Compares,
        env_arg={"observation_space": space},
        seeds="0-4",
        placement=placement,
    )
    assert [record.fault for record in result.episodes] == [None] * 5


class Chatty(envs.Walk):
    def reset(self, **keywords):
        return super().reset(**keywords)[0], {"goal": "left", "lock": threading.Lock()}

    def step(self, action):
        *rest, _ = super().step(action)
        info = {"lock": threading.Lock(), 7: self, "speed": np.float32("nan"), "at": {1: (2,)}}
        return *rest, info if self.steps % 2 else {"goal": np.arange(self.steps)}


class ReadsInfo(agents.Steer):
    def act(self, batch):
        for row in np.flatnonzero(batch.live):
            info, steps = batch.infos[row], batch.steps[row]
            assert set(info) == ({"lock"} if steps % 2 else {"goal"} if steps else {"goal", "lock"})
            assert steps % 2 or list(info["goal"]) == list(range(steps) or "left")
        return super().act(batch)


@pytest.mark.parametrize("placement", ["driver", "lane"])
async def test_info_may_come_and_go_and_hold_anything(runtime, placement, tmp_path):
    plain = await runtime.evaluate(envs.Walk, agents.Steer, episodes=5)
    await runtime.evaluate(
        Chatty,
        ReadsInfo,
        info=["goal", "lock", "never"],
        metrics=["speed", "at", "never"],
        episodes=5,
        placement=placement,
        out=tmp_path,
    )
    stored = lanewise.load(tmp_path).episodes
    assert [record.digest for record in stored] == [record.digest for record in plain.episodes]
    assert stored[0].metrics == {"speed": None, "at": {"1": [2]}}


async def test_success_is_kept_once_reported_and_null_if_never(runtime):
    class Briefly(envs.Counted):
        def step(self, action):
            return *super().step(action)[:4], {"is_success": np.float32(self.steps == 2)}

    (record,) = (await runtime.evaluate(Briefly, agents.stay, episodes=1)).episodes
    assert (record.success, record.steps_to_success) == (True, 2)
    silent = await runtime.evaluate(envs.Counted, agents.stay, episodes=1)
    assert silent.episodes[0].success is silent.summary["tasks"]["Counted"]["success"] is None


def sb3_monitor(env):
    from stable_baselines3.common.monitor import Monitor

    return Monitor(env)


class EndsEarly(gymnasium.Wrapper):
    def step(self, action):
        observation, reward, _, truncated, info = super().step(action)
        return observation, reward, True, truncated, info


@pytest.mark.parametrize(
    "monitor",
    ["RecordEpisodeStatistics", pytest.param(sb3_monitor, marks=needs("stable_baselines3"))],
)
@pytest.mark.parametrize(
    ("outer", "total", "warnings"),
    [
        (lambda env: gymnasium.wrappers.ClipReward(env, 0, 0.5), 1.5, 1),
        (EndsEarly, 1, 1),
        (gymnasium.Wrapper, 3, 0),
    ],
)
async def test_outer_figures_are_recorded_with_a_warning(runtime, monitor, outer, total, warnings):
    result = await runtime.evaluate(
        envs.Counted, agents.stay, wrapper=[monitor, outer], seeds="0-9"
    )
    assert {record.total_reward for record in result.episodes} == {total}
    assert ["differ" in text for text in result.summary["warnings"]] == [True] * warnings


async def test_a_simulator_is_imported_and_built_only_in_lanes(runtime, tmp_path):
    log, source = tmp_path / "log", tmp_path / "costly.py"
    source.write_text(f"""
import os
from tests.kit.envs import Counted
assert os.getpid() != {os.getpid()}
def make():
    return Counted(log={str(log)!r})
""")
    await runtime.evaluate(f"{source}:make", agents.stay, episodes=3)
    assert 1 <= log.read_text().count("build") <= 3


async def test_an_endless_episode_is_truncated_with_a_warning(runtime):
    endless = {"env_arg": {"lengths": (-1,)}, "episodes": 1}

    class Stays:
        horizon = 1000

        def act(self, batch):
            return np.zeros((len(batch), 1000), int)

    result = await runtime.evaluate(envs.Counted, Stays, placement="lane", **endless)
    assert (result.episodes[0].steps, result.episodes[0].truncated) == (100_000, True)
    assert "--max-steps" in result.summary["warnings"][0]
    result = await runtime.evaluate(envs.Counted, agents.stay, max_steps=7, **endless)
    assert (result.episodes[0].steps, result.episodes[0].truncated) == (7, True)
    assert result.summary["warnings"] == []


async def test_a_run_of_one_digest_warns(runtime):
    result = await runtime.evaluate(envs.Counted, agents.stay, seeds=[0, 50, 100])
    assert "may ignore its seed" in result.summary["warnings"][0]


async def test_the_digest_is_as_documented(runtime):
    env = gymnasium.make("CartPole-v1")
    observation, _ = env.reset(seed=5)
    digest, ended = hashlib.blake2b(observation.tobytes(), digest_size=16), False
    while not ended:
        observation, reward, ended, _, _ = env.step(0)
        digest.update(struct.pack("<qd", 0, reward))
    digest.update(observation.tobytes())
    result = await runtime.evaluate("CartPole-v1", "first-legal", seeds=[5])
    assert result.episodes[0].digest == digest.hexdigest()


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("Cartpole-v1", {}, "Did you mean CartPole-v1"),
        ("gym_pusht/PushT-v0", {}, "pip install gym-pusht"),
        ("nowhere:Env-v0", {}, "no module 'nowhere'"),
        ("nowhere.py:make", {}, "no file nowhere.py"),
        ("tests.kit.envs:Wolk", {}, "Did you mean Walk"),
        ("CartPole-v1", {"env_arg": {"mass": 1}}, "'mass'.*--env-arg"),
        ("CartPole-v1", {"wrapper": ["FlatenObservation"]}, "Did you mean FlattenObservation"),
        (lambda: None, {}, "return one Gymnasium environment"),
        (lambda: gymnasium.make_vec("CartPole-v1"), {}, "vector of environments"),
    ],
)
async def test_an_environment_that_cannot_be_is_bad_input(runtime, env, settings, message):
    with pytest.raises(lanewise.InputError, match=message):
        await runtime.evaluate(env, "random", **settings)
