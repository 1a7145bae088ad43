import json
import os
import subprocess
import sys
import types
from pathlib import Path

import pytest

import lanewise
from lanewise.experiment.agents import resolve_agent
from lanewise.plan.sweep import sweep_of
from lanewise_lanes.integrations.lerobot.agent import LeRobotAgent
from lanewise_lanes.integrations.lerobot.fit import Fit
from lanewise_lanes.integrations.lerobot.release import import_lerobot
from tests.integrations.hub.stand_in import Hub
from tests.kit.needs import ROOT, needs, needs_python

FILES = "model.safetensors", "policy_preprocessor.json", "policy_postprocessor.json"


def checkpoint(folder, env=None, kind="act"):
    """The files of a checkpoint, as far as they are read without LeRobot."""
    (model := folder / "pretrained_model").mkdir(parents=True)
    for name in FILES:
        (model / name).write_text("{}")
    (model / "config.json").write_text(json.dumps({"type": kind}))
    (model / "train_config.json").write_text(json.dumps({"env": env}))
    return str(folder)


@needs_python("LANEWISE_LEROBOT", "lerobot")
@pytest.mark.timeout(900)
def test_against_lerobot_itself(tmp_path):
    checks = Path(__file__).with_name("against_lerobot.py")
    flags = f"-q --tb=short --noconftest -c {os.devnull} -p no:cacheprovider".split()
    command = os.environ["LANEWISE_LEROBOT"], "-m", "pytest", *flags, f"--basetemp={tmp_path}/t"
    subprocess.run([*command, f"--rootdir={ROOT}", checks], cwd=ROOT, check=True)


def test_folders_are_recognised_and_swept_without_the_prefix(tmp_path):
    first, second = (checkpoint(tmp_path / step) for step in ("005000", "010000"))
    assert resolve_agent(first).local == f"lerobot:{first}"
    assert resolve_agent(f"{first}/pretrained_model/").local == f"lerobot:{first}/pretrained_model"
    (tmp_path / "last").symlink_to("010000")  # which is not played a second time
    assert sweep_of([f"{tmp_path}/*"]) == {"005000": first, "010000": second}
    assert list(sweep_of([f"lerobot:{tmp_path}/0*"])) == ["005000", "010000"]


@pytest.mark.parametrize("within", ["", "/", "/pretrained_model"])
def test_last_is_followed_once_since_training_moves_it(tmp_path, within):
    folder = checkpoint(tmp_path / "005000")
    (tmp_path / "last").symlink_to("005000")
    located = resolve_agent(name := f"lerobot:{tmp_path}/last{within}")
    assert (located.name, located.local) == (name, f"lerobot:{folder}{within}".rstrip("/"))


@needs("huggingface_hub")
def test_a_repository_is_fetched_whole_and_pinned(tmp_path):
    model = Path(checkpoint(tmp_path / "made"), "pretrained_model")
    files = {each.name: each.read_bytes() for each in model.iterdir()}
    program = (
        "from lanewise.experiment.agents import resolve_agent\n"
        "agent = resolve_agent({!r}); print(agent.name, agent.local)"
    )
    with Hub(tmp_path / "cache") as hub:
        commit = hub.push("lab/act", {**files, "replay.mp4": b"film"})
        command = [sys.executable, "-c", program.format("hf://lab/act")]
        said = subprocess.check_output(command, env={**os.environ, **hub.variables}, text=True)
    name, local = said.split()
    assert name == f"lerobot:hf://lab/act@{commit}"
    assert sorted(os.listdir(local.removeprefix("lerobot:"))) == sorted(files)


PUSHT = {"type": "pusht", "fps": 10, "episode_length": 200, "features": {}, "instruction": None}
LIBERO = {"type": "libero", "task": "libero_goal", "task_ids": [2], "control_mode": "absolute"}


@pytest.mark.parametrize(
    ("stored", "given", "env", "arguments"),
    [
        (PUSHT, None, "lerobot:pusht", {"episode_length": 200}),
        (PUSHT, "lerobot:pusht", "lerobot:pusht", {"episode_length": 200}),
        (LIBERO, None, "libero:goal", {"task_ids": [2], "control_mode": "absolute"}),
        (LIBERO, "libero:spatial", "libero:spatial", {"control_mode": "absolute"}),
        ({"type": "libero", "task": "libero_10", "fps": 5}, None, "lerobot:libero", {"fps": 5}),
        ({"type": "envhub", "trust_remote_code": True}, None, "lerobot:envhub", None),
    ],
)
def test_the_training_config_gives_the_environment(tmp_path, stored, given, env, arguments):
    recipe = LeRobotAgent.recipe(checkpoint(tmp_path, stored), given)
    assert (recipe.env, recipe.settings.get("env_arg")) == (env, arguments)


def test_another_environment_gets_none_of_the_training_config(tmp_path):
    assert LeRobotAgent.recipe(checkpoint(tmp_path, PUSHT), "lerobot:aloha") is None


def test_only_a_small_policy_on_the_cpu_is_copied_into_lanes(tmp_path):
    folder = checkpoint(tmp_path)
    assert LeRobotAgent.placement(folder, {}) == "lane"
    assert LeRobotAgent.placement(folder, {"device": "cuda"}) == "driver"
    os.truncate(tmp_path / "pretrained_model/model.safetensors", 1 << 30)
    assert LeRobotAgent.placement(folder, {}) == "driver"


@pytest.mark.parametrize(
    ("removed", "path", "options", "message"),
    [
        (None, "checkpoints/last", {"env": None}, "nothing says which environment"),
        (None, "", {}, "name one, as in .*checkpoints/last"),
        (None, "checkpoints/lost", {}, "there is no such folder"),
        (None, "checkpoints/last", {"execute": 7}, "give --agent-arg n_action_steps"),
        (FILES[0], "checkpoints/last", {}, "has no model.safetensors"),
        (FILES[1], "checkpoints/last", {}, "migrate_policy_normalization"),
    ],
)
def test_a_bad_checkpoint_is_refused_without_lerobot(tmp_path, removed, path, options, message):
    folder = checkpoint(tmp_path / "checkpoints/last", kind="diffusion")
    if removed:
        Path(folder, "pretrained_model", removed).unlink()
    with pytest.raises(lanewise.InputError, match=message):
        lanewise.run(agent=f"lerobot:{tmp_path / path}", **{"env": "lerobot:pusht", **options})


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        ("act", "as in act/checkpoints/last$"),
        ("act/checkpoints", "as in act/checkpoints/last$"),
        (f"act/checkpoints/last/pretrained_model/{FILES[0]}", "its folder, .*/pretrained_model$"),
        ("lerobot/diffusion_pusht", "write hf://lerobot/diffusion_pusht"),
    ],
)
def test_a_near_miss_says_what_to_name(tmp_path, monkeypatch, agent, message):
    monkeypatch.chdir(tmp_path)
    checkpoint(Path("act/checkpoints/005000"))
    Path("act/checkpoints/last").symlink_to("005000")
    with pytest.raises(lanewise.InputError, match=message):
        lanewise.run("lerobot:pusht", agent)


@pytest.mark.parametrize("version", [None, "0.4.3", "0.8.0"])
def test_a_missing_or_other_lerobot_says_what_to_install(monkeypatch, version):
    module = version and types.SimpleNamespace(__version__=version)
    monkeypatch.setitem(sys.modules, "lerobot", module)
    with pytest.raises(lanewise.InputError, match=r"pip install 'lerobot>=0\.7\.1,<0\.8'"):
        import_lerobot()


def test_other_sizes_of_state_and_action_are_refused_with_no_rename():
    fit = Fit({"state": (8,), "action": (7,)}, {"state": (2,), "action": (2,)}, {})
    assert fit.faults() == ["state is 2, not 8", "action is 2, not 7"]
    assert "has: state (8), action (7)" in fit.refusal()
    assert "rename_map" not in fit.refusal()


@needs("torch")
def test_each_row_gets_the_noise_that_it_would_get_alone():
    import torch

    from lanewise_lanes.integrations.lerobot.noise import NoiseByRow

    def draw(rows):
        first = torch.randn(rows, 20)
        return first + torch.rand_like(first) + torch.normal(0.0, 2.0, size=(rows, 20))

    with NoiseByRow([torch.Generator().manual_seed(seed) for seed in (5, 6)]):
        together = draw(2)
        with pytest.raises(lanewise.InputError, match="batched=false"):
            torch.randperm(4)
    for row, seed in enumerate((5, 6)):
        torch.manual_seed(seed)
        assert torch.equal(together[row], draw(1)[0])
