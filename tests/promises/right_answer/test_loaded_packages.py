import json
import sys
from importlib import metadata

import pytest

import lanewise
from lanewise_lanes.loading.packages import LoadedPackages

ENV = """
import gymnasium

class Late(gymnasium.Wrapper):
    def reset(self, **arguments):
        __import__("phys" + "ics")
        return super().reset(**arguments)

def make():
    return Late(gymnasium.make("CartPole-v1"))
"""


def install(site, package, version, module):
    for old in site.glob(f"{package}-*"):
        old.rename(site / f"{package}-{version}.dist-info")
    (site / module).mkdir(parents=True, exist_ok=True)
    (site / module / "__init__.py").touch()
    (info := site / f"{package}-{version}.dist-info").mkdir(exist_ok=True)
    (info / "RECORD").write_text(f"{module}/__init__.py,,\n{info.name}/RECORD,,\n")


@pytest.fixture
def play(tmp_path, monkeypatch):
    site = tmp_path / "site-packages"
    install(site, "fine_physics", "1.0", "physics")
    install(site, "unused", "3.0", "unused")
    (tmp_path / "env.py").write_text(ENV)
    monkeypatch.syspath_prepend(site)

    def play(out, agent="random", **options):
        options = {"episodes": 2, "lanes": 1, "env_var": {"PYTHONPATH": str(site)}, **options}
        result = lanewise.run(f"{tmp_path}/env.py:make", agent, out=tmp_path / out, **options)
        return result, json.loads((tmp_path / out / "run.json").read_text())

    return play


def test_versions_are_those_that_importlib_finds():
    import gymnasium  # noqa: F401
    import yaml  # noqa: F401

    found = LoadedPackages().news()
    assert {"numpy", "gymnasium", "pytest", "pyyaml"} <= found.keys()
    assert found == {name: metadata.version(name).lower() for name in found}


def test_run_notes_what_another_python_and_the_driver_loaded(play):
    _, run = play("run", lambda observation: 0, lane_python=sys.executable)
    lanes = run["loaded"][f"lanes of {run['tasks'][0]['lane_python']}"]
    assert lanes["fine-physics"] == "1.0"
    assert lanes["numpy"] == metadata.version("numpy")
    assert not {"unused", "pytest"} & lanes.keys()
    assert "pytest" in run["loaded"]["driver"]


@pytest.mark.parametrize("python", [None, sys.executable], ids=["this Python", "another"])
def test_a_changed_version_needs_resume_and_is_told_on_comparing(play, tmp_path, python):
    play("first", lane_python=python), play("resumed", lane_python=python)
    records = (tmp_path / "resumed/episodes.jsonl").read_bytes()
    install(tmp_path / "site-packages", "unused", "4.0", "unused")
    install(tmp_path / "site-packages", "fine_physics", "2.0", "physics")
    for _ in range(2):  # a refusal does not count as having told the user
        with pytest.raises(lanewise.InputError, match=r"physics was 1.0 and is now 2.0.*--resume"):
            play("resumed", episodes=3, lane_python=python)
        assert (tmp_path / "resumed/episodes.jsonl").read_bytes() == records
    play("resumed", episodes=3, lane_python=python, resume=True)
    result, run = play("resumed", episodes=4, lane_python=python)
    assert "fine-physics" in " ".join(result.summary["warnings"])
    assert [(n["changed"], n["from"], n["to"]) for n in run["notes"]] == [
        ("fine-physics version", "1.0", "2.0")
    ]
    compared = lanewise.compare(tmp_path / "first", tmp_path / "resumed")
    assert "loaded packages differ (fine-physics 1.0 and 2.0)" in str(compared)


@pytest.mark.parametrize("noted_imports", [True, False])
def test_only_a_library_that_the_run_imports_stops_a_resume(tmp_path, noted_imports):
    def resume(episodes, **versions):
        run = json.loads((tmp_path / "run.json").read_text())
        run["versions"].update(versions)
        if versions and not noted_imports:
            del run["loaded"]
        (tmp_path / "run.json").write_text(json.dumps(run))
        return lanewise.run("CartPole-v1", "random", episodes=episodes, lanes=1, out=tmp_path)

    lanewise.run("CartPole-v1", "random", episodes=1, lanes=1, out=tmp_path)
    assert resume(2, torch="0.1", mujoco="0.1").summary["warnings"] == []
    for versions in ({"numpy": "0.1"}, {}):
        with pytest.raises(lanewise.InputError, match=r"numpy was 0\.1 and is now"):
            resume(3, **versions)
    assert len(lanewise.load(tmp_path).episodes) == 2
