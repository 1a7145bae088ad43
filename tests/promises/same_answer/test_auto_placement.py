"""Where an agent runs when the user does not say."""

import json
import logging
import os
import textwrap

import pytest

from tests.kit import agents, envs
from tests.kit.oracle import answers

STEERS = """
    import os
    import numpy as np

    class Agent:
        def __init__(self, where, megabytes=0):
            self.where, self.weights = where, np.ones(megabytes << 17)

        {kind} act(self, batch):
            os.makedirs(os.path.join(self.where, str(os.getpid())), exist_ok=True)
            return np.where(batch.observations[:, 0] > 0, 0, 2)
"""
SETUP = """
        def setup(self, observation_space, action_space):
            import {package}
"""


@pytest.fixture
def play(runtime, tmp_path, caplog):
    """Returns where the agent was called, what the run said, and its result."""

    async def play(more="", kind="def", megabytes=0, **settings):
        (file := tmp_path / "agent.py").write_text(textwrap.dedent(STEERS.format(kind=kind) + more))
        arguments = {"where": str(where := tmp_path / "calls"), "megabytes": megabytes}
        with caplog.at_level(logging.INFO, "lanewise"):
            result = await runtime.evaluate(
                envs.Walk, f"{file}:Agent", agent_arg=arguments, episodes=8, **settings
            )
        is_here = {int(each.name) == os.getpid() for each in where.iterdir()}
        assert is_here == {result.summary["placement"] == "driver"}
        return result.summary["placement"], caplog.text, result

    return play


@pytest.mark.parametrize("more", ["", SETUP.format(package="numpy")])
async def test_a_small_agent_named_by_text_is_copied_and_gives_the_same_records(
    runtime, play, more
):
    placement, said, result = await play(more, placement="auto")
    assert (placement, said.count("the agent is small, so each lane has a copy")) == ("lane", 1)
    live = await runtime.evaluate(envs.Walk, agents.Steer(), episodes=8)
    assert (live.summary["placement"], answers(live)) == ("driver", answers(result))


@pytest.mark.parametrize(
    ("given", "why"),
    [
        ({"megabytes": 64}, "it takes"),
        ({"kind": "async def"}, "it is async"),
        ({"more": SETUP.format(package="scipy")}, "its setup may yet load a large model"),
    ],
)
async def test_an_agent_that_may_be_costly_to_copy_stays_single(play, monkeypatch, given, why):
    monkeypatch.setattr("lanewise.inference.placement._MOST_BYTES", 32 << 20)
    placement, said, _ = await play(**given)
    assert placement == "driver"
    assert f"one copy of the agent serves all lanes, since {why}" in said


async def test_an_agent_stays_single_while_a_device_is_open(play, monkeypatch):
    monkeypatch.setattr("lanewise.inference.placement._ACCELERATORS", ("/dev/full",))
    with open("/dev/full", "rb"):  # noqa: ASYNC230
        placement, said, _ = await play()
    assert (placement, "it may be using a GPU" in said) == ("driver", True)


@pytest.mark.parametrize(
    "given", [{"placement": "driver"}, {"more": "        placement = 'driver'"}]
)
async def test_the_user_or_the_agent_can_keep_it_single(play, given):
    placement, said, _ = await play(**given)
    assert (placement, said) == ("driver", "")


def test_the_plain_command_says_what_it_chose(cli):
    (cli.folder / "lean.py").write_text("def lean(seen):\n    return int(seen[2] > 0)\n")
    done = cli("run --env CartPole-v1 --agent lean.py:lean --episodes 4 --json")
    assert json.loads(done.stdout)["placement"] == "lane"
    assert "each lane has a copy" in done.stderr
