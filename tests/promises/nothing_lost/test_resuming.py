import asyncio
import json
import os
import shutil

import pytest

import lanewise
from tests.kit import agents, envs
from tests.kit.oracle import answers

ENV, AGENT = "tests.kit.envs:Walk", "tests.kit.agents:Samples"


@pytest.fixture
async def folder(runtime, tmp_path):
    await runtime.evaluate(ENV, AGENT, episodes=10, out=tmp_path / "run")
    return tmp_path / "run"


@pytest.fixture(scope="module")
async def whole(runtime):
    return answers(await runtime.evaluate(ENV, AGENT, episodes=20))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


async def test_more_episodes_extend_a_run_on_any_lanes(runtime, folder, whole):
    before = (folder / "episodes.jsonl").read_text()
    result = await runtime.evaluate(
        ENV, AGENT, episodes=20, out=folder, lanes=1, slots=3, placement="lane"
    )
    assert (folder / "episodes.jsonl").read_text().startswith(before)
    assert answers(result) == answers(lanewise.load(folder)) == whole


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text[:-25],
        lambda text: text[:-1],
        lambda text: text + b"\0" * 40,
        lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n") + b"\r\n",
        lambda text: b"".join(text.splitlines(keepends=True)[::2]),
        lambda text: text.replace(b'{"task"', b'{"new_field": 1, "task"'),
    ],
    ids=["torn", "no last newline", "zeros", "windows", "lines deleted", "later release"],
)
async def test_a_torn_or_resaved_file_resumes_to_the_same_records(runtime, folder, whole, edit):
    path = folder / "episodes.jsonl"
    path.write_bytes(edit(path.read_bytes()))
    await runtime.evaluate(ENV, AGENT, episodes=20, out=folder)
    assert answers(lanewise.load(folder)) == whole


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda lines: lines[3][:40] + "\n", "line 4, is damaged"),
        (lambda lines: lines[0], "line 4, is damaged: it repeats episode"),
        (lambda lines: lines[3].replace('"steps"', '"stops"'), "line 4.* no field 'steps'"),
        (lambda lines: "[" * 100_000 + "\n", "line 4, is damaged"),
    ],
)
async def test_damage_is_reported_by_line_and_never_overwritten(runtime, folder, damage, message):
    lines = (folder / "episodes.jsonl").read_text().splitlines(keepends=True)
    (folder / "episodes.jsonl").write_text("".join([*lines[:3], damage(lines), *lines[4:]]))
    before = contents(folder)
    with pytest.raises(lanewise.InputError, match=message):
        await runtime.evaluate(ENV, AGENT, episodes=20, out=folder)
    with pytest.raises(lanewise.InputError, match=message):
        lanewise.load(folder)
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"batch_size": 4}, "batch_size was 16 and is now 4"),
        ({"max_steps": 5}, "max_steps was not set and is now 5"),
        ({"env_arg": {"longest": 5}}, "env_arg was not set"),
        ({"agent": "random"}, "agent was .*Samples"),
        ({"agent": agents.Samples()}, "agent_id="),
        ({"episodes": 5}, "ask for as many as before"),
    ],
)
async def test_another_experiment_is_refused_by_field(runtime, folder, change, message):
    before, settings = contents(folder), {"agent": AGENT, "episodes": 10, **change}
    with pytest.raises(lanewise.InputError, match=message):
        await runtime.evaluate(ENV, out=folder, **settings)
    assert contents(folder) == before
    anew = await runtime.evaluate(ENV, out=folder, overwrite=True, **settings)
    assert (
        answers(lanewise.load(folder))
        == answers(anew)
        == answers(await runtime.evaluate(ENV, **settings))
    )


async def test_a_changed_source_file_needs_resume_and_is_noted(runtime, tmp_path):
    source, out = tmp_path / "policy.py", tmp_path / "run"
    source.write_text("def act(observation): return 1\n")
    await runtime.evaluate(ENV, f"{source}:act", episodes=2, out=out)
    source.write_text("def act(observation): return 1  # straight on\n")
    with pytest.raises(lanewise.InputError, match=r"agent file changed.*--resume"):
        await runtime.evaluate(ENV, f"{source}:act", episodes=4, out=out)
    await runtime.evaluate(ENV, f"{source}:act", episodes=4, out=out, resume=True)
    (note,) = json.loads((out / "run.json").read_text())["notes"]
    assert note["changed"] == "agent file"


async def test_errors_are_tried_again_and_leave_no_second_line(runtime, tmp_path):
    settings = {"seeds": "0-7", "retries": 0, "out": tmp_path / "run", "agent_id": "steer"}
    settings["env_arg"] = {"kind": "exception", "folder": tmp_path}
    first = await runtime.evaluate(envs.Faulty, agents.Steer(), **settings)
    second = await runtime.evaluate(envs.Faulty, agents.Steer(), **settings)
    assert [first.episodes[3].status, second.episodes[3].status] == ["error", "done"]
    assert first.episodes[:3] == second.episodes[:3]
    assert len((tmp_path / "run/episodes.jsonl").read_text().splitlines()) == 8


async def test_a_second_writer_is_kept_out(runtime, tmp_path, doorbell):
    os.mkfifo(tmp_path / "go")
    settings = {"seeds": [0], "out": tmp_path / "run"}
    settings["env_arg"] = {"at": [0], "folder": tmp_path, "doorbell": doorbell.path}
    first = asyncio.create_task(runtime.evaluate(envs.Held, "random", **settings))
    await asyncio.to_thread(doorbell.wait)
    (trace := tmp_path / "trace.json").write_text("[]\n")
    with pytest.raises(lanewise.InputError, match="another run is writing"):
        await runtime.evaluate(envs.Held, "random", overwrite=True, trace=trace, **settings)
    assert trace.read_text() == "[]\n"
    (tmp_path / "go").write_text("")
    assert len((await first).episodes) == 1


@pytest.mark.skipif(not shutil.which("prlimit"), reason="needs util-linux's prlimit")
async def test_a_full_disk_stops_the_run_resumably(runtime, cli):
    command = f"run --env {ENV} --agent {AGENT} --episodes 100 --out run"
    # Python would leave its bytecode files cut off at the limit, and later imports would fail.
    limited = ["env", "PYTHONDONTWRITEBYTECODE=1", "prlimit", "--fsize=24000"]
    stopped = cli(command, status=4, before=limited)
    assert "cannot write to run" in stopped.stderr
    assert (cli.folder / "run/episodes.jsonl").read_text().endswith("}\n")
    assert 0 < len(lanewise.load(cli.folder / "run").episodes) < 100
    resumed = await runtime.evaluate(ENV, AGENT, out=cli.folder / "run")
    assert answers(resumed) == answers(await runtime.evaluate(ENV, AGENT))


async def test_records_are_synced_while_the_run_goes_on(runtime, tmp_path, doorbell, monkeypatch):
    synced, loop, fsync = asyncio.Event(), asyncio.get_running_loop(), os.fsync

    def watch(descriptor):
        fsync(descriptor)
        path = tmp_path / "run/episodes.jsonl"
        if path.exists() and os.path.samestat(os.fstat(descriptor), path.stat()):
            loop.call_soon_threadsafe(synced.set)

    monkeypatch.setattr(os, "fsync", watch)
    os.mkfifo(tmp_path / "go")
    arguments = {"at": [1], "folder": tmp_path, "doorbell": doorbell.path}
    run = asyncio.create_task(
        runtime.evaluate(envs.Held, "random", env_arg=arguments, seeds="0-1", out=tmp_path / "run")
    )
    await synced.wait()
    assert lanewise.load(tmp_path / "run").summary["partial"]
    (tmp_path / "go").write_text("")
    assert not (await run).summary["partial"]


async def test_the_folder_is_synced_after_each_rename(runtime, tmp_path, monkeypatch):
    seen_at_sync, fsync = [], os.fsync

    def watch(descriptor):
        fsync(descriptor)
        if os.path.samestat(os.fstat(descriptor), tmp_path.stat()):
            seen_at_sync.append({path.name for path in tmp_path.glob("*.json")})

    monkeypatch.setattr(os, "fsync", watch)
    await runtime.evaluate(ENV, AGENT, episodes=1, out=tmp_path)
    assert (seen_at_sync[0], seen_at_sync[-1]) == ({"run.json"}, {"run.json", "summary.json"})


async def test_overwrite_leaves_no_report_of_the_old_run(runtime, folder, cli):
    cli("report run")
    await runtime.evaluate(ENV, "random", episodes=1, out=folder, overwrite=True)
    assert not (folder / "report.html").exists()


@pytest.mark.parametrize(
    "command",
    [
        "report run --out run/episodes.jsonl",
        "report run --out link",
        "compare run run --junit run/run.json",
        f"run --env {ENV} --agent {AGENT} --out run --trace run/episodes.jsonl",
        f"run --env {ENV} --agent {AGENT} --out other --junit run/summary.json",
    ],
)
def test_no_output_may_overwrite_a_file_of_a_run(cli, folder, command):
    (cli.folder / "link").symlink_to(folder / "episodes.jsonl")
    before = contents(folder)
    assert "would overwrite a file of the run" in cli(command, 2).stderr
    assert contents(folder) == before


async def test_fields_that_we_do_not_know_are_ignored_and_outlast_a_resume(runtime, tmp_path):
    await runtime.evaluate("CartPole-v1", "random", episodes=1, out=tmp_path)
    run = json.loads((path := tmp_path / "run.json").read_text())
    run["notes"] = [note := {"time": "", "changed": "x", "from": 1, "to": 2, "by": "me"}]
    run["lab"], run["tasks"][0]["unknown"] = {"room": [7]}, "kept"
    path.write_text(json.dumps(run))
    assert len(lanewise.load(tmp_path).episodes) == 1
    await runtime.evaluate("CartPole-v1", "random", episodes=2, out=tmp_path)
    run = json.loads(path.read_text())
    assert (run["lab"], run["tasks"][0]["unknown"], run["notes"]) == ({"room": [7]}, "kept", [note])


@pytest.mark.parametrize(
    ("of_the_run", "of_its_task", "words"),
    [
        ({"format": 3}, {}, "has format 3.*upgrade Lanewise"),
        ({"format": "2"}, {}, r"\$\.format"),
        ({"notes": [1]}, {}, r"\$\.notes\[0\]"),
        ({}, {"episodes": "many"}, r"\$\.tasks\[0\]\.episodes.*restore it"),
        ({}, {"stop": {"at": 0}}, r"stop\.at"),
        ({}, {"batch_size": 0}, "batch.size"),
        ({}, {"require": ["nonsense"]}, "nonsense"),
        ({}, {"sha256": None}, "sha256"),
    ],
)
async def test_a_damaged_or_later_run_file_is_refused_by_field_and_left_alone(
    runtime, tmp_path, of_the_run, of_its_task, words
):
    await runtime.evaluate("CartPole-v1", "random", episodes=1, out=tmp_path)
    run = json.loads((path := tmp_path / "run.json").read_text())
    run["tasks"][0].update(of_its_task)
    path.write_text(json.dumps({**run, **of_the_run}))
    before = contents(tmp_path)
    with pytest.raises(lanewise.InputError, match=words):
        lanewise.load(tmp_path)
    with pytest.raises(lanewise.InputError, match=words):
        await runtime.evaluate("CartPole-v1", "random", episodes=2, out=tmp_path)
    assert contents(tmp_path) == before
