import os
from contextlib import closing

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import vector as wrappers

import lanewise
from tests.kit import envs
from tests.kit.needs import needs


def assert_same(ours, theirs):
    assert data_equivalence(ours, theirs, exact=True), f"\n{ours}\n{theirs}"


@pytest.mark.parametrize("mode", list(AutoresetMode))
@pytest.mark.parametrize(
    "make",
    [
        envs.Chatty,
        lambda: envs.Reseeds(envs.nested()),
        lambda: gymnasium.make("Taxi-v4", max_episode_steps=9),
        pytest.param(lambda: gymnasium.make("Hopper-v5"), marks=needs("mujoco")),
    ],
)
def test_it_matches_sync_vector_env_step_for_step(make, mode):
    theirs = SyncVectorEnv([make] * 5, autoreset_mode=mode)
    lanes = 2 if make is envs.Chatty else 1  # its infos differ from one lane to the other
    with closing(lanewise.VectorEnv(make, 5, autoreset_mode=mode, lanes=lanes)) as ours:
        assert (ours.observation_space, ours.action_space) == (
            theirs.observation_space,
            theirs.action_space,
        )
        assert ours.metadata == theirs.metadata
        assert_same(*(each.reset(seed=3, options={"a": (1, 2)}) for each in (ours, theirs)))
        theirs.action_space.seed(0)
        endings = 0
        for _ in range(50):
            actions = theirs.action_space.sample()
            assert_same(ours.step(actions), expected := theirs.step(actions))
            endings += (ended := expected[2] | expected[3]).sum()
            if mode == AutoresetMode.DISABLED and ended.any():
                assert_same(*(each.reset(options={"reset_mask": ended}) for each in (ours, theirs)))
        assert endings > 4
        assert_same(ours.reset(), theirs.reset())


def test_it_works_under_gymnasiums_wrappers_and_reaches_attributes():
    def wrapped(vector):
        vector.set_attr("gravity", [5.0, 9.8, 20.0])
        statistics = wrappers.RecordEpisodeStatistics(vector)
        return wrappers.DictInfoToList(
            wrappers.NormalizeReward(wrappers.NormalizeObservation(statistics))
        )

    theirs = wrapped(gymnasium.make_vec("CartPole-v1", 3, "sync"))
    with closing(wrapped(lanewise.VectorEnv("CartPole-v1", 3))) as ours:
        assert_same(ours.reset(seed=[4, 5, 6]), theirs.reset(seed=[4, 5, 6]))
        for _ in range(40):
            one, other = ours.step(np.ones(3, int)), theirs.step(np.ones(3, int))
            assert_same(one[:4], other[:4])
            assert [i.get("episode", {}).get("r") for i in one[4]] == [
                i.get("episode", {}).get("r") for i in other[4]
            ]
        assert ours.unwrapped.get_attr("gravity") == (5.0, 9.8, 20.0)
        assert ours.unwrapped.np_random_seed == (4, 5, 6)


@pytest.mark.parametrize("limit", [1, 7])
def test_the_time_limit_counts_as_in_gymnasium_also_when_it_is_read_or_changed(limit):
    theirs = gymnasium.make_vec("CartPole-v1", 2, "sync", max_episode_steps=limit)
    own = {"env_arg": {"max_episode_steps": limit}, "lanes": 1}
    with closing(lanewise.VectorEnv("CartPole-v1", 2, **own)) as ours:
        assert_same(ours.reset(seed=0), theirs.reset(seed=0))
        for step in range(60):
            assert_same(*(each.step(np.array([step % 2, 1])) for each in (ours, theirs)))
            if step in (10, 22, 23):
                assert ours.get_attr("_elapsed_steps") == theirs.get_attr("_elapsed_steps")
            if step == 33:
                for each in (ours, theirs):
                    each.set_attr("_max_episode_steps", 4)


@needs("stable_baselines3")
def test_vec_env_matches_dummy_vec_env():
    from stable_baselines3.common.monitor import Monitor
    from stable_baselines3.common.vec_env import DummyVecEnv

    from lanewise.sb3 import VecEnv

    def make():
        return gymnasium.wrappers.TimeLimit(envs.Chatty(), 99)

    theirs = DummyVecEnv([make] * 3)
    with closing(VecEnv(make, 3)) as ours:
        assert ours.seed(7) == theirs.seed(7)
        assert_same(ours.reset(), theirs.reset())
        for turn in range(40):
            assert_same(ours.env_method("action_masks"), theirs.env_method("action_masks"))
            actions = np.arange(3) + turn % 3
            assert_same(ours.step(actions), theirs.step(actions))
            assert_same(ours.reset_infos, theirs.reset_infos)
        assert (ours.has_attr("action_masks"), ours.has_attr("nothing")) == (True, False)
        assert ours.env_is_wrapped(gymnasium.wrappers.TimeLimit, 1) == [True]
        assert ours.env_is_wrapped(Monitor) == [False] * 3


class Brittle(gymnasium.Wrapper):
    """CartPole, which has no `info`. Seeded with 0, it ends its lane at its 30th step."""

    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1"))

    def reset(self, *, seed=None, options=None):
        self.fuse = 30 if seed == 0 else getattr(self, "fuse", -1)
        return super().reset(seed=seed)

    def step(self, action):
        assert type(action) is np.int64
        self.fuse -= 1
        if not self.fuse:
            os._exit(1)
        return super().step(action)


def test_a_lane_lost_among_plain_steps_leaves_the_others_as_sync_vector_env_has_them():
    plain = gymnasium.make_vec("CartPole-v1", 4, vectorization_mode="sync")
    with closing(lanewise.VectorEnv(Brittle, 4, lanes=2, on_fault="replace")) as ours:
        ours.reset(seed=0), plain.reset(seed=0)
        actions = np.random.default_rng(0).integers(0, 2, (80, 4))
        got, wanted = (
            [
                np.array(column)
                for column in zip(*[envs.step(each)[:4] for each in actions], strict=True)
            ]
            for envs in (ours, plain)
        )
    (lost,) = np.flatnonzero(got[3][:, 0])
    for own, expected in zip(got, wanted, strict=True):
        assert np.array_equal(own[:lost], expected[:lost])
        assert np.array_equal(own[:, 2:], expected[:, 2:])
    assert got[1][lost + 1 :, 0].sum() > 30


def test_seeds_may_be_an_array():
    vector = lanewise.VectorEnv("tests.kit.envs:Walk", 2, in_process=True)
    assert vector.reset(seed=np.array([7, 3]))[0][:, 2].tolist() == [7, 3]
    vector.close()


class Levelled(envs.Faulty):
    level = reads = 0

    def promote(self):
        self.level += 1

    def read(self):
        self.reads += 1
        return self.level, self.reads


def test_a_call_that_steers_without_arguments_outlasts_a_rebuild():
    settings = {"env_arg": {"kind": "exception", "bad": "all"}, "on_fault": "replace"}
    with closing(lanewise.VectorEnv(Levelled, 1, in_process=True, **settings)) as vector:
        vector.reset(seed=0)
        vector.call("promote")
        assert vector.call("read") == ((1, 1),)
        for _ in range(8):
            vector.step(np.ones(1, int))
        assert vector.call("read") == ((1, 1),)
