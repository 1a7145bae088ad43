"""Folders that each release really wrote. Never regenerate tests/samples/release-*.

Before they were saved, the directory that they ran in was replaced by `.`, and nothing else.
"""

import dataclasses
import json
import shutil
import sys
from pathlib import Path

import pytest

import lanewise
from tests.kit.needs import ROOT
from tests.kit.oracle import answers
from tests.kit.processes import finish

SAMPLES = ROOT / "tests/samples"
RELEASES = sorted(path.name.removeprefix("release-") for path in SAMPLES.glob("release-*"))
AFTER_THE_FIRST = [each for each in RELEASES if each != "5f10e8c"]
BEFORE_LIMITS_WERE_LIFTED = ["5f10e8c", "3f30a41"]
SECRET = {"env_var": {"SIM_TOKEN": "open-sesame"}}
WALK, AGENTS = "sims.py:Walk", ["sims.py:left", "sims.py:stay", "sims.py:right"]
PLAIN = {"env": WALK, "agent": "random", "env_arg": {"bad": 2}, "metrics": "place", **SECRET}


@pytest.fixture(params=RELEASES)
def release(request, tmp_path, monkeypatch):
    shutil.copytree(SAMPLES / f"release-{request.param}", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return request.param


def files():
    return {path: path.read_bytes() for path in Path("runs").rglob("*") if path.is_file()}


def lines_of(folder):
    return Path(folder, "episodes.jsonl").read_text().splitlines()


def stored(folder, name="run.json"):
    return json.loads(Path(folder, name).read_text())


def test_every_folder_opens_whole_and_reading_changes_none(release):
    before = files()
    for folder in (path.parent for path in before if path.name == "run.json"):
        result = lanewise.load(folder)
        lines = map(json.loads, lines_of(folder))
        assert [dataclasses.asdict(record) for record in result.episodes] == [
            {**line, "game": None, "condition": None, "forfeit": None}
            for line in sorted(lines, key=lambda line: line["record_id"])
        ]
        summary = stored(folder, "summary.json")
        assert set(summary["warnings"]) <= set(result.summary["warnings"])
        for name, task in summary["tasks"].items():
            now = result.summary["tasks"][name]
            for field in ("planned", "done", "errors", "faults"):
                assert now[field] == task[field]
            assert now["total_reward"]["mean"] == pytest.approx(task["total_reward"]["mean"])
    for name in ("plain", "suite", "sweep"):
        lanewise.report(f"runs/{name}", out=f"{name}.html")
        assert "open-sesame" not in Path(f"{name}.html").read_text()
    assert [row.episodes for row in lanewise.table("runs/sweep").rows] == [4, 4, 4]
    assert files() == before


async def test_a_folder_is_the_same_experiment_as_todays_and_resumes_as_it(runtime, release):
    for name, old, longer in [
        ("plain", {**PLAIN, "seeds": "0-3"}, {"seeds": "0-5"}),
        ("suite", {"env": "suite.toml"}, {"episodes": 5}),
    ]:
        folder = f"runs/{name}"
        records = lines_of(folder)
        today = await runtime.evaluate(**{**old, **longer})
        differences = lanewise.compare(folder, today).summary["differences"]
        assert [each for each in differences if " version differs" not in each] == []
        # The sample's libraries grow old, which is all that may be noted.
        resumed = await runtime.evaluate(**{**old, **longer}, out=folder, resume=True)
        assert answers(resumed) == answers(today)
        run = stored(folder)
        assert [n["changed"] for n in run["notes"] if not n["changed"].endswith(" version")] == []
        assert (run["format"], "open-sesame" in json.dumps(run)) == (2, False)
        assert all("inputs" in task and "lacks" not in task for task in run["tasks"])
        done = [line for line in records if '"done"' in line]
        assert lines_of(folder)[: len(done)] == done


async def test_its_episodes_play_again(runtime, release):
    before = files()
    for name, secrets in [("plain", SECRET), ("limited", {})]:
        verified = await runtime.verify(f"runs/{name}", sample=2, **secrets)
        assert [(own.played, own.mismatched) for own in verified.tasks.values()] == [(2, [])]
    assert files() == before


@pytest.mark.parametrize("release", BEFORE_LIMITS_WERE_LIFTED, indirect=True)
async def test_episodes_that_a_factorys_limit_cut_short_are_not_continued(runtime, release):
    before = files()
    with pytest.raises(lanewise.InputError, match=r"ended at 100 steps.*--resume"):
        await runtime.evaluate(
            "sims.py:limited", "sims.py:left", episodes=3, max_steps=150, out="runs/limited"
        )
    assert {k: v for k, v in files().items() if k.name != ".lock"} == before


def test_a_pools_replay_plays(release, cli):
    assert "digest matches" in cli("replay replays --episode 0").stdout


@pytest.mark.parametrize("release", AFTER_THE_FIRST, indirect=True)
def test_objects_that_use_our_classes_are_unchanged_by_where_those_now_lie(release, cli):
    if sys.version_info[:2] != (3, 11):
        pytest.skip("the digest of an object covers its bytecode, which is another Python's")
    before = stored("runs/objects")["tasks"][0]["inputs"]
    program = Path("objects.py").read_text().replace("in_process=", "resume=True, in_process=")
    Path("objects.py").write_text(program)
    finish(cli.python("objects.py", "3"))
    assert stored("runs/objects")["tasks"][0]["inputs"] == before
    assert len(lanewise.load("runs/objects").episodes) == 3


@pytest.mark.parametrize("release", AFTER_THE_FIRST, indirect=True)
async def test_a_pick_still_counts_and_its_sweep_resumes(runtime, release):
    best = stored("runs/sweep", "best.json")
    assert "on fresh seeds" in " ".join(lanewise.table("runs/sweep").notes)
    await runtime.sweep(WALK, AGENTS, episodes=4, pick_best=True, out="runs/sweep", resume=True)
    now = stored("runs/sweep", "best.json")
    assert [now[name] for name in ("best", "ranking")] == [best["best"], best["ranking"]]
