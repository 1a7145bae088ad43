"""One folder never holds two experiments, and each evaluation runs the code that is on disk."""

import json
import logging
import os
import sys
import threading

import anyio
import gymnasium
import pytest

import lanewise
from lanewise.experiment.identity import Difference
from tests.kit import envs
from tests.kit.folders import refused, write
from tests.kit.processes import finish
from tests.kit.scripted import PAYS_ACTION, PaysAction, rewards

placements = pytest.mark.parametrize("placement", ["driver", "lane"])

FROM_FOLDER = """
import pathlib

class Agent:
    def __init__(self, folder, log=None):
        self.action = int(pathlib.Path(folder, "weights.bin").read_text())
        if log:
            pathlib.Path(log).mkdir(exist_ok=True)
            with open(f"{log}/calls.txt", "a") as file:
                file.write("built\\n")

    def act(self, batch):
        return [self.action] * len(batch)
"""
FROM_SIBLING = "import model\n\ndef act(observation):\n    return model.ACTION\n"
FROM_SIBLING_LATE = "def act(observation):\n    from model import ACTION\n    return ACTION\n"
FROM_ANY_MODULE = """
import importlib
name = "mod" + "el"
def act(observation):
    return importlib.import_module(name).ACTION
"""


@pytest.mark.parametrize(
    "change",
    [
        lambda folder: write(folder, weights_bin="2"),
        lambda folder: write(folder / "more", layer_bin=""),
        lambda folder: (folder / "notes.txt").unlink(),
    ],
    ids=["edited", "added", "removed"],
)
async def test_a_folder_that_an_argument_names_is_part_of_the_experiment(runtime, tmp_path, change):
    agent = f"{write(tmp_path, policy_py=FROM_FOLDER)}/policy.py:Agent"
    weights = write(tmp_path / "w", weights_bin="1", notes_txt="")
    settings = {"agent_arg": {"folder": str(weights)}, "out": tmp_path / "run"}
    await runtime.evaluate(PAYS_ACTION, agent, episodes=1, **settings)
    os.utime(weights / "weights.bin")
    await runtime.evaluate(PAYS_ACTION, agent, episodes=2, **settings)
    change(weights)
    await refused(
        runtime, r"/w \(agent_arg folder\) changed.*--resume", PAYS_ACTION, agent, **settings
    )
    await runtime.evaluate(PAYS_ACTION, agent, episodes=3, resume=True, **settings)
    (note,) = json.loads((tmp_path / "run/run.json").read_text())["notes"]
    assert note["changed"] == "agent_arg folder contents"


@placements
async def test_a_folder_that_the_run_logs_into_is_no_input(runtime, tmp_path, placement):
    agent = f"{write(tmp_path, policy_py=FROM_FOLDER)}/policy.py:Agent"
    weights = write(tmp_path / "w", weights_bin="1")
    settings = {"out": tmp_path / "w/run", "placement": placement}
    settings["agent_arg"] = {"folder": str(weights), "log": str(tmp_path / "logs")}
    for episodes in (1, 2, 3):
        result = await runtime.evaluate(PAYS_ACTION, agent, episodes=episodes, **settings)
    assert rewards(result) == [1, 1, 1]
    assert "changed" not in str(result.summary["warnings"])
    assert (tmp_path / "logs/calls.txt").read_text().count("built") >= 3


def test_a_large_folder_is_not_read_again(cli):
    write(cli.folder, policy_py=FROM_FOLDER)
    with (write(cli.folder / "w", weights_bin="1") / "shard.bin").open("wb") as shard:
        shard.truncate(64 << 20)
    write(
        cli.folder,
        script_py=f"""
import sys, lanewise
sys.addaudithook(lambda event, what: event == "open" and "shard" in str(what[0]) and print("read"))
lanewise.run({PAYS_ACTION!r}, "policy.py:Agent", agent_arg={{"folder": "w"}}, episodes=1, lanes=1)
""",
    )
    assert "read" in finish(cli.python("script.py")).stdout
    assert finish(cli.python("script.py")).stdout == ""


@placements
@pytest.mark.parametrize(
    "policy", [FROM_SIBLING, FROM_SIBLING_LATE, FROM_ANY_MODULE], ids=["top", "late", "computed"]
)
async def test_an_imported_module_is_played_as_it_is_now(runtime, tmp_path, policy, placement):
    agent = f"{write(tmp_path, policy_py=policy, model_py='ACTION = 1')}/policy.py:act"
    settings = {"placement": placement, "out": tmp_path / "run"}
    assert rewards(await runtime.evaluate(PAYS_ACTION, agent, episodes=2, **settings)) == [1, 1]
    write(tmp_path, model_py="ACTION = 2")
    await refused(runtime, r"module \S*model\S* changed.*--resume", PAYS_ACTION, agent, **settings)
    anew = await runtime.evaluate(PAYS_ACTION, agent, episodes=2, overwrite=True, **settings)
    assert rewards(anew) == [2, 2]


@pytest.mark.parametrize(
    ("setting", "source"),
    [
        ("env", "def make(): return Scaled(PaysAction(), lambda reward: reward * sizes.SCALE)"),
        ("wrapper", "def make(env): return Scaled(env, lambda reward: reward * sizes.SCALE)"),
        ("adapter", "def make(observation): return sizes.SCALE"),
    ],
)
async def test_so_is_one_that_the_task_imports_by_module_name(
    runtime, tmp_path, monkeypatch, setting, source
):
    package = write(tmp_path / f"own_{setting}", sizes_py="SCALE = 1")
    imports = "from gymnasium.wrappers import TransformReward as Scaled\nfrom . import sizes\n"
    write(package, part_py=f"{imports}from tests.kit.scripted import PaysAction\n{source}")
    monkeypatch.syspath_prepend(tmp_path)
    settings = {"env": PAYS_ACTION, setting: f"own_{setting}.part:make", "episodes": 1}
    settings.update(agent=lambda seen: int(seen) or 1, agent_id="one", out=tmp_path / "run")
    assert rewards(await runtime.evaluate(**settings)) == [1]
    write(package, sizes_py="SCALE = 3")
    await refused(runtime, f"module own_{setting}.sizes changed", **settings)
    assert rewards(await runtime.evaluate(overwrite=True, **settings)) == [3]


@placements
@pytest.mark.parametrize("policy", [FROM_SIBLING, FROM_SIBLING_LATE], ids=["top", "late"])
def test_a_sweep_scores_each_policys_own_sibling(cli, policy, placement):
    for action, name in enumerate("ab", 1):
        write(cli.folder / name, policy_py=policy, model_py=f"ACTION = {action}")
    run = cli(
        f"run --env {PAYS_ACTION} --agent a/policy.py:act --agent b/policy.py:act --episodes 2 "
        f"--placement {placement} --lanes 1 --json"
    )
    means = [
        task["total_reward"]["mean"]
        for summary in json.loads(run.stdout).values()
        for task in summary["tasks"].values()
    ]
    assert means == [2, 1]


async def test_the_programs_own_import_of_a_module_is_left_as_it_was(
    runtime, tmp_path, monkeypatch
):
    monkeypatch.syspath_prepend(write(tmp_path, mine_py="def act(observation): return 1"))
    import mine

    write(tmp_path, mine_py="def act(observation): return 2")
    assert rewards(await runtime.evaluate(PAYS_ACTION, "mine:act", episodes=1)) == [2]
    assert (sys.modules.pop("mine"), mine.act(0)) == (mine, 1)


def closing_over(config):
    return lambda: PaysAction(**config)


@pytest.mark.parametrize(
    ("one", "same", "other"),
    [
        (
            lambda: gymnasium.wrappers.OrderEnforcing(PaysAction()),
            lambda: gymnasium.wrappers.OrderEnforcing(PaysAction()),
            lambda: gymnasium.wrappers.Autoreset(PaysAction()),
        ),
        (closing_over({"steps": 1}), closing_over({"steps": 1}), closing_over({"steps": 2})),
    ],
    ids=["wrapper", "dict"],
)
async def test_lambdas_are_told_apart_by_all_that_they_use(runtime, tmp_path, one, same, other):
    await runtime.evaluate(one, "random", episodes=1, out=tmp_path)
    await runtime.evaluate(same, "random", episodes=2, out=tmp_path)
    await refused(runtime, "env object changed.*--resume", other, "random", out=tmp_path)


async def test_what_cannot_be_identified_is_refused_with_a_way_out(runtime, tmp_path):
    lock = threading.Lock()
    settings = {"env": lambda: lock and PaysAction(), "agent": "random", "out": tmp_path}
    async with lanewise.Runtime(in_process=True) as own:
        await own.evaluate(episodes=1, **settings)
        await refused(own, "holds a lock, which cannot be looked into.*--resume", **settings)
        resumed = await own.evaluate(episodes=2, resume=True, **settings)
    assert "not all of it can be identified" in resumed.summary["warnings"][0]


async def test_a_server_that_comes_back_with_other_weights_is_refused(runtime, cli, doorbell):
    write(cli.folder, policy_py=FROM_FOLDER)
    write(cli.folder / "w", weights_bin="1")
    os.mkfifo(cli.folder / "go")
    command = "policy.py:Agent --agent-arg folder=w --bind "
    server, address = cli.serve(command + "tcp://127.0.0.1:0")

    def restart():
        doorbell.wait()
        server.kill()
        server.wait()
        write(cli.folder / "w", weights_bin="2")
        cli.serve(command + address)
        (cli.folder / "go").write_text("")

    def held():
        return envs.Held([1], folder, bell)

    folder, bell = str(cli.folder), doorbell.path
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(anyio.to_thread.run_sync, restart)
        with pytest.raises(lanewise.RunError, match="serves another agent"):
            await runtime.evaluate(held, address, seeds="0-1", lanes=1, slots=1)


async def test_verdicts_say_what_differs_besides_the_agent(runtime, cli, caplog):
    def play(name, **settings):
        settings = {"success_reward": 1, "episodes": 40, "out": cli.folder / name, **settings}
        return runtime.evaluate(PAYS_ACTION, settings.pop("agent", "random"), **settings)

    a = await play("a")
    assert lanewise.compare(a, await play("same", agent="first-legal")).summary["differences"] == []
    await play("b", wrapper="OrderEnforcing", max_steps=7, success_reward=100)
    run = cli.folder / "b/run.json"
    run.write_text(run.read_text().replace(f'"{gymnasium.__version__}"', '"0.29.1"'))
    cli("report a b")
    with caplog.at_level(logging.WARNING):
        stopped = await play("c", against=cli.folder / "b")
    for text in (
        lanewise.compare(a, cli.folder / "b").sentence,
        cli("compare a b").stdout,
        (cli.folder / "report.html").read_text(),
        caplog.text,
        cli("show c").stdout,
    ):
        text = " ".join(text.split())
        words = ["wrapper differs", "max_steps differs", "success_reward differs", "0.29.1"]
        assert [each for each in words if each not in text] == []
    assert stopped.summary["tasks"]["scripted.py:PaysAction"]["stopped_by"] == "better"


@pytest.mark.parametrize("changed", ["model.py", "w/weights.bin"])
def test_a_remote_lane_with_other_modules_or_weights_is_refused(cli, changed):
    for side in ("driver", "lane"):
        write(cli.folder / side, policy_py=f"import model\n{FROM_FOLDER}", model_py="1")
        write(cli.folder / side / "w", weights_bin="1")
    (cli.folder / "lane" / changed).write_text("2")
    task = f"--env {PAYS_ACTION} --agent policy.py:Agent --agent-arg folder=w"
    address, top = f"ipc://{cli.temporary}/lanes", cli.folder
    cli.folder = top / "driver"
    cli.start(f"run {task} --placement lane --lanes 0 --listen {address}")
    cli.folder = top / "lane"
    said = cli(f"lane {task} --lanes 1 --connect {address}", 2).stderr
    assert ("module model" if changed == "model.py" else "agent_arg folder") in said


def test_long_values_are_shown_where_they_differ():
    names = [f"a_long_metric_{number}" for number in range(10)]
    before, after = Difference("metrics", names[:9], names).values()
    assert before.endswith('_8"]')
    assert after.endswith('_9"]')
