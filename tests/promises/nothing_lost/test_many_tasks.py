"""What keeps the cost of a task the same, however many others a run has."""

import json
import re
from dataclasses import replace

import pytest

import lanewise
from benchmarks.many_tasks import write_suite
from lanewise.experiment.folder import RunFolder
from lanewise.settings import Settings
from lanewise.store.schema import Entry, RunFile


async def test_a_task_lists_few_files_and_a_change_to_any_is_noticed(runtime, tmp_path):
    suite, out = write_suite(tmp_path / "suite", 40), tmp_path / "run"
    await runtime.evaluate(suite, None, out=out, lanes=1)
    opened = [each["opened"]["env"] for each in json.loads((out / "run.json").read_text())["tasks"]]
    assert all(str(suite.parent / f"scenes/{n}.txt") in own for n, own in enumerate(opened))
    assert max(map(len, opened)) < 20  # though one of the two lanes has read at least that many
    (suite.parent / "scenes/20.txt").write_text("1")
    with pytest.raises(lanewise.InputError, match=r"20\.txt changed"):
        await runtime.evaluate(suite, None, out=out, lanes=1)


async def test_a_long_table_of_tasks_keeps_its_two_ends(runtime, tmp_path, monkeypatch):
    monkeypatch.setattr("lanewise.reports.page.tables.MOST_TASKS", 2)
    vary = {"max_steps": [2, 4, 1, 3]}  # which is each one's reward
    result = await runtime.evaluate("CartPole-v1", "random", episodes=1, vary=vary, out=tmp_path)
    page = lanewise.report(result).path.read_text()
    table = page.partition('data-table="tasks"')[2].partition("</table>")[0]
    assert re.findall(r"max_steps%3D(\d)", table) == ["4", "1"]
    assert "Of 4 tasks, these are the 1 lowest and the 1 highest" in page


async def test_no_record_is_stored_before_the_entry_that_it_needs(runtime, tmp_path, monkeypatch):
    (record,) = (await runtime.evaluate("CartPole-v1", "random", episodes=1)).episodes
    monkeypatch.setattr("lanewise.experiment.folder._SHARE_FOR_WRITING", 1e-9)  # so it is never due
    entries = [Entry(str(number), 1, batch_size=1) for number in range(200)]
    folder = RunFolder(tmp_path)
    list(folder.resume(RunFile(tasks=entries, on_error="record", versions={}), Settings(), {}))

    def stored():
        lines = (tmp_path / "episodes.jsonl").read_text().splitlines()
        repeats = json.loads((tmp_path / "run.json").read_text())["tasks"][1]["repeats"]
        return [json.loads(line)["task"] for line in lines], repeats

    folder.append([replace(record, task="0")])
    entries[1].repeats = "no"
    folder.write_run()
    folder.append([replace(record, task="1"), replace(record, task="2")])
    folder.withdraw("2", {0})
    assert stored() == (["0"], "episode")
    folder.close()
    assert stored() == (["0", "1"], "no")
