"""Other packages add simulators and checkpoint formats, and a broken one breaks nothing else."""

import json
import os
import shutil
import sys
from importlib import metadata

import pytest

import lanewise
from tests.kit.needs import ROOT, needs, needs_python
from tests.kit.oracle import outcome, plain_loop
from tests.kit.scripted import PAYS_ACTION, rewards

TABLE = ROOT / "examples/plugin/rightwards.qtable"


@pytest.mark.parametrize("placement", ["lane", "driver"])
async def test_the_example_package_adds_a_simulator_and_a_format(runtime, tmp_path, placement):
    corridor = pytest.importorskip("lanewise_corridor", reason="pip install ./examples/plugin")
    settings = {"episodes": 8, "placement": placement, "out": tmp_path / "run"}
    result = await runtime.evaluate("corridor:5", table := shutil.copy(TABLE, tmp_path), **settings)
    for record in result.episodes:
        assert outcome(record) == plain_loop(corridor.Corridor(5), lambda _: 1, record.seed)
    (entry,) = json.loads((tmp_path / "run/run.json").read_text())["tasks"]
    assert entry["packages"]["lanewise-corridor"] == "1.0"
    (tmp_path / TABLE.name).write_text("1 0\n" * 5)
    with pytest.raises(lanewise.InputError, match="another experiment: checkpoint file"):
        await runtime.evaluate("corridor:5", table, **settings)
    with pytest.raises(lanewise.InputError, match="needs a length"):
        await runtime.evaluate("corridor:long", "random")


async def test_a_checkpoint_reaches_a_lane_in_another_python_with_its_plugin(runtime):
    corridor = pytest.importorskip("lanewise_corridor", reason="pip install ./examples/plugin")
    settings = {"episodes": 1, "placement": "lane", "lane_python": sys.executable}
    (record,) = (await runtime.evaluate("corridor:5", TABLE, **settings)).episodes
    assert outcome(record) == plain_loop(corridor.Corridor(5), lambda _: 1, record.seed)


@pytest.fixture
def install(cli):
    """Lay a package out as pip would, where only this test's commands find it."""
    site = cli.folder / "site-packages"
    cli.variables["PYTHONPATH"] += f":{site}"

    def install(name, source, simulators="", agents="", metadata=""):
        (about := site / f"{name}-1.dist-info").mkdir(parents=True)
        (site / f"{name}.py").write_text(source)
        (about / "METADATA").write_text(
            f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n{metadata}"
        )
        groups = f"[lanewise.simulators]\n{simulators}\n[lanewise.agents]\n{agents}"
        (about / "entry_points.txt").write_text(groups)

    return install


def hide_our_plugins(site):
    (about := site / "lanewise-1.dist-info").mkdir(parents=True)
    (about / "METADATA").write_text(metadata.distribution("lanewise").read_text("METADATA"))
    (about / "entry_points.txt").write_text("[lanewise.hooks]\n")


def test_a_plugin_that_fails_or_clashes_is_named_and_breaks_nothing_else(cli, install):
    hide_our_plugins(cli.folder / "site-packages")  # or the doctor would import each of them
    install("raises", "raise RuntimeError('no licence')", "bad = raises:find")
    install("crashes", "import ctypes; ctypes.string_at(0)", "worse = crashes:find")
    install("heavy", "import absent", agents=".big = heavy:Agent", metadata=HEAVY)
    for name in ("first", "second"):
        install(name, "", f"twice = {name}:find")
    (cli.folder / "policy.big").write_text("")
    cli("run --env CartPole-v1 --agent random --episodes 1")
    for task, words in [
        ("--env bad:x --agent random", ["plug-in bad: of raises", "no licence"]),
        ("--env twice:x --agent random", ["packages first and second"]),
        ("--env CartPole-v1 --agent policy.big", ["of heavy", "pip install 'absent-package>=2'"]),
    ]:
        said = cli(f"run {task} --lanes 1", 2).stderr
        assert [each for each in words if each not in said] == []
    found = {each["name"]: each for each in json.loads(cli("doctor --json", 3).stdout)}
    for name, state, words in [
        ("bad:", "broken", "no licence"),
        ("worse:", "broken", "signal 11"),
        ("twice:", "broken", "first claims it too"),
        (".big", "missing", "pip install 'absent-package>=2'"),
        ("cores", "ok", "usable"),
        ("images", "ok", "pillow"),
    ]:
        assert (found[name]["state"], words in str(found[name].values())) == (state, True)


HEAVY = "Provides-Extra: heavy\nRequires-Dist: absent-package>=2; extra == 'heavy'\n"
LOADERS = """
from pathlib import Path

class FromFolder:
    placement = "driver"

    def __init__(self, name):
        self.action = int(Path(name, "action").read_text())

    def act(self, batch):
        return [self.action] * len(batch)

class WithOffset(FromFolder):
    def __init__(self, path, offset):
        self.action = int(Path(path).read_text()) + int(Path(offset).read_text())

    @staticmethod
    def companions(path, arguments):
        return {"offset": path + ".offset"}
"""


@pytest.mark.parametrize(
    ("agent", "changed", "total", "refusal"),
    [
        ("folder://w", "w/action", 3, "agent changed"),
        ("w/policy.sum", "w/policy.sum.offset", 7, "checkpoint offset file was"),
    ],
)
def test_the_files_that_a_loader_reads_are_part_of_the_experiment(
    cli, install, agent, changed, total, refusal
):
    install("loaders", LOADERS, agents="folder = loaders:FromFolder\n.sum = loaders:WithOffset")
    (cli.folder / "w").mkdir()
    for name, text in {"action": "3", "policy.sum": "3", "policy.sum.offset": "4"}.items():
        (cli.folder / "w" / name).write_text(text)
    command = f"run --env {PAYS_ACTION} --agent {agent} --episodes 1 --out run"
    cli(command)
    assert rewards(lanewise.load(cli.folder / "run")) == [total]
    (cli.folder / changed).write_text("1")
    assert refusal in cli(command, 2).stderr


FORMATS = """
from pathlib import Path

class Plain:
    action = 1

    def __init__(self, path):
        pass

    def act(self, batch):
        return [self.action] * len(batch)

class ByContent(Plain):
    action = 2
    claims = staticmethod(lambda path: Path(path).read_text() == "two")

class ByNeighbour(Plain):
    action = 3
    claims = staticmethod(lambda path: Path(path).with_name("three.yaml").exists())
"""


def test_formats_that_share_a_suffix_claim_a_file_by_its_content_or_its_neighbours(cli, install):
    entries = {".w": "Plain", ".w+two": "ByContent", ".w+three": "ByNeighbour"}
    entries[".v+two"] = "ByContent"
    install("formats", FORMATS, agents="\n".join(f"{k} = formats:{v}" for k, v in entries.items()))
    (cli.folder / "beside").mkdir()
    for name in ("one.w", "two.w", "beside/three.w", "beside/three.yaml", "beside/two.w", "one.v"):
        (path := cli.folder / name).write_text(path.stem)
    run = f"run --env {PAYS_ACTION} --episodes 1 --lanes 1"
    cli(f"{run} --agent one.w --agent two.w --agent beside/three.w --out sweep")
    played = [lanewise.load(cli.folder / "sweep" / n) for n in ("one", "two", "beside_three")]
    assert list(map(rewards, played)) == [[1], [2], [3]]
    assert "each claim beside/two.w" in cli(f"{run} --agent beside/two.w", 2).stderr
    assert "none of the formats" in cli(f"{run} --agent one.v", 2).stderr


IN_ANOTHER_PYTHON = """
from lanewise.plugins import Listing, Slice
from tests.kit.old_gym import Discrete

def count(name):
    return int(name)

def list_tasks(request):
    return Listing({"": {"env_arg": {"pay": request.in_lane_python(count, request.name)}}})

def find(name):
    return Pays

class Pays(Slice):
    observation_space = action_space = Discrete(2)

    def __init__(self, slots, pay):
        self.pay = pay

    def reset(self, slot, seed, options):
        return 0, {}

    def step(self, slots, actions):
        return [(0, self.pay, True, False, {})] * len(slots)
"""


@needs_python("LANEWISE_OLD_GYM")
def test_a_python_without_lanewise_has_the_names_that_a_plugin_imports(cli, install):
    install("pays", "", "pays = pays:find\n[lanewise.suites]\npays = pays:list_tasks")
    (cli.folder / "site-packages/pays.py").unlink()
    (cli.folder / "pays.py").write_text(IN_ANOTHER_PYTHON)  # where both Pythons find it
    python = os.environ["LANEWISE_OLD_GYM"]
    cli(f"run --env pays:7 --agent random --episodes 1 --lanes 1 --lane-python {python} --out run")
    assert rewards(lanewise.load(cli.folder / "run")) == [7]


def test_the_core_plays_with_every_integration_deleted(cli):
    site = cli.folder / "site-packages"
    unwanted = shutil.ignore_patterns("integrations")
    for package in ("runtime/lanewise", "lanes/lanewise_lanes"):
        shutil.copytree(ROOT / package, site / os.path.basename(package), ignore=unwanted)
    hide_our_plugins(site)
    cli.variables["PYTHONPATH"] = str(site)
    run = "run --env CartPole-v1 --episodes 2 --lanes 1"
    cli(f"{run} --agent random --wrapper TimeAwareObservation --out run")
    assert lanewise.load(cli.folder / "run").episodes[1].total_reward > 0
    assert "Use one of tcp, ipc." in cli(f"{run} --agent openpi://127.0.0.1:1", 2).stderr


@needs("weiss_sim", "envpool", "pettingzoo", "onnxruntime", "sb3_contrib", "mujoco")
def test_doctor_finds_our_own_plugins_usable(cli):
    lines = [line.split() for line in cli("doctor").stdout.splitlines() if "fix:" not in line]
    usable = {name for state, _, name, *_ in lines if state == "ok"}
    assert {"weiss:", "envpool:", "pettingzoo:", ".zip", ".onnx", "rendering", "mujoco"} <= usable


@needs_python("LANEWISE_METAWORLD")
def test_a_lane_in_another_python_says_what_a_plugin_lacks_there(cli):
    python = cli.variables["LANEWISE_METAWORLD"]
    said = cli(f"run --env envpool:Taxi-v3 --agent random --lane-python {python}", 2).stderr
    assert "needs the module envpool: pip install 'envpool>=" in said


@needs("pettingzoo")
@pytest.mark.parametrize("name", ["mygame", "pettingzoo_mine.py"])
def test_the_users_code_behind_a_scheme_is_found_and_is_part_of_the_experiment(cli, name):
    source = cli.folder / (name if name.endswith(".py") else f"{name}/__init__.py")
    source.parent.mkdir(exist_ok=True)
    source.write_text("from pettingzoo.classic.tictactoe_v3 import env\n")
    (cli.folder / "suite.toml").write_text(f'[[task]]\nenv = "pettingzoo:{name}"')
    cli(command := "run suite.toml --agent random --episodes 2 --out run")
    source.write_text(source.read_text() + "# edited")
    assert "env file changed" in cli(command, 2).stderr


async def test_an_address_without_a_port_is_bad_input(runtime):
    with pytest.raises(lanewise.InputError, match="tcp://HOST:PORT"):
        await runtime.evaluate("CartPole-v1", "tcp://127.0.0.1")
