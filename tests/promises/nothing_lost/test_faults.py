"""The table in docs/faults.md, row by row, with real processes."""

import os
import threading

import pytest

import lanewise
from tests.kit import agents, envs
from tests.kit.mischief import first_times
from tests.kit.oracle import answers
from tests.kit.processes import shows_our_frames, survivors

placements = pytest.mark.parametrize("placement", ["driver", "lane"])
EIGHT = {"seeds": "0-7", "lanes": 1}


@pytest.fixture(scope="module")
async def clean(runtime):
    return await runtime.evaluate(envs.Walk, agents.Steer, seeds="0-7")


def only_error(result, clean):
    """The fault of seed 3. Its neighbours must be untouched and uncharged."""
    for record, got, wanted in zip(result.episodes, answers(result), answers(clean), strict=True):
        assert record.seed == 3 or (got, record.attempts) == (wanted, 1)
    record = result.episodes[3]
    assert (record.status, record.total_reward, record.digest) == ("error", None, None)
    assert not shows_our_frames(record.fault.detail)
    return record.fault


@placements
@pytest.mark.parametrize(
    ("kind", "code", "step", "message"),
    [
        ("exception", "step_error", 2, "ValueError: the simulator blew up"),
        ("reset", "reset_error", 0, "ValueError: the simulator blew up"),
        ("sys.exit", "step_error", 2, "SystemExit: 7"),
        ("nan", "bad_reward", 2, "the reward is nan"),
        ("inf", "bad_reward", 2, "the reward is inf"),
        ("no reward", "bad_reward", 2, "the reward must be one number, not this NoneType"),
    ],
)
async def test_a_fault_stays_in_its_slot(runtime, clean, placement, kind, code, step, message):
    result = await runtime.evaluate(
        envs.Faulty, agents.Steer, env_arg={"kind": kind}, placement=placement, **EIGHT
    )
    fault = only_error(result, clean)
    assert (fault.code, fault.source, fault.step, fault.message) == (code, "env", step, message)
    assert result.episodes[3].attempts == 3


@placements
@pytest.mark.parametrize(
    ("kind", "code", "words"),
    [
        (
            "segfault",
            "crash",
            ["SIGSEGV", "in step", "in misbehave", "about to touch address zero"],
        ),
        ("os._exit", "crash", ["exited with status 3"]),
        ("sleep", "timeout", ["no progress for 1 s", "in misbehave"]),
        ("spin", "timeout", ["no progress for 1 s", "in misbehave"]),
    ],
)
async def test_a_lost_lane_is_charged_to_the_episode_that_was_stepping(
    runtime, clean, doorbell, placement, kind, code, words
):
    arguments = {"kind": kind, "doorbell": doorbell.path}
    settings = {**EIGHT, "step_timeout": 1 if code == "timeout" else None}
    result = await runtime.evaluate(
        envs.Faulty, agents.Steer, env_arg=arguments, placement=placement, retries=0, **settings
    )
    fault = only_error(result, clean)
    assert (fault.code, fault.source, fault.step) == (code, "lane", 2)
    assert [word for word in words if word not in fault.message + fault.detail] == []
    short = await runtime.evaluate(envs.Walk, agents.Steer, seeds=[3], max_steps=2)
    assert fault.reward_so_far == short.episodes[0].total_reward
    if code == "timeout":
        assert not survivors(doorbell.wait())


@placements
@pytest.mark.parametrize(
    ("kind", "retries"), [("SIGKILL", 0), ("SIGSTOP", 0), ("flood", 0), ("exception", 1)]
)
async def test_a_passing_fault_changes_no_record(
    runtime, clean, tmp_path, placement, kind, retries
):
    arguments = {"kind": kind, "folder": tmp_path}
    settings = {**EIGHT, "retries": retries, "step_timeout": 1 if kind == "SIGSTOP" else None}
    result = await runtime.evaluate(
        envs.Faulty,
        agents.Steer,
        env_arg=arguments,
        placement=placement,
        **settings,
    )
    assert (tmp_path / "3-0").exists()
    assert answers(result) == answers(clean)


@placements
async def test_a_crash_on_import_is_bad_input(runtime, tmp_path, placement):
    (tmp_path / "sim.py").write_text("import ctypes\nctypes.string_at(0)\n")
    with pytest.raises(lanewise.InputError, match=r"(?s)SIGSEGV while loading.*sim\.py"):
        await runtime.evaluate(
            f"{tmp_path}/sim.py:make", agents.Steer, placement=placement, retries=0, **EIGHT
        )


@placements
@pytest.mark.parametrize(
    ("kind", "code"),
    [
        ("exception", "agent_error"),
        ("sleep", "agent_timeout"),
        ("nan", "action_value"),
        ("out of range", "action_value"),
    ],
)
async def test_only_an_episode_that_fails_alone_pays_for_its_agent(
    runtime, clean, placement, kind, code
):
    settings = {**EIGHT, "agent_timeout": 0.7 if kind == "sleep" else None}
    result = await runtime.evaluate(
        envs.Walk, agents.Faulty(kind), placement=placement, retries=0, **settings
    )
    fault = only_error(result, clean)
    assert (fault.code, fault.source, fault.step) == (code, "agent", 2)
    assert code == "action_value" or "misbehave" in fault.detail


async def test_an_agent_that_crashes_its_lane_is_blamed_fairly(runtime, clean):
    agent = agents.Faulty("segfault")
    result = await runtime.evaluate(envs.Walk, agent, placement="lane", retries=0, **EIGHT)
    assert "SIGSEGV while in the agent" in only_error(result, clean).message


async def test_a_lane_that_waits_for_a_slow_agent_is_not_hung(runtime, tmp_path):
    def slow(observation):
        if first_times(tmp_path, "call"):
            threading.Event().wait(2.5)
        return 0

    log = tmp_path / "log"
    settings = {"episodes": 1, "step_timeout": 0.5, "self_check": False}
    await runtime.evaluate(envs.Counted, slow, env_arg={"log": log}, **settings)
    assert log.read_text().count("reset") == 1


async def test_one_cause_has_one_fingerprint_on_every_run(runtime):
    def play(kind, **settings):
        arguments = {"kind": kind, "bad": (1, 4, 6)}
        return runtime.evaluate(envs.Faulty, "random", env_arg=arguments, seeds="0-7", **settings)

    one, two, other = await play("exception"), await play("exception", slots=1), await play("nan")
    assert answers(one) == answers(two)
    (group,) = one.summary["tasks"]["Faulty"]["faults"]
    assert (group["count"], group["episodes"]) == (3, [1, 4, 6])
    assert group["fingerprint"] != other.episodes[1].fault.fingerprint


async def test_errors_are_scored_only_when_asked(runtime):
    settings = {"env_arg": {"kind": "exception", "bad": (2, 5)}, "seeds": "0-9"}
    left_out = await runtime.evaluate(envs.Succeeds, "random", **settings)
    scored = await runtime.evaluate(envs.Succeeds, "random", on_error="score", **settings)
    done = sum(record.total_reward or 0 for record in scored.episodes)
    worst = min(record.total_reward for record in scored.episodes if not record.fault)
    so_far = sum(min(each.fault.reward_so_far, worst) for each in scored.episodes if each.fault)
    for result, rate, mean in [(left_out, 1, done / 8), (scored, 0.8, (done + so_far) / 10)]:
        task = result.summary["tasks"]["Succeeds"]
        assert (task["done"], task["errors"], task["success"]["rate"]) == (8, 2, rate)
        assert task["total_reward"]["mean"] == pytest.approx(mean)
    with pytest.raises(lanewise.RunError, match=r"(?s)episode [25] \(seed [25]\).*blew up"):
        await runtime.evaluate(envs.Succeeds, "random", on_error="stop", **settings)


async def test_a_hopeless_task_is_abandoned_with_its_cause_said_once(runtime, caplog):
    arguments = {"kind": "exception", "bad": "all"}
    result = await runtime.evaluate(envs.Faulty, "random", env_arg=arguments, episodes=5000)
    codes = [record.fault.code for record in result.episodes]
    assert (len(codes), set(codes)) == (5000, {"step_error", "abandoned"})
    assert codes.count("step_error") < 100
    assert caplog.text.count("ValueError: the simulator blew up") == 1


async def test_a_task_whose_first_episodes_fail_is_not_abandoned(runtime):
    arguments = {"kind": "exception", "bad": range(100)}
    result = await runtime.evaluate(envs.Faulty, "random", env_arg=arguments, seeds="0-199")
    assert [record.status for record in result.episodes] == ["error"] * 100 + ["done"] * 100


async def test_a_failed_rebuild_is_recorded_and_nothing_loops(runtime, tmp_path):
    def make():
        if not first_times(tmp_path, "build"):
            raise OSError("no licence left")
        return envs.Faulty("exception")

    result = await runtime.evaluate(make, "random", slots=1, retries=1, **EIGHT)
    assert [record.status for record in result.episodes] == ["done"] * 3 + ["error"] * 5
    assert "no licence left" in result.episodes[3].fault.detail
    assert "no licence left" in result.summary["warnings"][0]


async def test_a_recycled_lane_plays_no_more_than_its_share(runtime, tmp_path):
    log = tmp_path / "log"
    settings = {"episodes": 7, "lanes": 1, "recycle_after": 3, "self_check": False}
    await runtime.evaluate(envs.Counted, "random", env_arg={"log": log}, **settings)
    pids = [line.split()[0] for line in log.read_text().splitlines() if "reset" in line]
    assert sorted(map(pids.count, set(pids))) == [1, 3, 3]


async def test_short_episodes_that_a_crash_takes_unreported_are_played_again(runtime, tmp_path):
    arguments = {"kind": "SIGKILL", "bad": (20, 50), "folder": tmp_path}
    settings = {"seeds": "0-99", "lanes": 1, "placement": "lane"}
    crashed = await runtime.evaluate(envs.Faulty, agents.Steer, env_arg=arguments, **settings)
    assert answers(crashed) == answers(await runtime.evaluate(envs.Walk, agents.Steer, **settings))


async def test_a_simulator_that_lasts_only_a_few_episodes_still_gets_through(tmp_path):
    recorded = tmp_path / "recorded"

    class Brittle(envs.Counted):
        def reset(self, *, seed=None, options=None):
            os.environ["RESETS"] = os.environ.get("RESETS", "") + "x"
            if len(os.environ["RESETS"]) == 1:
                recorded.unlink(missing_ok=True)
            elif len(os.environ["RESETS"]) == 11:
                while not recorded.exists():  # until the report that it has sent is in
                    os.sched_yield()
                os._exit(1)
            return super().reset(seed=seed)

    settings = {"seeds": "0-15", "slots": 8, "placement": "lane", "retries": 1, "lanes": 1}
    result = await lanewise.evaluate(
        Brittle,
        agents.stay,
        env_arg={"lengths": range(2, 18)},
        on_record=lambda _: recorded.touch(),
        **settings,
    )
    assert [record.status for record in result.episodes] == ["done"] * 16
