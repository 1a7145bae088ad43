"""Simulators that can only start all their slots together."""

from functools import partial

import gymnasium as gym
import pytest

import lanewise
from tests.kit.joining import beside, join, listening
from tests.kit.needs import needs
from tests.kit.oracle import answers
from tests.kit.vectors import Drift, Lean, Outwards, lean, outwards, plain_waves

KIT = "tests.kit.vectors"
DRIFT, AGENT = f"{KIT}:Drift", f"{KIT}:Outwards"
PLAN = {"wave": 6, "episodes": 20}


def totals(result):
    return [(record.total_reward, record.steps) for record in result.episodes]


def repeats(result):
    (task,) = result.summary["tasks"].values()
    return task["repeats"]


@pytest.fixture(scope="module")
async def clean(runtime):
    return await runtime.evaluate(DRIFT, AGENT, **PLAN)


def test_records_are_those_of_a_plain_loop_over_the_waves(clean):
    seeds = [record.seed for record in clean.episodes[::6]]
    assert totals(clean) == plain_waves(partial(Drift, 6), outwards, seeds)[:20]
    assert repeats(clean) == "wave"


@pytest.mark.parametrize(
    "how",
    [
        {"lanes": 1, "slots": 1},
        {"placement": "driver", "batch_size": 4},
        {"placement": "lane", "batch_size": 16, "recycle_after": 7},
        {"fresh_env": False},
    ],
)
async def test_how_waves_are_played_changes_no_record(runtime, clean, how):
    assert answers(await runtime.evaluate(DRIFT, AGENT, **PLAN, **how)) == answers(clean)


@pytest.mark.parametrize("lanes", [1, 2])
async def test_gymnasiums_own_vector_plays_as_in_a_plain_loop(runtime, lanes):
    result = await runtime.evaluate("vector:CartPole-v1", Lean, episodes=40, lanes=lanes)
    seeds = [record.seed for record in result.episodes[::16]]
    make = partial(gym.make_vec, "CartPole-v1", 16)
    assert type(make()).__name__ == "CartPoleVectorEnv"
    assert totals(result) == plain_waves(make, lean, seeds)[:40]


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
async def test_each_auto_reset_mode_gives_the_single_environments_episodes(runtime, mode):
    single = await runtime.evaluate("CartPole-v1", Lean, episodes=10)
    factory = f"{KIT}:cart_poles"
    result = await runtime.evaluate(factory, Lean, env_arg={"mode": mode}, episodes=10, wave=4)
    assert answers(result) == answers(single)  # digests hold the last observations


@needs("torch")
async def test_torch_values_give_the_same_records(runtime, clean):
    result = await runtime.evaluate(f"{KIT}:InTorch", Outwards, lanes=1, **PLAN)
    assert answers(result) == answers(clean)


@pytest.mark.parametrize("fault", ["kill", "raise", "nan"])
async def test_a_passing_fault_has_the_whole_wave_played_again(runtime, clean, tmp_path, fault):
    arguments = {"fault": fault, "once": str(tmp_path / "happened")}
    result = await runtime.evaluate(DRIFT, AGENT, env_arg=arguments, **PLAN)
    assert (tmp_path / "happened").exists()
    assert answers(result) == answers(clean)


@pytest.mark.parametrize("placement", ["lane", "driver"])
async def test_remote_lanes_play_the_same_waves_through_a_kill(clean, tmp_path, placement):
    arguments = {"fault": "kill", "once": str(tmp_path / "happened")}
    settings = {"env_arg": arguments, "out": tmp_path / "run", "record_trajectories": True}
    async with (
        listening() as driver,
        beside(join(driver.address, DRIFT, AGENT, lanes=2, env_arg=arguments)),
    ):
        result = await driver.evaluate(DRIFT, AGENT, placement=placement, **settings, **PLAN)
    assert (tmp_path / "happened").exists()
    assert (answers(result), repeats(result)) == (answers(clean), "wave")
    assert len(list((tmp_path / "run" / "trajectories").iterdir())) == 20


async def test_a_remote_lane_plays_a_large_wave_in_small_batches(runtime):
    plan = {"wave": 4096, "episodes": 4096, "batch_size": 2, "max_steps": 1, "placement": "driver"}
    async with listening() as driver, beside(join(driver.address, DRIFT)):
        remote = await driver.evaluate(DRIFT, AGENT, **plan)
    assert answers(remote) == answers(await runtime.evaluate(DRIFT, AGENT, lanes=1, **plan))


@pytest.mark.parametrize(
    ("fault", "message"),
    [("nan", "the observation holds a NaN"), ("nan reward", "the reward is nan")],
)
async def test_a_nan_fails_its_own_episode_alone(runtime, fault, message):
    result = await runtime.evaluate(DRIFT, AGENT, env_arg={"fault": fault}, **PLAN)
    failed = [record for record in result.episodes if record.fault]
    assert [(record.episode, record.attempts) for record in failed] == [(2, 3), (8, 3), (14, 3)]
    assert failed[0].fault.message == message
    assert len(result.episodes) == 20


async def test_a_wave_may_report_more_than_one_message_holds(runtime):
    size, key = 4096, "far" * 1500  # 18 MB in all, as a larger wave with mjlab's terms has
    settings = {"env_arg": {"key": key}, "metrics": [key], "max_steps": 1, "lanes": 1}
    result = await runtime.evaluate(DRIFT, AGENT, wave=size, episodes=size, **settings)
    assert [record.metrics[key] for record in result.episodes] == [
        abs(record.total_reward) for record in result.episodes
    ]


async def test_a_simulator_that_always_fails_is_abandoned(runtime):
    result = await runtime.evaluate(DRIFT, AGENT, env_arg={"fault": "raise"}, wave=6, episodes=600)
    codes = [record.fault.code for record in result.episodes]
    assert (len(codes), codes[0], codes[100]) == (600, "step_error", "abandoned")


async def test_a_wave_that_was_cut_short_resumes_and_verifies(runtime, clean, tmp_path):
    await runtime.evaluate(DRIFT, AGENT, wave=6, episodes=8, out=tmp_path, record_trajectories=True)
    assert len([path for path in (tmp_path / "trajectories").rglob("*") if path.is_file()]) == 8
    assert answers(await runtime.evaluate(DRIFT, AGENT, out=tmp_path, **PLAN)) == answers(clean)
    assert (await runtime.verify(tmp_path, sample=3)).passed
    with pytest.raises(lanewise.InputError, match="wave"):
        await runtime.evaluate(DRIFT, AGENT, out=tmp_path, wave=5, batch_size=6, episodes=20)


async def test_the_self_check_finds_a_wave_that_does_not_repeat(runtime):
    result = await runtime.evaluate(DRIFT, AGENT, env_arg={"fault": "differs"}, **PLAN)
    assert repeats(result) == "no"


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("CartPole-v1", {"wave": 4}, "leave --wave out"),
        ("vector:CartPole-v1", {"env_arg": {"num_envs": 4}}, "as --wave"),
        ("vector:CartPole-v1", {"env_arg": {"lenght": 4}}, "'lenght'. Check --env-arg"),
        (f"{KIT}:Huge", {"wave": 65_536, "batch_size": 16}, "a wave of 65,536 needs at least"),
    ],
)
async def test_bad_waves_are_refused(runtime, env, settings, message):
    with pytest.raises(lanewise.InputError, match=message):
        await runtime.evaluate(env, "random", lanes=1, **settings)


def test_a_pool_refuses_a_simulator_that_plays_waves():
    with pytest.raises(lanewise.InputError, match="cannot be in a pool"):  # noqa: SIM117
        with lanewise.Pool("vector:CartPole-v1", size=4, in_process=True):
            pass


@pytest.mark.parametrize("fresh_env", [None, False])
@pytest.mark.parametrize("change", [{"observation_noise": 0.5}, {"action_delay": 10}])
async def test_a_wave_can_be_disturbed(runtime, change, fresh_env):
    def balance(seen):
        return int(seen[2] + seen[3] > 0)

    play = partial(
        runtime.evaluate, "vector:CartPole-v1", balance, episodes=16, wave=8, max_steps=60
    )
    one, two = [await play(lanes=lanes, fresh_env=fresh_env, **change) for lanes in (1, 2)]
    assert answers(one) == answers(two)
    steps = [sum(record.steps for record in each.episodes) for each in (one, await play())]
    assert steps[0] < steps[1]


async def test_a_disturbance_that_cannot_apply_to_a_wave_leaves_no_folder(runtime, tmp_path):
    with pytest.raises(lanewise.InputError, match="--action-noise is added to floating-point"):
        await runtime.evaluate(
            "vector:CartPole-v1", "random", wave=8, action_noise=0.1, out=tmp_path / "run"
        )
    assert not (tmp_path / "run").exists()
