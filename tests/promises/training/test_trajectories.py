import json

import gymnasium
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


@needs("minari", "h5py")
@pytest.mark.parametrize("name", ["CartPole-v1", "Blackjack-v1", "Pendulum-v1"])
def test_minari_reads_the_export(cli, monkeypatch, name):
    import minari

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(cli.folder / "datasets"))
    cli.variables["MINARI_DATASETS_PATH"] = str(cli.folder / "datasets")
    cli(
        f"run --env {name} --agent random --episodes 5 --max-steps 20 --out r --record-trajectories"
    )
    assert "lanewise/r-v0" in cli("export r").stdout
    dataset, env = minari.load_dataset("lanewise/r-v0"), gymnasium.make(name, max_episode_steps=20)
    assert dataset.recover_environment().spec == env.spec
    assert (dataset.total_episodes, dataset.action_space) == (5, env.action_space)
    for episode, record in zip(dataset, lanewise.load(cli.folder / "r").episodes, strict=True):
        seen = [env.reset(seed=record.seed)[0]]
        steps = [env.step(action) for action in episode.actions]
        observations, rewards, terminated, truncated, _ = zip(*steps, strict=True)
        stored = (
            np.transpose(episode.observations) if name == "Blackjack-v1" else episode.observations
        )
        np.testing.assert_array_equal(stored, [*seen, *observations])
        np.testing.assert_array_equal(episode.rewards, rewards)
        np.testing.assert_array_equal(
            [episode.terminations, episode.truncations], [terminated, truncated]
        )
    assert "another --name" in cli("export r", 2).stderr
    (cli.folder / "r/trajectories/episode-4.msgpack").write_text(json.dumps("torn"))
    assert "damaged" in cli("export r --name other-v0", 2).stderr
    assert not (cli.folder / "datasets/other-v0").exists()


def test_export_needs_trajectories(cli):
    cli("run --env CartPole-v1 --agent random --episodes 2 --out r")
    assert "--record-trajectories" in cli("export r", 2).stderr


@needs("minari", "h5py")
def test_the_recovered_environment_is_the_runs_own_or_there_is_none(cli, monkeypatch):
    import minari

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(cli.folder / "datasets"))
    cli.variables["MINARI_DATASETS_PATH"] = str(cli.folder / "datasets")
    (cli.folder / "own.py").write_text(
        "import gymnasium\n"
        "def make():\n"
        "    env = gymnasium.make('Pendulum-v1')\n"
        "    env.unwrapped.g = 2\n"
        "    return env\n"
    )
    run = "run --agent random --episodes 1 --max-steps 7 --record-trajectories"
    cli(f"{run} --env Pendulum-v1 --env-arg g=2 --wrapper TimeAwareObservation --out plain")
    cli("export plain")
    dataset = minari.load_dataset("lanewise/plain-v0")
    env, episode = dataset.recover_environment(), dataset[0]
    env.reset(seed=lanewise.load(cli.folder / "plain").episodes[0].seed)
    seen, _, _, truncated, _ = zip(*map(env.step, episode.actions), strict=True)
    np.testing.assert_array_equal(seen, episode.observations[1:])
    assert (env.unwrapped.g, truncated) == (2, (False,) * 6 + (True,))

    cli(f"{run} --env own.py:make --out changed")
    assert "recover_environment() will not work" in cli("export changed").stderr
    assert minari.load_dataset("lanewise/changed-v0").spec.env_spec is None
