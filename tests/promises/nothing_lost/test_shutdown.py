import json
import os
import signal
from functools import partial

import psutil
import pytest

import lanewise
from tests.kit import envs
from tests.kit.oracle import answers
from tests.kit.processes import finish, survivors


def hang_at_60(cli, doorbell):
    return (
        "run --env tests.kit.envs:Faulty --env-arg kind=spin --env-arg bad=[60] --env-arg folder=. "
        f"--env-arg doorbell={doorbell.path} --agent tests.kit.agents:Samples --seeds 0-99 "
        "--lanes 1 --slots 1"
    )


def family(process):
    return [child.pid for child in psutil.Process(process.pid).children(recursive=True)]


async def test_a_killed_driver_leaves_no_process_and_its_run_resumes(runtime, cli, doorbell):
    command = hang_at_60(cli, doorbell) + " --out run"
    driver = cli.start(command)
    pids = doorbell.wait() + family(driver)
    driver.kill()
    assert not survivors(pids)
    assert os.listdir(cli.temporary) == []
    before = lanewise.load(cli.folder / "run").episodes
    assert len(before) == 60
    assert "60 of 100 are done" in cli(command).stderr
    resumed = lanewise.load(cli.folder / "run")
    assert resumed.episodes[:60] == before
    clean = await runtime.evaluate(envs.Walk, "tests.kit.agents:Samples", seeds="0-99")
    assert answers(resumed) == answers(clean)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_writes_a_partial_summary_and_says_how_to_resume(cli, doorbell, number):
    listen = partial(signal.signal, signal.SIGHUP, signal.SIG_DFL)  # the tests may be under nohup
    driver = cli.start(hang_at_60(cli, doorbell), preexec_fn=listen)
    pids = doorbell.wait() + family(driver)
    driver.send_signal(number)
    run = finish(driver, 128 + number)
    assert not survivors(pids, seconds=1)
    assert "Traceback" not in run.stderr
    assert "Partial: 60 of 100" in run.stdout
    (folder,) = (cli.folder / "runs").iterdir()
    assert json.loads((folder / "summary.json").read_text())["partial"]
    cli(run.stderr.partition("to resume, run: lanewise ")[2])
    assert len(lanewise.load(folder).episodes) == 100


SLOW_TO_START = "if 'LANEWISE_LANE' in os.environ: hold()"
IN_A_FINALISER = """
from tests.kit.envs import Walk
class Litter:
    def __del__(self):
        hold()
class Sim(Walk):
    def step(self, action):
        Litter()
        return super().step(action)
"""


@pytest.mark.parametrize(
    ("file", "code", "env"),
    [("sitecustomize.py", SLOW_TO_START, "CartPole-v1"), ("sim.py", IN_A_FINALISER, "sim.py:Sim")],
    ids=["starting", "in a finaliser"],
)
def test_ctrl_c_prints_no_traceback_wherever_a_lane_is(cli, doorbell, file, code, env):
    (cli.folder / "code").mkdir()
    (cli.folder / ("code" if env == "CartPole-v1" else "") / file).write_text(f"""
import os, signal
def hold():
    if not os.path.exists("held"):
        os.mkdir("held")
        print(os.getpid(), file=open({doorbell.path!r}, "w"), flush=True)
        signal.pause()
{code}
""")
    cli.variables["PYTHONPATH"] += os.pathsep + str(cli.folder / "code")
    driver = cli.start(f"run --env {env} --agent random --lanes 1 --slots 1")
    pids = doorbell.wait()
    driver.send_signal(signal.SIGINT)
    assert "Traceback" not in finish(driver, 130).stderr
    assert not survivors(pids)


BREAKS_IN = {
    "generated code": "exec('press()')",
    "a finaliser": "type('Litter', (), {'__del__': press})()",
    "a class's making": "type('C', (), {'part': type('Part', (), {'__set_name__': press})()})",
}


@pytest.mark.parametrize(
    ("module", "where"),
    [
        ("click", "generated code"),
        ("lanewise.driver.run", "a finaliser"),
        ("lanewise.lanes.spawning", "a class's making"),
        ("lanewise.calls.sweeps", "a finaliser"),  # once the command is under way
        ("lanewise.calls.sweeps", "a class's making"),
        ("uvloop", "generated code"),  # which the event loop's thread imports as it starts
    ],
)
def test_ctrl_c_ends_the_driver_quietly_wherever_it_is(cli, doorbell, module, where):
    (cli.folder / "script.py").write_text(f"""
import signal, sys, threading
from lanewise.cli.main import main
def press(*_):
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    for _ in range(100): pass
class Finder:
    def find_spec(name, *_):
        if name == {module!r}:
            sys.meta_path.remove(Finder)
            {BREAKS_IN[where]}
sys.meta_path.insert(0, Finder)
sys.exit(main())
""")
    driver = cli.python("-m", "script", *hang_at_60(cli, doorbell).split(), "--agent", "random")
    assert "Traceback" not in finish(driver, 130).stderr


def test_a_second_ctrl_c_ends_at_once(cli, doorbell):
    os.mkfifo(cli.folder / "go")
    (cli.folder / "sim.py").write_text(f"""
from tests.kit.envs import HangsInClose, Held
class Both(Held):
    close = HangsInClose.close
def make():
    return Both([0], ".", {doorbell.path!r})
""")
    driver = cli.start("run --env sim.py:make --agent random --seeds 0 --out run")
    doorbell.wait()
    driver.send_signal(signal.SIGINT)
    pids = doorbell.wait()  # from close()
    driver.send_signal(signal.SIGINT)
    assert finish(driver, 130).stdout == ""
    assert not survivors(pids)


def test_a_hanging_close_does_not_hold_up_the_exit(cli, doorbell):
    run = cli(
        f"run --env tests.kit.envs:HangsInClose --env-arg doorbell={doorbell.path} --agent random "
        "--episodes 1"
    )
    assert "Mean reward" in run.stdout
    assert not survivors(doorbell.wait(), seconds=1)


def test_a_script_that_closes_nothing_exits_quietly(cli):
    script = cli.folder / "script.py"
    script.write_text("""
import asyncio, lanewise, psutil
async def main():
    runtime = await lanewise.Runtime(lanes=1).__aenter__()
    await runtime.evaluate("CartPole-v1", "random", episodes=2)
    print(*[child.pid for child in psutil.Process().children()])
asyncio.run(main())
""")
    run = finish(cli.python(script))
    assert run.stderr == ""
    assert not survivors(map(int, run.stdout.split()))
    assert os.listdir(cli.temporary) == []
