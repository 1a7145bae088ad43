"""`hf://` names and folders, through the real huggingface_hub and a plug-in of the test's own."""

import json

import pytest

from tests.integrations.hub.stand_in import Hub
from tests.kit.needs import ZOO, needs, needs_zoo
from tests.kit.onnx_models import in_two_files

PLUGIN = """
from pathlib import Path
from lanewise_lanes.agents.recipe import Recipe

class Fixed:
    def __init__(self, path):
        self.action = int(Path(path, "action.txt").read_text())

    def act(self, batch):
        return [self.action] * len(batch)

    @staticmethod
    def recognises(files):
        return "action.txt" in files

    @staticmethod
    def recipe(path, env):
        source = Path(path, "env.txt")
        return Recipe(str(source), source.read_text(), {"max_steps": 3})
"""


@pytest.fixture
def hub(cli):
    with Hub(cli.folder / "cache") as served:
        cli.variables.update(served.variables)
        yield served


@pytest.fixture
def folders(cli):
    """Install a plug-in whose checkpoints are folders."""
    (about := cli.folder / "site/fixed-1.dist-info").mkdir(parents=True)
    (about / "METADATA").write_text("Metadata-Version: 2.1\nName: fixed\nVersion: 1\n")
    (about / "entry_points.txt").write_text("[lanewise.agents]\nfixed = fixed_agent:Fixed\n")
    (about.parent / "fixed_agent.py").write_text(PLUGIN)
    cli.variables["PYTHONPATH"] += f":{about.parent}"


def entry(folder):
    return json.loads((folder / "run.json").read_text())["tasks"][0]


def files(action, env="CartPole-v1", prefix=""):
    return {f"{prefix}action.txt": b"%d" % action, f"{prefix}env.txt": env.encode()}


@needs_zoo
@needs("huggingface_hub", "stable_baselines3")
def test_a_zoo_repository_is_run_given_alone(cli, hub):
    run = ZOO / "ppo/MountainCar-v0_1"
    own = {
        name: (run / "MountainCar-v0" / name).read_bytes() for name in ("args.yml", "config.yml")
    }
    own["ppo-MountainCar-v0.zip"] = (run / "MountainCar-v0.zip").read_bytes()
    own["vec_normalize.pkl"] = (run / "MountainCar-v0/vecnormalize.pkl").read_bytes()
    own.update({"env_kwargs.yml": b"{}\n", "train_eval_metrics.zip": b"1", "replay.mp4": b"2"})
    commit = hub.push("sb3/ppo-MountainCar-v0", own)
    ended = cli("run --agent hf://sb3/ppo-MountainCar-v0 --episodes 16 --lanes 1 --out run --json")
    assert json.loads(ended.stdout)["tasks"]["MountainCar-v0"]["total_reward"]["mean"] > -130
    pinned = f"hf://sb3/ppo-MountainCar-v0@{commit}/ppo-MountainCar-v0.zip"
    assert entry(cli.folder / "run")["agent"] == pinned
    assert "replay.mp4" not in hub.downloads


@needs("huggingface_hub")
def test_the_commit_is_part_of_the_experiment(cli, hub, folders):
    first = hub.push("me/policy", files(0))
    cli("run --agent hf://me/policy --episodes 2 --lanes 1 --out run")
    assert entry(cli.folder / "run")["agent"] == f"fixed:hf://me/policy@{first}"
    hub.push("me/policy", files(1))
    refused = cli("run --agent fixed:hf://me/policy --episodes 4 --lanes 1 --out run", status=2)
    assert first[:12] in refused.stderr
    assert "matches the record" in cli("replay run --episode 1").stdout
    cli.variables["HF_HUB_OFFLINE"] = "1"
    resumed = cli(f"run --agent hf://me/policy@{first} --episodes 4 --lanes 1 --out run")
    assert "taken from its cache" in resumed.stderr
    assert "2 of 4 are done" in resumed.stderr


@needs("huggingface_hub")
def test_a_revision_and_a_subfolder_are_taken(cli, hub, folders):
    hub.push("me/policy", files(0))
    own = {**files(0, "Acrobot-v1", "a/"), "a/training_state/optimizer_state.safetensors": b"1"}
    hub.push("me/policy", {**own, **files(0, prefix="b/")}, "runs/next")
    for hub.is_down in (False, True):
        assert "Acrobot-v1" in cli("run --agent hf://me/policy@runs/next/a --dry-run").stdout
    assert sorted(hub.downloads) == ["a/action.txt", "a/env.txt"]


@needs("huggingface_hub")
def test_a_cache_that_may_lack_a_checkpoints_other_files_is_refused(cli, hub):
    hub.push("me/policy", {"model.zip": b"1", "vec_normalize.pkl": b"2"})
    for fetch, words in [
        ("hf_hub_download('me/policy', 'model.zip')", "does not say which files"),
        ("snapshot_download('me/policy', allow_patterns='*.zip')", "lacks some of the files"),
    ]:
        hub.is_down = False
        assert cli.python("-c", f"import huggingface_hub; huggingface_hub.{fetch}").wait() == 0
        hub.is_down = True
        assert words in cli("run --env CartPole-v1 --agent hf://me/policy", status=2).stderr


@needs("huggingface_hub", "onnx", "onnxruntime")
def test_large_files_are_fetched_if_the_checkpoint_needs_them(cli, hub):
    (folder := cli.folder / "own").mkdir()
    in_two_files(folder / "model.onnx")
    own, padding = {file.name: file.read_bytes() for file in folder.iterdir()}, bytes(17 << 20)
    own.update({"bias": own["bias"] + padding, "vec_normalize.pkl": padding, "buffer.pkl": padding})
    hub.push("me/policy", own)
    flags = "--env CartPole-v1 --episodes 1 --lanes 1 --agent-arg vecnormalize=false"
    cli(f"run --agent hf://me/policy {flags}")
    assert sorted(hub.downloads) == ["bias", "model.onnx", "vec_normalize.pkl", "weights"]


@needs("huggingface_hub")
@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("hf://me", "must have the form"),
        ("hf://me/other", "no repository me/other"),
        ("hf://me/gated", "me/gated is gated; ask for access"),
        ("hf://me/policy@v2", "has no revision v2"),
        ("hf://me/policy/frist.zip", "Did you mean first.zip"),
        ("hf://me/policy", "several checkpoints (first.zip, second.zip)"),
    ],
)
def test_a_bad_name_says_what_is_wrong(cli, hub, name, words):
    hub.push("me/policy", {"first.zip": b"1", "second.zip": b"2"})
    hub.push("me/gated", {"first.zip": b"1"})
    hub.gated.add("me/gated")
    assert words in cli(f"run --agent {name}", status=2).stderr


def test_folders_are_recognised_and_swept(cli, folders):
    for name, action in {"step-2": 0, "step-10": 1, "logs": None}.items():
        (folder := cli.folder / "saved" / name).mkdir(parents=True)
        for file, content in files(action).items() if action is not None else ():
            (folder / file).write_bytes(content)
    ended = cli("run --agent 'saved/*' --episodes 2 --lanes 1 --out sweep --json")
    assert {name: each["steps"] for name, each in json.loads(ended.stdout).items()} == {
        "step-2": 6,
        "step-10": 6,
    }
    assert entry(cli.folder / "sweep/step-2")["agent"] == "fixed:saved/step-2"
    (cli.folder / "saved/step-2/env.txt").write_text("Acrobot-v1")
    assert "different environments" in cli("run --agent 'fixed:saved/s*'", status=2).stderr
    assert "holds no checkpoint" in cli("run --agent saved/logs", status=2).stderr
