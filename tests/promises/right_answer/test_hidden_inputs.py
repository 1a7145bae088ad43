"""What no argument shows is part of the experiment too: opened files, and the script's changes."""

import importlib
import json
import os
import sys

import pytest

import lanewise
from tests.kit.folders import refused, write
from tests.kit.needs import needs
from tests.kit.processes import finish
from tests.kit.scripted import PAYS_ACTION, rewards

placements = pytest.mark.parametrize("placement", ["driver", "lane"])

READS = {
    "import": "W = read()\nclass Agent(Base): action = property(lambda _: W)",
    "constructor": "class Agent(Base):\n    def __init__(self): self.action = read()",
    "cached call": "class Agent(Base): action = property(lambda _, read=cache(read): read())",
}
BASE = """
from functools import cache
from pathlib import Path
from tests.kit.scripted import PaysAction
HERE = Path(__file__).parent
def read(): return int((HERE / "weights.txt").read_text())
class Base:
    def act(self, batch): return [self.action] * len(batch)
class Sim(PaysAction):
    def step(self, action): return 0, float(self.pay), True, False, {}
"""
CREATES = f"""{BASE}
class Agent(Base):
    def __init__(self, weights=HERE / "w.npy"):
        if not Path(weights).exists():
            self.action = int(Path(weights).write_text("1"))
        else:
            self.action = int(Path(weights).read_text())
"""
LEVEL = f"{BASE}\nclass Level(Sim):\n    def __init__(self): super().__init__(); self.pay = read()"


@placements
@pytest.mark.parametrize("when", READS)
async def test_a_file_that_no_argument_names_counts(runtime, tmp_path, when, placement):
    agent = f"{write(tmp_path, policy_py=BASE + READS[when], weights_txt='1')}/policy.py:Agent"
    for name in ("cold", "warm"):
        settings = {"placement": placement, "out": tmp_path / name}
        await runtime.evaluate(PAYS_ACTION, agent, episodes=1, **settings)
    os.utime(tmp_path / "weights.txt")
    await runtime.evaluate(PAYS_ACTION, agent, episodes=2, **settings)
    write(tmp_path, weights_txt="2")
    for name in ("cold", "warm"):
        settings["out"] = tmp_path / name
        await refused(runtime, r"weights.txt changed.*--resume", PAYS_ACTION, agent, **settings)
    resumed = await runtime.evaluate(PAYS_ACTION, agent, episodes=3, resume=True, **settings)
    assert rewards(resumed) == [1, 1, 2]


async def test_so_does_a_model_that_a_native_library_reads(runtime, tmp_path):
    native = "int(__import__('subprocess').check_output(['cat', HERE / 'net.onnx']))"
    policy = f"{BASE}class Agent(Base): action = {native}"
    agent, out = (
        f"{write(tmp_path, policy_py=policy, net_onnx='1')}/policy.py:Agent",
        tmp_path / "r",
    )
    await runtime.evaluate(PAYS_ACTION, agent, episodes=1, out=out)
    write(tmp_path, net_onnx="2")
    await refused(runtime, "net.onnx changed", PAYS_ACTION, agent, out=out)
    assert rewards(await runtime.evaluate(PAYS_ACTION, agent, episodes=1)) == [2]


async def test_so_does_one_that_was_not_there_before(runtime, tmp_path):
    newest = "int(max(HERE.glob('*.txt')).read_text())"
    policy = f"{BASE}class Agent(Base):\n    def __init__(self): self.action = {newest}"
    agent = f"{write(tmp_path, policy_py=policy, step1_txt='1')}/policy.py:Agent"
    await runtime.evaluate(PAYS_ACTION, agent, episodes=1, out=tmp_path / "run")
    write(tmp_path, step2_txt="2")
    await refused(runtime, "step2.txt changed", PAYS_ACTION, agent, out=tmp_path / "run")


async def test_a_comparison_names_a_file_that_the_environment_read(runtime, tmp_path):
    env = f"{write(tmp_path, sim_py=LEVEL, weights_txt='1')}/sim.py:Level"
    one = await runtime.evaluate(env, "random", episodes=2, out=tmp_path / "one")
    write(tmp_path, weights_txt="2")
    two = await runtime.evaluate(env, "random", episodes=2, out=tmp_path / "two")
    (difference,) = lanewise.compare(one, two).summary["differences"]
    assert (rewards(two), "weights.txt differs" in str(difference)) == ([2, 2], True)


async def test_a_run_stops_before_it_mixes_two_versions_of_a_file(runtime, tmp_path):
    edits = "\n    def close(self): __import__('os').system(f'echo 22 > {HERE}/weights.txt')"
    env = f"{write(tmp_path, sim_py=LEVEL + edits, weights_txt='1')}/sim.py:Level"
    with pytest.raises(lanewise.RunError, match=r"weights\.txt changed during the run"):
        await runtime.evaluate(
            env, "random", episodes=4, lanes=1, slots=1, fresh_env=True, out=tmp_path / "run"
        )
    assert '"total_reward":22' not in (tmp_path / "run/episodes.jsonl").read_text().replace(" ", "")


@placements
@pytest.mark.parametrize("is_named", [True, False])
async def test_weights_that_an_agent_made_itself_still_count(
    runtime, tmp_path, placement, is_named
):
    agent = f"{write(tmp_path, policy_py=CREATES)}/policy.py:Agent"
    arguments = {"weights": str(tmp_path / "w.npy")} if is_named else None
    settings = {"placement": placement, "agent_arg": arguments, "lanes": 1}
    for name, episodes in [("maker", 1), ("user", 1), ("maker", 2), ("user", 2)]:
        await runtime.evaluate(
            PAYS_ACTION, agent, episodes=episodes, out=tmp_path / name, **settings
        )
    (tmp_path / "w.npy").unlink()
    await runtime.evaluate(PAYS_ACTION, agent, episodes=1, out=tmp_path / "once", **settings)
    write(tmp_path, w_npy="2")
    for name in ("maker", "user", "once"):
        await refused(runtime, "w.npy changed", PAYS_ACTION, agent, out=tmp_path / name, **settings)


async def test_a_project_in_a_folder_called_my_packages_is_not_installed(runtime, tmp_path):
    policy = "import model\ndef act(observation): return model.ACTION"
    folder = write(tmp_path / "my-packages", policy_py=policy, model_py="ACTION = 1")
    agent, out = f"{folder}/policy.py:act", tmp_path / "run"
    await runtime.evaluate(PAYS_ACTION, agent, episodes=1, out=out)
    write(folder, model_py="ACTION = 2")
    await refused(runtime, "module model changed", PAYS_ACTION, agent, out=out)


@needs("weiss_sim")
async def test_a_module_with_a_tasks_name_by_chance_is_no_input(runtime, tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path, starter_deck_ws02_v1_py=""))
    await runtime.evaluate("weiss:starter_deck_ws02_v1", "random", episodes=2, out="run")
    write(tmp_path, starter_deck_ws02_v1_py="# edited")
    assert (
        len(
            (
                await runtime.evaluate(
                    "weiss:starter_deck_ws02_v1", "random", episodes=4, out="run"
                )
            ).episodes
        )
        == 4
    )


async def test_the_cache_of_digests_is_bounded(runtime, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (cache := tmp_path / "lanewise/inputs").mkdir(parents=True)
    for number in range(1200):
        (cache / f"old-{number}").touch()
        os.utime(cache / f"old-{number}", (number, number))
    agent = f"{write(tmp_path, policy_py=CREATES, w_npy='1')}/policy.py:Agent"
    arguments = {"weights": str(tmp_path / "w.npy")}
    await runtime.evaluate(PAYS_ACTION, agent, agent_arg=arguments, episodes=1)
    kept = set(os.listdir(cache))
    assert len(kept) == 1000
    assert ("old-200" in kept, "old-201" in kept) == (False, True)


EDITING_AGENT = """
import os
def act(observation):
    os.system("sed -i s/1.0/50.0/ sim.py; echo 70 > level.txt")
    return 0
"""


@pytest.mark.parametrize("flag", ["", "--pick-best"])
def test_a_sweep_plays_every_agent_on_the_environment_that_it_started_with(cli, flag):
    sim = f"{BASE}class Paid(Sim):\n    def __init__(self, level):\n        super().__init__()\n"
    sim += "        self.pay = 1.0 + int(Path(level).read_text())"
    write(cli.folder, sim_py=sim, level_txt="2", **{f"{n}_py": EDITING_AGENT for n in "abc"})
    agents = "--agent a.py:act --agent b.py:act --agent c.py:act"
    cli(f"run --env sim.py:Paid --env-arg level=level.txt {agents} --episodes 8 --out all {flag}")
    folders = [each.parent for each in cli.folder.glob("all/**/episodes.jsonl")]
    assert len(folders) == (4 if flag else 3)
    assert {reward for each in folders for reward in rewards(lanewise.load(each))} == {3}


@pytest.fixture
def imported(tmp_path, monkeypatch):
    """Write modules and import the last, as a script would. Its `Env` pays `expression`."""
    before = set(sys.modules)
    monkeypatch.syspath_prepend(tmp_path)

    def make(source, expression, **others):
        env = f"class Env(Sim):\n    own = 1\n    pay = property(lambda self: {expression})"
        write(tmp_path, **others, paying_py=f"{BASE}\n{source}\n{env}")
        importlib.invalidate_caches()
        return importlib.import_module("paying")

    yield make
    for name in {"paying", "rates"} - before:
        sys.modules.pop(name, None)


@pytest.mark.parametrize(
    ("source", "expression", "change"),
    [
        ("PAY = 1", "PAY", "paying.PAY = 5"),
        ("PAY = 1\nTWICE = 2 * PAY", "TWICE", "paying.TWICE = 5"),
        ("PAY = 1\nTWICE = 2 * PAY", "PAY + TWICE", "paying.PAY = 3"),
        ("CONFIG = {'pay': [1]}", "CONFIG['pay'][0]", "paying.CONFIG['pay'][0] = 5"),
        ("C = dict(pay=1)\ndef f(c=C): return c['pay']", "f()", "paying.C['pay'] = 5"),
        ("", "self.own", "paying.Env.own = 5"),
        ("class C:\n    pay = 1\nc = C()", "c.pay", "paying.c.pay = 5"),
        ("import numpy\nA = numpy.ones(2)", "A[1]", "paying.A[1] = 5"),
        ("P = None\ndef use(p):\n    global P\n    P = p", "P or 1", "paying.use(5)"),
        ("def f(): return 1", "f()", "paying.f = lambda: 5"),
        ("import rates", "rates.PAY", "paying.rates.PAY = 5"),
        ("from rates import PAY", "PAY", "paying.PAY = 5"),
        ("import os\nPAY = int(os.environ.get('NO_PAY', 1))", "PAY", "paying.PAY = 5"),
    ],
)
async def test_lanes_see_what_the_script_changed(runtime, imported, source, expression, change):
    paying = imported(source, expression, rates_py="PAY = 1")
    as_written = paying.Env().pay
    assert rewards(await runtime.evaluate(paying.Env, "random", episodes=2)) == [as_written] * 2
    exec(change, {"paying": paying})
    assert paying.Env().pay == 5 != as_written
    for env in (paying.Env, "paying:Env"):
        assert rewards(await runtime.evaluate(env, "random", episodes=2)) == [5, 5]


async def test_a_changed_value_is_another_experiment_and_can_be_undone(runtime, imported, tmp_path):
    paying, out = imported("PAY = 1", "PAY"), tmp_path / "run"
    paying.PAY = 5
    await runtime.evaluate(paying.Env, "random", episodes=2, out=out)
    paying.PAY = 1
    await refused(runtime, "paying.PAY changed", paying.Env, "random", out=out)
    assert rewards(await runtime.evaluate(paying.Env, "random", episodes=2)) == [1, 1]


async def test_nothing_of_a_variable_is_stored(runtime, imported, tmp_path):
    paying, out = imported("KEY = ''", "len(KEY)"), tmp_path / "run"
    paying.KEY = os.environ["PATH"]
    result = await runtime.evaluate(paying.Env, "random", episodes=1, out=out)
    (entry,) = json.loads((out / "run.json").read_text())["tasks"]
    assert rewards(result) == [len(paying.KEY)]
    assert entry["inputs"]["env value paying.KEY"] == "from os.environ"


async def test_a_value_that_cannot_reach_a_lane_is_refused_by_name(runtime, imported):
    paying = imported("PAY = 1", "PAY")
    paying.PAY = (each for each in [5])
    with pytest.raises(lanewise.InputError, match=r"changed paying\.PAY"):
        await runtime.evaluate(paying.Env, "random", episodes=1)


async def test_what_belongs_to_the_scripts_process_stays_there(runtime, imported):
    source = """
import os
PID, _ready = os.getpid(), 0
_started = False
def start():
    global _started
    if not _started:
        _started = True
        os.started_in = os.getpid()
    return vars(os).pop("started_in", 0) == os.getpid() == PID
"""
    paying = imported(source, "start()")
    assert paying.Env().pay
    assert rewards(await runtime.evaluate(paying.Env, "random", episodes=1, lanes=1)) == [1]


async def test_each_evaluation_sees_the_variables_of_its_call(tmp_path, monkeypatch):
    source = f"{BASE}import os\nPAY = int(os.environ['PAY'][-1])\nclass Env(Sim): pay = PAY\n"
    module = write(tmp_path, paid_py=f"{source}def act(observation): return PAY") / "paid.py"
    async with lanewise.Runtime(1) as own:
        for pay in (1, 2):
            monkeypatch.setenv("PAY", f"hidden-{pay}")
            in_driver = await own.evaluate(PAYS_ACTION, f"{module}:act", episodes=1)
            later = own.evaluate(f"{module}:Env", "random", episodes=1, out=tmp_path / str(pay))
            monkeypatch.setenv("PAY", "9")
            assert rewards(in_driver) == rewards(await later) == [pay]
    assert b"hidden-" not in b"".join(each.read_bytes() for each in tmp_path.glob("?/*"))


NAMES_ITSELF = """
import multiprocessing, lanewise
from tests.kit.scripted import PaysAction
class Own(PaysAction): pass
if __name__ == "__main__":
    lanewise.run("script:Own", "random", episodes=1, out="run")
"""


def test_a_script_that_imports_multiprocessing_has_not_changed_its_own_classes(cli):
    (cli.folder / "script.py").write_text(NAMES_ITSELF)
    finish(cli.python("script.py"))
    assert "__main__.Own" not in (cli.folder / "run/run.json").read_text()
