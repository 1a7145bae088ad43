import numpy as np
import pytest

import lanewise
from lanewise import TrajectoryBatch
from tests.kit import agents, envs
from tests.kit.needs import needs


def batch_of(states):
    return TrajectoryBatch(states, states, [0, 1], [0.5, 1.5], np.ones(2, bool), np.zeros(2, bool))


def test_numpy_shares_what_fits_and_copies_the_rest():
    states = {"x": np.ones((2, 3), np.float32), "word": ["a", "b"]}
    batch = batch_of(states)
    same, wider = batch.to_numpy(np.float32), batch.to_numpy(np.float64)
    assert (same.states["x"] is states["x"], same.states["word"]) == (True, ["a", "b"])
    assert not np.shares_memory(wider.states["x"], states["x"])
    assert (same.rewards.dtype, same.actions.dtype, len(same)) == (np.float32, np.int64, 2)
    with pytest.raises(lanewise.InputError, match=r"states \[3\]"):
        batch_of(np.ones(3))


@needs("torch")
def test_torch_shares_what_fits_both_ways():
    import torch

    states = np.ones((2, 3), np.float32)
    tensors = batch_of(states).to_torch(torch.float32)
    assert np.shares_memory(tensors.to_numpy().states, states)
    assert (tensors.rewards.dtype, tensors.terminated.dtype) == (torch.float32, torch.bool)
    assert not np.shares_memory(batch_of(states).to_torch(torch.float64).states.numpy(), states)
    assert batch_of(states[::-1]).to_torch().states.shape == (2, 3)


@pytest.mark.parametrize("auto_reset", [True, False])
@pytest.mark.parametrize("agent", [agents.steer, agents.Recalls(), "random"])
async def test_collected_episodes_are_an_evaluations_with_true_final_states(
    runtime, agent, auto_reset
):
    async with runtime.pool(envs.Walk, size=3, auto_reset=auto_reset) as pool:
        transitions = [t for _ in range(10) for t in await pool.collect(agent, 4)]
    assert len(transitions) == 120
    for record in (await runtime.evaluate(envs.Walk, agent, episodes=9)).episodes:
        own = [each for each in transitions if each.state[2] == record.seed]
        assert sum(each.reward for each in own) == pytest.approx(record.total_reward)
        assert [each.done for each in own] == [False] * (record.steps - 1) + [True]
        assert all(
            each.next_state.tolist() == [each.reward, each.state[1] + 1, record.seed]
            for each in own
        )


async def test_collect_leaves_faults_out_and_shows_the_documented_batch(runtime):
    async with runtime.pool(
        envs.Faulty, size=2, preset="train", env_arg={"kind": "nan", "bad": "all"}
    ) as pool:
        assert len(await pool.collect("random", 6)) == 8
    async with runtime.pool(envs.Walk, size=5) as pool:
        assert len(await pool.collect(agents.Inspects, 30)) == 150
        with pytest.raises(lanewise.RunError, match="ZeroDivisionError"):
            await pool.collect(lambda _: 1 / 0, 1)


async def test_each_finished_attempt_is_saved_once(runtime, tmp_path):
    arguments = {"kind": "SIGKILL", "folder": tmp_path}
    settings = {"record_trajectories": True, "out": tmp_path / "run", "env_arg": arguments}
    await runtime.evaluate(envs.Faulty, "random", seeds="0-9", **settings)
    saved = sorted(path.name for path in (tmp_path / "run/trajectories").iterdir())
    assert saved == [f"episode-{episode}.msgpack" for episode in range(10)]
    await runtime.evaluate(envs.Walk, "random", episodes=1, out=tmp_path / "run", overwrite=True)
    assert not list((tmp_path / "run/trajectories").iterdir())
    with pytest.raises(lanewise.InputError, match="needs out"):
        await runtime.evaluate(envs.Walk, "random", record_trajectories=True)


async def test_a_trajectory_that_cannot_be_written_stops_the_run_and_blames_nobody(
    runtime, tmp_path
):
    def make():
        (tmp_path / "trajectories").touch()
        return envs.Walk()

    with pytest.raises(lanewise.RunError, match="cannot save trajectories"):
        await runtime.evaluate(make, "random", episodes=1, record_trajectories=True, out=tmp_path)
    assert lanewise.load(tmp_path).episodes == []
