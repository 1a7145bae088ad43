import shutil

import pytest

import lanewise
from tests.kit.needs import ROOT

SAMPLES = ROOT / "tests/samples"


def test_the_first_format_tells_a_report_which_agents_have_no_run(cli):
    (sweep := cli.folder / "sweep").mkdir()
    shutil.copy(SAMPLES / "sweep-format-1.json", sweep / "sweep.json")
    assert "no agent of the sweep" in cli("report sweep", 2).stderr
    shutil.copytree(SAMPLES / "run-format-1", sweep / "rl_model_1000_steps")
    cli("report sweep")
    page = (sweep / "report.html").read_text()
    assert "rl_model_3000_steps could not be played" in page
    assert "Not played yet: rl_model_2000_steps." in page


def test_a_damaged_or_later_file_is_refused(cli):
    shutil.copytree(SAMPLES / "run-format-1", cli.folder / "sweep/a")
    for text, fix in (('{"agents": 1}', "delete it"), ('{"format": 2}', "upgrade Lanewise")):
        (cli.folder / "sweep/sweep.json").write_text(text)
        assert fix in cli("report sweep", 2).stderr


@pytest.mark.parametrize("name", ["sweep.json", "best.json"])
async def test_a_sweep_writes_a_damaged_file_anew_and_leaves_a_later_one(runtime, tmp_path, name):
    def pick():
        agents = ["random", "first-legal"]
        return runtime.sweep("CartPole-v1", agents, episodes=2, pick_best=True, out=tmp_path)

    await pick()
    whole = (path := tmp_path / name).read_text()
    path.write_text(whole[:60])
    with pytest.raises(lanewise.InputError, match=rf"{name} is not JSON.*run the sweep again"):
        lanewise.table(tmp_path)
    await pick()
    assert "fresh seeds" in str(lanewise.table(tmp_path))
    path.write_text(later := whole.replace('"format": 1', '"format": 2', 1))
    with pytest.raises(lanewise.InputError, match="upgrade Lanewise"):
        lanewise.table(tmp_path)
    with pytest.raises(lanewise.InputError, match="upgrade Lanewise"):
        await pick()
    assert path.read_text() == later
