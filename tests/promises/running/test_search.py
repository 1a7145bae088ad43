import json
import shlex
import shutil

import pytest

import lanewise
from benchmarks import sampling as simulated
from tests.kit import cliffs
from tests.kit.needs import ROOT, needs

pytestmark = needs("optuna")

CLIFF, LEANS = (f"{cliffs.__file__}:{name}" for name in ("Cliff", "Leans"))
WINDS = {"env_arg.wind": "0:1", "env_arg.slope": "0:1", "env_arg.paint": "0:1"}


def played(folder):
    records = map(json.loads, (folder / "episodes.jsonl").read_text().splitlines())
    return sorted((r["episode"], r["seed"], r["condition"], r["digest"]) for r in records)


async def test_lanes_and_interruptions_change_nothing_and_no_episode_is_scored(runtime, tmp_path):
    async def search(name, episodes, **more):
        given = {"sample": WINDS, "search": True, "out": tmp_path / name, **more}
        return await runtime.evaluate(CLIFF, LEANS, episodes=episodes, **given)

    whole = await search("whole", 100)
    await search("resumed", 43, lanes=1, slots=1)
    lines = (path := tmp_path / "resumed/episodes.jsonl").read_text().splitlines(keepends=True)
    path.write_text("".join(lines[:-3] + lines[-2:]))
    resumed = await search("resumed", 100, lanes=1, slots=1)
    assert played(tmp_path / "resumed") == played(tmp_path / "whole")
    ((found,), (again,)) = whole.found.values(), resumed.found.values()
    wind, slope, paint = found["condition"].values()
    assert found["condition"] == again["condition"]
    assert found["confirmed"]
    assert 1.5 < wind + slope < 1.6
    assert paint == 0
    assert found["fresh_failures"] == len(whole.episodes) == 50
    assert {r.seed for r in whole.episodes}.isdisjoint(e[1] for e in played(tmp_path / "whole"))
    assert not (tmp_path / "whole/summary.json").exists()
    for read in (lanewise.load, lanewise.report, lanewise.table):
        with pytest.raises(lanewise.InputError, match="have no score"):
            read(tmp_path / "whole")
    with pytest.raises(lanewise.InputError, match="whole/confirmation"):
        lanewise.explain(tmp_path / "whole", tmp_path / "resumed")


@needs("imageio_ffmpeg")
def test_the_command_gives_a_replay_and_a_video(cli):
    ranges = "--sample env_arg.wind=0:3 --sample agent_arg.gain=1,2"
    run = cli(f"run --env {CLIFF} --agent {LEANS} {ranges} --search --episodes 8 --out s --lanes 1")
    (found,) = json.loads((cli.folder / "s/search.json").read_text())["found"].values()
    assert found["replay"] in run.stdout
    assert (cli.folder / "s" / found["video"]).stat().st_size
    assert "digest matches" in cli(shlex.join(shlex.split(found["replay"])[1:])).stdout
    assert "digest matches" in cli("replay s --episode 5").stdout


async def test_a_search_that_finds_nothing_says_so_and_one_without_success_is_refused(
    runtime, tmp_path
):
    given = {"search": True, "episodes": 8, "out": tmp_path, "overwrite": True}
    result = await runtime.evaluate(CLIFF, LEANS, sample={"env_arg.wind": "0:1"}, **given)
    (found,) = result.found.values()
    assert (found["confirmed"], found["failed_in_search"], found["replay"]) == (False, 0, None)
    with pytest.raises(lanewise.LanewiseError, match="--success-reward"):
        await runtime.evaluate("Pendulum-v1", "random", sample={"max_steps": [1, 2]}, **given)


def test_a_region_of_a_thousandth_is_found_in_a_fifth_of_samplings_episodes():
    counts = [simulated.searched(simulated.pocket, 3, seed, most=400) for seed in range(3)]
    assert sum(counts) / 3 <= 0.2 / simulated.SHARE


async def test_a_saved_search_is_known_as_ours(runtime, tmp_path):
    shutil.copy(ROOT / "tests/samples/search-format-1.json", tmp_path / "search.json")
    await runtime.evaluate(CLIFF, LEANS, episodes=1, out=tmp_path)
    assert not (tmp_path / "search.json").exists()
