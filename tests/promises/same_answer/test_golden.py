"""What version 0.1.0 gave, at commit 5f10e8c. Never regenerate tests/samples/golden-1."""

import dataclasses
import json
import re
import shutil

import numpy as np
import pytest

import lanewise
from tests.kit.needs import ROOT, needs
from tests.kit.oracle import HOW_IT_RAN, answers
from tests.kit.processes import finish

GOLDEN = ROOT / "tests/samples/golden-1"
SIM, NIM, PLAYER = "sims.py:Sim", "sims.py:Nim", "sims.py:Player"
ACTION_SPACES = ["box", "double", "multidiscrete", "multibinary", "text", "tuple", "dict"]
OBSERVATION_SPACES = [*ACTION_SPACES, "discrete", "image", "sequence", "oneof", "graph"]

TASKS = {
    **{f"sees {kind}": (SIM, PLAYER, {"env_arg": {"seen": kind}}) for kind in OBSERVATION_SPACES},
    **{f"acts {kind}": (SIM, PLAYER, {"env_arg": {"acts": kind}}) for kind in ACTION_SPACES},
    "function": (SIM, "sims.py:react", {"max_steps": 5}),
    "random": (SIM, "random", {"env_arg": {"acts": "multidiscrete"}, "seed": 7}),
    "masked": (SIM, "random", {"env_arg": {"masked": True}}),
    "first legal": (SIM, "first-legal", {"env_arg": {"masked": True}}),
    "chunks": (SIM, "sims.py:Planner", {}),
    "part of each chunk": (SIM, "sims.py:Planner", {"execute": 2, "batch_size": 3}),
    "adapter": (SIM, PLAYER, {"adapter": "sims.py:Adapter"}),
    "wrapper": (SIM, PLAYER, {"wrapper": "sims.py:Doubled", "fresh_env": True}),
    "infos": (SIM, PLAYER, {"info": "level", "metrics": "level", "any_row": True}),
    "options": (SIM, PLAYER, {"options": [{"start": 1}, {"start": 2}]}),
    "reset": (SIM, PLAYER, {"reset": "sims.py:start_late"}),
    "success at the end": (SIM, PLAYER, {"success_key": "level", "success_at": "last"}),
    "stop on success": (SIM, PLAYER, {"success_reward": 3, "stop_on_success": True}),
    "error": (SIM, PLAYER, {"env_arg": {"bad": 2}, "seeds": "0-5"}),
    "game": (NIM, "random", {}),
    "three seats": (NIM, "first-legal", {"env_arg": {"seats": 3}, "opponent": "random"}),
    "envpool": ("envpool:Taxi-v3", "random", {"max_steps": 30}),
    "pettingzoo": ("pettingzoo:tictactoe_v3", "random", {}),
    "weiss": ("weiss:", "random", {"opponent": "heuristic"}),
}
POOLS = {
    "pool": (SIM, {"env_arg": {"masked": True, "seen": "dict"}}),
    "pool of games": (NIM, {}),
    "pool with an opponent": (NIM, {"opponent": "random"}),
}
EXTRAS = {"envpool": "envpool", "pettingzoo": "pettingzoo", "weiss": "weiss_sim"}

# Each was run whole, and then lost every second line of its records.
COMMANDS = {
    "weights": f"run --env {SIM} --agent {PLAYER} --agent-arg folder=weights --episodes 6",
    "wrapped": f"run --env {SIM} --agent random --wrapper sims.py:Doubled --seeds 3-8",
    "suite": "run suite.toml",
}
SERVER = f"{PLAYER} --agent-arg folder=weights --bind ipc://agent.sock"
SERVED = f"run --env {SIM} --agent ipc://agent.sock --episodes 6 --out folders/served"
PROGRAM = """
import lanewise, sims
lanewise.run(sims.configured(-1), sims.Player(), agent_id="one", episodes=6, out="folders/objects")
"""


def saved(name):
    def with_newer_fields(each):
        return {"condition": None, "forfeit": None, **each} if "record_id" in each else each

    return json.loads((GOLDEN / f"{name}.json").read_text(), object_hook=with_newer_fields)


async def evaluated(runtime, name, **more):
    env, agent, settings = TASKS[name]
    count = {} if "seeds" in settings else {"episodes": 6}
    return answers(await runtime.evaluate(env, agent, **count, **settings, **more))


async def stepped(runtime, name):
    env, settings = POOLS[name]
    records, rewards = [], np.zeros(4)
    async with runtime.pool(env, size=4, seed=3, **settings) as pool:
        await pool.reset()
        for _ in range(20):
            step = await pool.step(lanewise.Choice.uniform())
            records += map(dataclasses.asdict, step.records)
            rewards += step.rewards
    kept = [{k: v for k, v in each.items() if k not in HOW_IT_RAN} for each in records]
    return [*kept, rewards.tolist()]


def flags_of(cli, command):
    return sorted(set(re.findall(r"(?<![\w-])--[a-z][a-z-]+", cli(f"{command} --help").stdout)))


@pytest.mark.parametrize("placement", ["lane", "driver"])
@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=needs(EXTRAS[name]) if name in EXTRAS else ()) for name in TASKS],
)
async def test_a_task_gives_the_records_that_it_gave(runtime, monkeypatch, name, placement):
    monkeypatch.chdir(GOLDEN)
    assert await evaluated(runtime, name, placement=placement) == saved("records")[name]


@pytest.mark.parametrize("name", POOLS)
async def test_a_pool_gives_the_records_that_it_gave(runtime, monkeypatch, name):
    monkeypatch.chdir(GOLDEN)
    assert await stepped(runtime, name) == saved("records")[name]


@pytest.mark.parametrize("name", [*COMMANDS, "served", "objects"])
def test_a_half_finished_folder_resumes(cli, name):
    shutil.copytree(GOLDEN, cli.folder, dirs_exist_ok=True)
    records = cli.folder / "folders" / name / "episodes.jsonl"
    before = records.read_text()
    if name == "objects":
        finish(cli.python("-c", PROGRAM))
    elif name == "served":
        cli.serve(SERVER)
        assert "add --resume" in cli(SERVED, 2).stderr  # servers now identify agents otherwise
        cli(f"{SERVED} --resume")
    else:
        cli(f"{COMMANDS[name]} --out folders/{name}")
    assert records.read_text().startswith(before)
    assert answers(lanewise.load(records.parent)) == saved("records")[f"folders/{name}"]


@pytest.mark.parametrize("command", saved("flags"))
def test_a_command_keeps_its_flags(cli, command):
    assert set(saved("flags")[command]) <= set(flags_of(cli, command))
