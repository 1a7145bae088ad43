import json
import re

import gymnasium
import pytest

from tests.kit.needs import ROOT, needs
from tests.kit.oracle import outcome, plain_loop
from tests.kit.processes import finish, read_until

EXAMPLES = ROOT / "examples"


def test_every_example_is_run_here():
    names = {path.name for path in EXAMPLES.glob("*.py")}  # test_plugins.py and CI run the others
    assert names == {
        "adapter.py",
        "array_slice.py",
        "batched_slice.py",
        "dqn.py",
        "embedded.py",
        "log_to_tensorboard.py",
        "log_to_wandb.py",
        "ppo.py",
        "swing_up.py",
        "tiny_server.py",
        "train_seeds.py",  # by the test of the tutorial's paper
    }


def mean_reward(cli, words):
    summary = json.loads(cli(f"run --env Pendulum-v1 --episodes 20 --json {words}").stdout)
    return summary["tasks"]["Pendulum-v1"]["total_reward"]["mean"]


def test_swing_up_swings_up(cli):
    assert mean_reward(cli, f"--agent {EXAMPLES}/swing_up.py:SwingUp") > -250  # random: -1,200


def test_the_adapted_policy_swings_up(cli):
    source = EXAMPLES / "adapter.py"
    assert mean_reward(cli, f"--agent {source}:policy --adapter {source}:ADAPTER") > -250


def test_embedded_tunes_and_streams(cli):
    printed = finish(cli.python(EXAMPLES / "embedded.py")).stdout
    assert (printed.count("damping"), printed.count("is a hard one")) == (3, 1)


def test_the_pilot_docks(cli):
    source = EXAMPLES / "batched_slice.py"
    assert (
        "100 of 100 succeeded" in cli(f"run --env {source}:Docking --agent {source}:pilot").stdout
    )


async def test_the_array_of_cart_poles_plays_gymnasiums_episodes(runtime):
    source = EXAMPLES / "array_slice.py"
    for agent in ("random", f"{source}:Lean"):
        ours = await runtime.evaluate(f"{source}:CartPoles", agent, episodes=8)
        theirs = await runtime.evaluate("CartPole-v1", agent, episodes=8)
        assert list(map(outcome, ours.episodes)) == list(map(outcome, theirs.episodes))


@needs("torch", "stable_baselines3")
@pytest.mark.parametrize(("name", "length"), [("dqn.py", 40), ("ppo.py", 12_000)])
def test_the_training_examples_learn(cli, name, length):
    printed = finish(cli.python(EXAMPLES / name, length)).stdout
    before, *after = map(float, re.findall(r": (\S+)", printed))
    assert max(after) > 100 > 2 * before


@needs("tensorboardX")
def test_tensorboard_gets_every_episode(cli):
    finish(cli.python(EXAMPLES / "log_to_tensorboard.py"))
    (events,) = (cli.folder / "runs/tensorboard").iterdir()
    assert events.read_bytes().count(b"Pendulum-v1/total_reward") == 100


@needs("wandb")
def test_wandb_gets_every_episode_offline(cli):
    cli.variables.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")
    finish(cli.python(EXAMPLES / "log_to_wandb.py"))
    (log,) = cli.folder.glob("wandb/offline-run-*/*.wandb")
    assert log.read_bytes().count(b"total_reward") >= 100


async def test_the_tiny_server_gives_a_plain_loops_outcomes(runtime, cli):
    server = cli.python(EXAMPLES / "tiny_server.py", "tcp://127.0.0.1:*")
    address = read_until(server.stderr, r"at (\S+)")[1]
    result = await runtime.evaluate("CartPole-v1", address, episodes=4, max_steps=100)
    env = gymnasium.make("CartPole-v1", max_episode_steps=100)
    for record in result.episodes:
        expected = plain_loop(env, lambda seen: int(seen @ [0.1, 0.5, 10, 2] > 0), record.seed)
        assert outcome(record) == expected == (100, 100, False, True)
    (failed,) = (await runtime.evaluate("Pendulum-v1", address, episodes=1)).episodes
    assert "in act" in failed.fault.detail
