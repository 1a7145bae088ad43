"""Minari itself reads what `lanewise export` writes."""

import json

import gymnasium
import numpy as np
import pytest

import lanewise
from tests.kit.needs import needs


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
