import asyncio
import gc
import itertools
import threading
import weakref

import anyio
import numpy as np
import pytest

import lanewise
from lanewise.net import sockets
from tests.kit import agents, envs
from tests.kit.oracle import answers
from tests.kit.processes import finish, read_until
from tests.kit.serving import ACT, HELLO, by_hand, served

KIT = "tests.kit.agents"


@pytest.mark.parametrize(
    "agent", [agents.steer, "random", agents.Samples, agents.Recalls(), agents.Chunks]
)
async def test_served_records_equal_in_process_ones_for_drivers_at_once(runtime, agent):
    runs = [{"seed": 1}, {"seed": 1, "slots": 4}, {"seed": 2, "batch_size": 3}]
    if not isinstance(agent, agents.Recalls):  # a third driver needs a lane that is not warm
        del runs[0]
    runs = [{"episodes": 24, "lanes": 1, **run} for run in runs]
    async with served(agent) as address:
        results = await asyncio.gather(
            *[runtime.evaluate(envs.Walk, address, **run) for run in runs]
        )
    for run, result in zip(runs, results, strict=True):
        assert answers(result) == answers(await runtime.evaluate(envs.Walk, agent, **run))


async def test_a_served_agent_sees_the_documented_batch(runtime, tmp_path):
    async with served(agents.Inspects, f"ipc://{tmp_path}/s") as address:
        result = await runtime.evaluate(envs.Walk, address, episodes=23)
    assert [record.fault for record in result.episodes] == [None] * 23
    async with served("random") as address:
        result = await runtime.evaluate(envs.Masked, address, episodes=23)
    assert {record.total_reward for record in result.episodes} == {10}
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("agent", [agents.Queues, agents.Plans])
async def test_no_episode_gets_anothers_queued_action(runtime, agent):
    settings = {"env_arg": {"action_space": envs.Glide.action_space}, "metrics": ["action"]}
    async with served(agent) as address:
        result = await runtime.evaluate(envs.Sampled, address, seeds="0-19", slots=4, **settings)
    assert [r.metrics["action"] for r in result.episodes] == [[s / 100, 0.2] for s in range(20)]


async def test_the_summary_counts_a_servers_calls_and_their_live_rows(runtime):
    widths = []

    class Counts(agents.Steer):
        def act(self, batch):
            widths.append(batch.live.sum())
            return super().act(batch)

    async with served(Counts()) as address:
        settings = {"slots": 2, "batch_size": 4, "episodes": 40, "self_check": False}
        result = await runtime.evaluate(envs.Walk, address, **settings)
    seconds = result.summary["batches"].pop("call_seconds")
    assert 0 < seconds["median"] <= seconds["p99"]
    assert result.summary["batches"] == {
        "size": 4,
        "calls": len(widths),
        "fill": pytest.approx(np.mean(widths) / 4),
    }


async def undisturbed(runtime, folder):
    agent = agents.Stalls([], folder, None)
    return answers(await runtime.evaluate(envs.Walk, agent, episodes=60))


def stalling(episodes, doorbell):
    return (
        f"{KIT}:Stalls --agent-arg episodes={episodes} --agent-arg folder=. "
        f"--agent-arg doorbell={doorbell.path}"
    )


async def test_a_server_killed_three_times_changes_no_record(runtime, cli, doorbell):
    agent = stalling("[5,30,55]", doorbell)
    server, address = cli.serve(f"{agent} --bind tcp://127.0.0.1:0")
    run = asyncio.create_task(runtime.evaluate(envs.Walk, address, episodes=60, retries=0))
    for _ in range(3):
        assert await asyncio.to_thread(doorbell.wait) == [server.pid]
        server.kill()
        server.wait()
        server = cli.start(f"serve {agent} --bind {address}")
    result = await run
    assert answers(result) == await undisturbed(runtime, cli.folder)
    assert {record.attempts for record in result.episodes} == {1}


async def test_losing_one_of_two_replicas_changes_no_record(runtime, cli, doorbell):
    servers = dict(
        cli.serve(f"{stalling('[50]', doorbell)} --bind tcp://127.0.0.1:0") for _ in "ab"
    )
    run = asyncio.create_task(
        runtime.evaluate(envs.Walk, [*servers.values()], episodes=60, retries=0)
    )
    (stalled,) = await asyncio.to_thread(doorbell.wait)
    next(server for server in servers if server.pid == stalled).kill()
    assert answers(await run) == await undisturbed(runtime, cli.folder)


async def test_each_attempt_stays_on_one_replica(runtime):
    class Notes(agents.Recalls):
        def __init__(self):
            self.episodes = set()

        def act(self, batch):
            self.episodes.update(batch.episodes[batch.live].tolist())
            return super().act(batch)

    one, other = Notes(), Notes()
    async with served(one) as first, served(other) as second:
        await runtime.evaluate(envs.Walk, [first, second], episodes=300)
    assert one.episodes ^ other.episodes == set(range(300))
    assert min(len(one.episodes), len(other.episodes)) > 0


async def test_a_server_that_comes_back_as_another_agent_is_refused(runtime, cli, doorbell):
    server, address = cli.serve(f"{stalling('[50]', doorbell)} --bind tcp://127.0.0.1:0")
    run = asyncio.create_task(runtime.evaluate(envs.Walk, address, episodes=60))
    await asyncio.to_thread(doorbell.wait)
    server.kill()
    server.wait()
    async with served(
        f"{KIT}:Stalls", address, agent_arg=dict.fromkeys(["episodes", "folder", "doorbell"], "")
    ):
        with pytest.raises(lanewise.RunError, match=r"another agent.*identity"):
            await run


def test_the_driver_waits_for_a_server_and_says_so(cli):
    driver = cli.start("run --env CartPole-v1 --agent ipc://agent --episodes 3")
    read_until(driver.stderr, "waiting for the agent at ipc://agent")
    server, _ = cli.serve("random --bind ipc://agent")
    assert "Mean reward" in finish(driver).stdout
    server.terminate()
    assert finish(server, 143).stderr == ""
    assert not (cli.folder / "agent").exists()


async def test_the_wait_for_a_server_is_bounded(runtime, tmp_path):
    with pytest.raises(lanewise.RunError, match="no agent server answered"):
        await runtime.evaluate(envs.Walk, f"ipc://{tmp_path}/none", agent_timeout=0.2)


async def test_a_first_call_far_longer_than_a_heartbeat_is_waited_for(runtime, cli, monkeypatch):
    monkeypatch.setattr(sockets, "_HEARTBEAT_MS", 50)
    monkeypatch.setattr(sockets, "_SILENCE_MS", 600)
    (cli.folder / "slow.py").write_text("""
import ctypes
calls = []
def act(observation):
    if not calls:
        ctypes.PyDLL(None).sleep(3)  # compiles, holding the GIL
    calls.append(1)
    print("call")
    return 0
""")
    server, address = cli.serve("slow.py:act --bind tcp://127.0.0.1:0")
    result = await runtime.evaluate(envs.Counted, address, episodes=1, step_timeout=1)
    server.terminate()
    assert result.episodes[0].steps == finish(server, 143).stderr.count("call") == 3


@pytest.mark.parametrize(
    ("kind", "code"), [("exception", "agent_error"), ("sleep", "agent_timeout")]
)
async def test_an_agents_fault_reaches_the_driver_and_the_server_goes_on(runtime, kind, code):
    settings = {"seeds": "0-7", "retries": 0, "agent_timeout": 0.7 if kind == "sleep" else None}
    async with served(agents.Faulty(kind)) as address:
        result = await runtime.evaluate(envs.Walk, address, **settings)
    assert answers(result) == answers(
        await runtime.evaluate(envs.Walk, agents.Faulty(kind), **settings)
    )
    assert [r.fault and r.fault.code for r in result.episodes] == [None] * 3 + [code] + [None] * 4
    assert "in misbehave" in result.episodes[3].fault.detail


async def test_a_late_answer_is_not_given_to_a_later_call(runtime):
    calls, later_call = itertools.count(), threading.Event()

    class Late(agents.Steer):
        def act(self, batch):
            if next(calls) == 0:
                later_call.wait()
                return [1] * len(batch)
            later_call.set()
            return super().act(batch)

    async with served(Late()) as address:
        result = await runtime.evaluate(envs.Walk, address, episodes=8, agent_timeout=0.7)
    assert answers(result) == answers(await runtime.evaluate(envs.Walk, agents.Steer, episodes=8))


async def test_state_is_freed_when_its_attempt_ends_or_its_driver_vanishes():
    freed = {3: anyio.Event(), 5: anyio.Event()}
    loop = asyncio.get_running_loop()

    class Keeps(agents.Steer):
        def act(self, batch):
            for row in np.flatnonzero(batch.live):
                batch.memory[row]["cache"] = cache = np.zeros(1)
                weakref.finalize(cache, loop.call_soon_threadsafe, freed[batch.episodes[row]].set)
            return super().act(batch)

    gc.disable()  # a model's cache must not wait for the collector
    try:
        async with served(Keeps) as address:
            async with by_hand(address) as ask:
                await ask(HELLO)
                await ask(ACT)
                await ask({"type": "end", "attempts": [1]}, reply=False)
                await freed[3].wait()
                assert not freed[5].is_set()
            await freed[5].wait()
    finally:
        gc.enable()


async def test_a_run_resumes_against_the_same_agent_at_another_address(runtime, tmp_path):
    for episodes in (3, 6):
        async with served(f"{KIT}:Samples") as address:
            await runtime.evaluate(envs.Walk, address, episodes=episodes, out=tmp_path)
    async with served(f"{KIT}:Steer") as address:
        with pytest.raises(lanewise.InputError, match="another experiment: agent"):
            await runtime.evaluate(envs.Walk, address, episodes=9, out=tmp_path)
