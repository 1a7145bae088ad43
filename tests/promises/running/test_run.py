import json
import logging
import os
import pty
import re
import signal
import sys
from contextlib import suppress

import pytest
from threadpoolctl import threadpool_info

from lanewise.cli.main import main

KIT = "tests.kit.envs"


def test_json_is_all_of_stdout_and_equals_the_stored_summary(cli):
    (cli.folder / "policy.py").write_text("""
import os
print("loading")
def act(observation, push=0):
    os.write(1, b"native noise")
    return push
""")
    run = cli.in_own_process(
        "run --env FrozenLake-v1 --env-arg is_slippery=false --env-arg map_name=8x8 --json "
        "--agent policy.py:act --agent-arg push=1 --wrapper FlattenObservation --max-steps 20"
    )
    (folder,) = (cli.folder / "runs").iterdir()
    assert re.fullmatch(r"\d{8}-\d{6}-FrozenLake-v1", folder.name)
    summary = json.loads(run.stdout)
    assert summary == json.loads((folder / "summary.json").read_text())
    assert summary == json.loads(cli(f"show {folder} --json").stdout)
    assert (summary["steps"], summary["partial"]) == (2000, False)
    assert "loading" in run.stderr
    assert "native noise" in run.stderr
    assert not re.search("succe|0.0%", cli(f"show {folder}").stdout.lower())
    assert os.listdir(cli.temporary) == []


def test_errors_are_counted_beside_the_score(cli):
    run = cli(
        f"run --env {KIT}:Succeeds --env-arg kind=exception --env-arg bad=[2,5] --agent random "
        "--seeds 100-107,2,5",
        status=1,
    )
    assert "8 of 8 succeeded, 2 errors" in run.stdout
    assert "Success rate 100.0%" in run.stdout
    assert re.search(r"(?s)\(seed [25]\) failed at step 2.*mischief\.py.*blew up", run.stderr)


def test_nine_of_ten_has_its_wilson_interval(cli):
    run = cli(
        f"run --env {KIT}:Counted --env-arg lengths=2,2,2,2,2,2,2,2,2,3 --env-arg success_at=2 "
        "--agent first-legal --seeds 0-9 --in-process"
    )
    assert "Success rate 90.0%, 95% interval 59.6% to 98.2%." in run.stdout


def test_a_run_with_no_record_has_no_score(cli):
    run = cli(
        f"run --env {KIT}:Faulty --env-arg kind=reset --agent random --seeds 3 --on-error stop "
        "--out run --in-process",
        status=4,
    )
    assert "(seed 3)" in run.stderr
    (cli.folder / "run/episodes.jsonl").write_text("")
    shown = cli("show run").stdout
    assert "No episodes" in shown
    assert "0.00" not in shown


def test_a_terminal_gets_a_progress_bar(cli, doorbell):
    os.mkfifo(cli.folder / "go")
    ours, theirs = pty.openpty()
    cli.variables.update(TERM="xterm", COLUMNS="120")
    process = cli.start(
        f"run --env {KIT}:Held --env-arg at=[5] --env-arg folder=. --agent random --seeds 0-9 "
        f"--env-arg doorbell={doorbell.path} --lanes 1 --slots 1",
        stderr=theirs,
    )
    os.close(theirs)
    with open(ours, "rb", buffering=0) as terminal:
        shown = ""
        while not re.search(r"━.* 5/10, [\d.]+(/s| s each), 0:00:\d\d left, reward -?\d", shown):
            shown += terminal.read(4096).decode(errors="ignore")
        (cli.folder / "go").write_text("")
        with suppress(OSError):
            terminal.read()
    assert "Mean reward" in process.communicate()[0]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("run --env CartPol-v1 --agent random", "Did you mean CartPole-v1"),
        ("run --env CartPole-v1 --agent rnadom", "Did you mean random"),
        ("run --env CartPole-v1 --agent model.zip", "there is no file model.zip"),
        ("run --env CartPole-v1 --agent tests.kit.agents:Ster", "Did you mean Steer"),
        ("run --env Pendulum-v1 --agent tests.kit.agents:stay", "takes shape (1,)"),
        ("run --env CartPole-v1 --agent random --episodes 0", "--episodes is 0"),
        ("run --env CartPole-v1 --agent random --seeds -1", "-1 is negative"),
        ("run --env CartPole-v1 --agent random --env-arg g", "not KEY=VALUE"),
        ("show nowhere", "nowhere is not a folder"),
    ],
)
def test_bad_input_gets_one_message_and_status_2(cli, words, message):
    # In a process of its own, a lane has been started by the time that the fault is found.
    run = (cli.in_own_process if "CartPol-" in words or "--env-arg" in words else cli)(words, 2)
    assert run.stderr.count(message) == 1
    assert "Traceback" not in run.stderr
    assert (run.stdout, os.listdir(cli.temporary)) == ("", [])


def test_main_leaves_its_callers_process_as_it_found_it(tmp_path, capsys):
    def state():
        handlers = signal.getsignal(signal.SIGINT), logging.getLogger("lanewise").handlers[:]
        return os.getcwd(), dict(os.environ), sys.stdout, sys.argv[:], handlers, threadpool_info()

    run = ["run", "--env", "CartPole-v1", "--agent", "random", "--episodes", "2", "--threads", "2"]
    before = state()
    assert main([*run, "--json", "--out", str(tmp_path)]) == 0
    assert json.loads(capsys.readouterr().out)["tasks"]["CartPole-v1"]["done"] == 2
    assert [main(["verify", str(tmp_path)]), main(["--help"]), main(["run", "--what"])] == [0, 0, 2]
    assert state() == before


def test_the_lane_that_starts_during_the_imports_is_the_one_that_plays(cli):
    (cli.folder / "code").mkdir()
    (cli.folder / "code/sitecustomize.py").write_text(
        "import sys\nif 'process.main' in sys.orig_argv[-1]: print(file=open('lanes', 'a'))"
    )
    cli.variables = {name: cli.variables[name] for name in ("PATH", "PYTHONPATH", "TMPDIR")}
    cli.variables["PYTHONPATH"] += os.pathsep + str(cli.folder / "code")
    cli("run --env CartPole-v1 --agent random --episodes 2 --lanes 1")
    assert (cli.folder / "lanes").read_text() == "\n"
