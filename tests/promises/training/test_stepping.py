import asyncio
import os
import tracemalloc

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import lanewise
from lanewise import Choice, Layout, Step
from tests.kit import agents, envs, games
from tests.kit.processes import finish, survivors


def steer(step):
    return np.where(step.observations[:, 0] > 0, 0, 2)


@pytest.mark.parametrize("lanes", [1, 2, 3])
def test_a_slots_episodes_are_an_evaluations_on_any_lane_count(lanes):
    expected = lanewise.run(envs.Walk, agents.steer, episodes=25, seed=4, in_process=True).episodes
    records = []
    with lanewise.Pool(envs.Walk, size=5, seed=4, lanes=lanes) as pool:
        step = pool.reset()
        for _ in range(60):
            step = pool.step(steer(step))
            records += step.records
        assert (pool.lanes, pool.threads) == (lanes, 1)
    assert len({record.record_id for record in records}) == len(records)
    assert all(record.episode % 5 == record.env_index for record in records)
    assert [
        (r.record_id, r.seed, r.digest) for r in sorted(records, key=lambda r: r.episode)[:25]
    ] == [(r.record_id, r.seed, r.digest) for r in expected]


async def test_pools_with_neighbouring_seeds_share_no_episode(runtime):
    seeds = []
    for seed in (0, 1):
        async with runtime.pool(envs.Walk, size=8, seed=seed) as pool:
            seeds.append(
                {int(s) for _ in range(10) for s in (await pool.reset()).observations[:, 2]}
            )
            seeds.append(pool.config_hash)
    assert len(seeds[0] | seeds[2]) == 160
    assert seeds[1] != seeds[3]


async def test_an_ended_slot_waits_or_goes_on_with_its_final_observation_kept(runtime):
    settings = {"size": 2, "env_arg": {"shortest": 2, "longest": 2}}
    async with runtime.pool(envs.Walk, auto_reset=False, **settings) as pool:
        await pool.reset(seeds=[7, 8])
        _, last, again = [await pool.step(actions) for actions in ([1, 1], [1, 1], [99, 0])]
        assert last.rewards.tolist() == last.observations[:, 0].tolist()
        assert (again.observations == last.observations).all()
        assert (again.terminated.all(), again.rewards.any(), again.records) == (True, False, [])
        step = await pool.reset(slots=[1], seeds=[9])
        assert step.observations[:, 1:].tolist() == [[2, 7], [0, 9]]
        assert step.terminated.tolist() == [True, False]
        seen = await pool.inspect()
        assert [seen[name].tolist() for name in ("episodes", "seeds", "steps")] == [
            [0, 3],
            [7, 9],
            [2, 0],
        ]
        assert seen["ticks"] is None
    async with runtime.pool(envs.Walk, **settings) as pool:
        await pool.reset(seeds=[7, 8])
        await pool.step([1, 1])
        step = await pool.step([1, 1])
        assert (step.terminated.all(), step.observations[:, 1].any()) == (True, False)
        assert [
            step.final_observations[slot].tolist() for slot in (0, 1)
        ] == last.observations.tolist()


async def test_bad_input_moves_nothing(runtime):
    async with runtime.pool(envs.Glide, size=3) as pool:
        with pytest.raises(lanewise.InputError, match="call reset first"):
            await pool.step(np.zeros((3, 2)))
        await pool.reset()
        for message, call in {
            "each of 3 slots, and these are 2": lambda: pool.step(np.zeros((2, 2))),
            r"give shape \(3, 2\)": lambda: pool.step(np.zeros((3, 5))),
            "out.rewards must be": lambda: pool.step(
                np.zeros((3, 2)), out=Step(rewards=np.zeros(4))
            ),
            "from 0 to 2": lambda: pool.reset(slots=[0, 3]),
            "give 3 whole numbers": lambda: pool.reset(seeds=[1, -1, 2]),
            "0 have been sent": pool.recv,
        }.items():
            with pytest.raises(lanewise.InputError, match=message):
                await call()
        seen = await pool.inspect()
        assert (seen["episodes"].tolist(), seen["steps"].any()) == ([0, 1, 2], False)
    with pytest.raises(lanewise.InputError, match="closed"):
        await pool.reset()
    for message, env, settings in [
        ("Did you mean size", envs.Walk, {"sise": 2}),
        ("Did you mean CartPole", "CartPol-v1", {}),
        ("an id or a factory", envs.Walk(), {}),
    ]:
        with pytest.raises(lanewise.InputError, match=message):
            async with runtime.pool(env, **settings):
                pass


class Slow(envs.Walk):
    """In seed 1, a step waits until the pipe is opened."""

    def __init__(self, pipe):
        super().__init__()
        self.pipe = pipe

    def step(self, action):
        if self.seed == 1:
            open(self.pipe).close()
        return super().step(action)


async def test_recv_takes_whichever_slots_are_ready_and_cancelling_loses_none(runtime, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    async with runtime.pool(Slow, size=4, env_arg={"pipe": pipe}) as pool:
        await pool.reset(seeds=range(4))
        await pool.send([0, 1, 2, 0])
        for steps in (1, 2):
            step = await pool.recv(out=Step())
            assert (step.slots.tolist(), step.observations[:, 1].tolist()) == ([2, 3], [steps] * 2)
            await pool.send([1, 1], step.slots)
        with pytest.raises(lanewise.InputError, match="slot 1 is still stepping"):
            await pool.send([1], [1])
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(pool.recv(4), 0.05)
        await asyncio.to_thread(pipe.write_text, "")
        step = await pool.recv(4)
        assert step.observations[step.slots.argsort(), 1:].tolist() == [
            [1, 0],
            [1, 1],
            [3, 2],
            [3, 3],
        ]


def test_out_is_filled_and_then_a_step_allocates_nothing_large():
    space = spaces.Dict(image=spaces.Box(0, 255, (200, 200), np.uint8), word=spaces.Text(5))
    images = np.zeros((32, 200, 200), np.uint8)
    out = Step(observations={"image": images, "word": [None] * 32})
    with lanewise.Pool(
        envs.Sampled, size=32, lanes=1, env_arg={"observation_space": space}
    ) as pool:
        assert pool.reset(seeds=range(32), out=out) is out
        rewards, actions = out.rewards, [0] * 32
        tracemalloc.start()
        pool.step(actions, out=out)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < images.nbytes / 10
    assert (out.rewards is rewards, out.observations["image"] is images) == (True, True)
    expected = envs.Sampled.observation_at(space, 31, 1)
    assert (images[31] == expected["image"]).all()
    assert out.observations["word"][31] == expected["word"]


def under_wrappers():
    return gymnasium.wrappers.TimeLimit(
        gymnasium.wrappers.RecordEpisodeStatistics(envs.Masked()), 99
    )


async def test_masks_from_a_method_under_wrappers_come_in_every_layout(runtime):
    async with runtime.pool(under_wrappers, size=3) as pool:
        masks = (await pool.reset(seeds=[1, 2, 3])).masks
        for seed, mask in zip([1, 2, 3], masks, strict=True):
            (env := envs.Masked()).reset(seed=seed)
            assert mask.tolist() == env.action_masks().tolist()
        pool.layout = Layout(masks="bits")
        bits = (await pool.reset(slots=[])).masks
        assert (np.unpackbits(bits, axis=1, count=6, bitorder="little") == masks).all()
        pool.layout = Layout(masks="ids+data", observations="off")
        step = await pool.reset(slots=[])
        assert step.legal_ids.tolist() == np.nonzero(masks)[1].tolist()
        assert step.legal_offsets.tolist() == [0, 2, 4, 6]
        assert (step.masks, step.observations, step.action_data) == (None, None, None)
        pool.layout = Layout(masks="off")
        assert (await pool.step(Choice.first_legal())).masks is None
    result = await runtime.evaluate(under_wrappers, "random", placement="driver", episodes=4)
    assert {record.total_reward for record in result.episodes} == {10}


async def test_int16_clamps_and_counts(runtime):
    async with runtime.pool(envs.Walk, size=2) as pool:
        raw = (await pool.reset(seeds=[5, 40_000])).observations
        pool.layout = Layout(observations="int16")
        step = await pool.reset(slots=[])
        assert step.observations.dtype == np.int16
        assert step.observations.tolist() == np.rint(raw).clip(max=32767).tolist()
        await pool.step([1, 1])
        assert (step.overflows, pool.overflows) == (1, 2)


class Shaped(envs.Walk):
    def step(self, action):
        *rest, _ = super().step(action)
        return *rest, {"reward_place": self.place, "note": "x"}


async def test_the_debug_preset_gives_fingerprints_reward_parts_and_timing(runtime):
    async with runtime.pool(Shaped, size=3, preset="debug") as pool:
        await pool.reset(seeds=[1, 1, 1])
        step = await pool.step([0, 0, 2])
        assert (step.fingerprints[0] == step.fingerprints[1]).all()
        assert (step.fingerprints[0] != step.fingerprints[2]).all()
        assert step.reward_parts == [{"place": reward} for reward in step.rewards]
        await pool.step(Choice.first_legal())
        timings = pool.timings(reset=True)
        assert [timings[part]["count"] for part in ("choosing", "stepping", "packing")] == [3, 9, 9]
        assert timings["stepping"]["seconds"] > 0
        pool.timing = False
        await pool.step([0, 0, 0])
        assert pool.timings()["stepping"] == {"count": 0, "seconds": 0}


async def test_the_caller_plays_every_seat_unless_there_is_an_opponent(runtime):
    async with runtime.pool(games.Nim, size=2, auto_reset=False) as pool:
        assert (await pool.reset(seeds=[0, 7])).seats.tolist() == [0, 1]  # five stones each
        assert (await pool.step([3, 3])).seats.tolist() == [1, 0]
        step = await pool.step([2, 1])
        assert (step.seats.tolist(), step.rewards.tolist()) == ([-1, 1], [1, 0])
        assert step.seat_rewards.tolist() == [[-1, 1], [0, 0]]
        assert step.records[0].game == {"result": "loss", "moved_first": True}
    expected = await runtime.evaluate(games.Nim, "first-legal", opponent=games.perfect, episodes=6)
    async with runtime.pool(games.Nim, size=6, opponent=games.perfect, auto_reset=False) as pool:
        assert (await pool.reset()).seats.tolist() == [0, 1] * 3
        records = [r for _ in range(9) for r in (await pool.step(Choice.first_legal())).records]
    assert {r.episode: r.digest for r in records} == {
        r.episode: r.digest for r in expected.episodes
    }


async def test_a_game_may_end_before_the_callers_first_turn(runtime):
    settings = {"env_arg": {"seats": 3}, "opponent": lambda stones: min(stones, 3), "size": 3}
    async with runtime.pool(games.Nim, **settings) as pool:
        step = await pool.reset(seeds=[21] * 3)  # seats 0 and 1 take all five stones
        assert [(r.seat, r.steps, r.total_reward) for r in step.records] == [(2, 0, -1)]


def test_a_script_that_never_closes_its_pool_ends_quietly(cli):
    script = (
        "import lanewise, psutil; pool = lanewise.Pool('CartPole-v1', size=2); pool.reset();"
        "print(*[child.pid for child in psutil.Process().children()])"
    )
    done = finish(cli.python("-c", script))
    assert (done.stderr, survivors(map(int, done.stdout.split())), os.listdir(cli.temporary)) == (
        "",
        [],
        [],
    )
