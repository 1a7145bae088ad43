import asyncio
import os
import re
import threading

import anyio
import gymnasium
import numpy as np
import psutil
import pytest

import lanewise
from tests.kit import agents, envs
from tests.kit.needs import needs
from tests.kit.oracle import answers
from tests.kit.processes import finish, survivors


async def test_run_works_inside_a_running_loop_and_equals_evaluate(tmp_path):
    blocking = lanewise.run(envs.Walk, agents.steer, episodes=9, lanes=1, out=tmp_path)
    awaited = await lanewise.evaluate(envs.Walk, agents.steer, episodes=9, in_process=True)
    assert answers(blocking) == answers(awaited)
    assert [record.record_id for record in blocking.episodes][::8] == ["ep-000001", "ep-000009"]
    assert lanewise.load(tmp_path) == blocking


def test_a_script_needs_no_main_guard_and_may_pass_what_it_defines(cli):
    script = cli.folder / "script.py"
    script.write_text("""
import gymnasium, lanewise
from tests.kit.envs import Counted
print("the script ran")

class Doubled(Counted):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward * factor, *rest

factor, action = 2, 0
gymnasium.register("Doubled-v0", Doubled)
for env in (lambda: Doubled(lengths=(4,)), "Doubled-v0"):
    result = lanewise.run(env, lambda _: action, episodes=2, placement="lane")
    print([record.total_reward for record in result.episodes])
""")
    assert finish(cli.python(script)).stdout == "the script ran\n[8.0, 8.0]\n[6.0, 6.0]\n"


async def test_a_slow_synchronous_agent_leaves_the_loop_free(runtime):
    loop = asyncio.get_running_loop()

    def agent(observation):
        # This returns only if the loop runs while the agent blocks.
        return asyncio.run_coroutine_threadsafe(asyncio.sleep(0, 0), loop).result(30)

    result = await runtime.evaluate(envs.Counted, agent, episodes=2)
    assert [record.total_reward for record in result.episodes] == [3, 3]


async def test_stream_gives_each_record_once(runtime):
    async with runtime.stream(envs.Walk, "random", episodes=40) as records:
        streamed = [record async for record in records]
    expected = await runtime.evaluate(envs.Walk, "random", episodes=40)
    assert sorted((r.episode, r.digest) for r in streamed) == [
        (r.episode, r.digest) for r in expected.episodes
    ]


async def test_leaving_a_stream_stops_the_work_and_keeps_the_lanes(runtime, tmp_path):
    log = tmp_path / "log"
    async with runtime.stream(envs.Counted, "random", episodes=10**9, env_arg={"log": log}) as all_:
        async for _ in all_:
            break
    lines = log.read_text()
    assert lines.count("build") == lines.count("close")
    await runtime.evaluate(envs.Counted, "random", episodes=2, env_arg={"log": tmp_path / "next"})
    assert log.read_text() == lines
    assert lines.split()[0] in (tmp_path / "next").read_text().split()


async def test_a_stream_raises_its_error_unwrapped(runtime):
    with pytest.raises(lanewise.InputError, match="no environment"):
        async with runtime.stream("NoSuchEnv-v0", "random") as records:
            await anext(records)


async def test_cancelling_ends_a_hung_lane_and_leaves_the_runtime_usable(runtime, doorbell):
    arguments = {"kind": "spin", "doorbell": doorbell.path}
    task = asyncio.create_task(
        runtime.evaluate(envs.Faulty, "random", env_arg=arguments, seeds=[3])
    )
    pids = await asyncio.to_thread(doorbell.wait)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert not survivors(pids)
    assert len((await runtime.evaluate(envs.Walk, "random", episodes=4)).episodes) == 4


async def test_cancelling_does_not_wait_for_a_hung_agent(runtime):
    called, release = anyio.Event(), threading.Event()
    loop = asyncio.get_running_loop()

    def agent(observation):
        loop.call_soon_threadsafe(called.set)
        release.wait()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(runtime.evaluate, envs.Walk, agent)
        await called.wait()
        tasks.cancel_scope.cancel()
    release.set()
    assert len((await runtime.evaluate(envs.Walk, "random", episodes=4)).episodes) == 4


async def test_evaluations_at_once_see_the_weights_at_their_call(runtime):
    class Constant:
        placement = "lane"
        weights = np.zeros(1, int)

        def act(self, batch):
            return np.repeat(self.weights, len(batch))

    agent = Constant()
    agent.weights = np.zeros(1, int)
    before = runtime.evaluate(envs.Counted, agent, episodes=40)
    agent.weights[0] = 1
    after = runtime.evaluate(envs.Counted, agent, episodes=40)
    results = await asyncio.gather(before, after)
    assert [{r.steps for r in result.episodes} for result in results] == [{3}, {1}]


async def test_evaluations_that_share_an_object_do_not_share_its_memory(runtime):
    agent = agents.Recalls()
    together = await asyncio.gather(*[runtime.evaluate(envs.Walk, agent, seed=s) for s in (1, 2)])
    for seed, result in zip((1, 2), together, strict=True):
        assert answers(result) == answers(await runtime.evaluate(envs.Walk, agent, seed=seed))


async def test_closing_a_runtime_leaves_no_process_or_file(tmp_path):
    before = set(psutil.Process().children())
    async with lanewise.Runtime(lanes=1) as runtime:
        await runtime.evaluate(envs.Walk, "random", episodes=1)
        (lane,) = [
            p
            for p in set(psutil.Process().children()) - before
            if "lanewise_lanes.process.main" in str(p.cmdline())
        ]
        folder = os.path.dirname(lane.environ()["LANEWISE_LANE"])
        assert os.stat(folder).st_mode & 0o777 == 0o700
    assert set(psutil.Process().children()) <= before
    assert not os.access(folder, os.F_OK)
    with pytest.raises(lanewise.InputError, match="not open"):
        await runtime.evaluate(envs.Walk, "random")


async def test_an_instance_is_taken_only_in_process(runtime):
    env = gymnasium.make("CartPole-v1")
    env.unwrapped.gravity = 500
    with pytest.raises(lanewise.InputError, match="in_process=True"):
        await runtime.evaluate(env, "random")
    heavy = await runtime.evaluate(env, "random", episodes=5, in_process=True)
    assert answers(heavy) != answers(await runtime.evaluate("CartPole-v1", "random", episodes=5))


async def test_an_agent_that_cannot_be_copied_says_what_to_do(runtime):
    lock = threading.Lock()
    with pytest.raises(lanewise.InputError, match='placement="driver"'):
        await runtime.evaluate(envs.Walk, lambda _: lock.locked(), placement="lane")


@needs("torch")
@pytest.mark.parametrize("placement", ["driver", "lane"])
async def test_no_grad_reaches_the_agent(runtime, placement):
    import torch

    with torch.no_grad():
        pending = runtime.evaluate(
            envs.Counted, lambda _: int(torch.is_grad_enabled()), episodes=1, placement=placement
        )
    assert (await pending).episodes[0].steps == 3


@pytest.mark.parametrize("library", ["numpy", pytest.param("torch", marks=needs("torch"))])
def test_threads_across_lanes_do_not_outnumber_the_cores(cli, library):
    (cli.folder / "threads.py").write_text(f"""
import {library}, threadpoolctl, os
def report(observation):
    counts = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
    print("threads", os.getpid(), max(counts + [getattr({library}, "get_num_threads", int)()]))
    return 1
""")
    cli.variables["OMP_NUM_THREADS"] = cli.variables["OPENBLAS_NUM_THREADS"] = "8"
    run = cli("run --env tests.kit.envs:Counted --agent threads.py:report --placement lane")
    lanes = dict(re.findall(r"threads (\d+) (\d+)\n", run.stderr))
    assert set(lanes.values()) == {"1"}
    assert len(lanes) <= os.cpu_count()
