"""`--device`, as far as it can be checked with no GPU."""

import io
import json
import zipfile

import pytest

import lanewise
from lanewise.plan.task import make_task
from lanewise_lanes.integrations.torch.agent import TorchAgent
from tests.kit.needs import needs

pytestmark = [needs("torch", "onnx", "onnxruntime"), pytest.mark.filterwarnings("ignore")]

SHORT = {"episodes": 2, "max_steps": 5}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    import torch

    folder, example = tmp_path_factory.mktemp("networks"), (torch.zeros(1, 4),)
    torch.manual_seed(0)

    class Network(torch.nn.Linear):
        def forward(self, seen):  # tracing writes this device into the file's code
            return super().forward(seen + torch.ones(4, device=seen.device))

    network = Network(4, 2).eval()
    torch.jit.save(torch.jit.trace(network, example), folder / "policy.pt")
    torch.export.save(torch.export.export(network, example), folder / "policy.pt2")
    torch.onnx.export(network, example, folder / "policy.onnx", dynamo=False)
    return folder


@pytest.fixture
def with_a_gpu(monkeypatch):
    """The driver believes that there is one. Nothing can run on it."""
    monkeypatch.setattr(TorchAgent, "default_device", lambda: "cuda:63")


def as_saved_on_a_gpu(content):
    """Return one of torch's archives with `cuda:0` in each place that names a tensor's device."""
    changed = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as saved, zipfile.ZipFile(changed, "w") as archive:
        for name in saved.namelist():
            part = saved.read(name)
            if name.endswith(".pt"):
                part = as_saved_on_a_gpu(part)
            elif name.endswith(".pkl"):
                part = part.replace(b"X\3\0\0\0cpu", b"X\6\0\0\0cuda:0")
            elif name.endswith(".py"):
                assert b'torch.device("cpu")' in part or b"torch.ones" not in part
                part = part.replace(b'torch.device("cpu")', b'torch.device("cuda:0")')
            elif name.endswith(".json"):
                part = part.replace(b'"cpu", "index": null', b'"cuda", "index": 0')
            archive.writestr(name, part)
    return changed.getvalue()


@pytest.mark.parametrize("name", ["policy.pt", "policy.pt2"])
async def test_a_file_saved_on_a_gpu_plays_on_the_cpu(runtime, files, tmp_path, name):
    import torch

    (tmp_path / name).write_bytes(as_saved_on_a_gpu((files / name).read_bytes()))
    if not torch.cuda.is_available():
        with pytest.raises((RuntimeError, AssertionError)):
            (torch.jit.load if name == "policy.pt" else torch.export.load)(tmp_path / name)
    results = [
        await runtime.evaluate("CartPole-v1", at / name, device="cpu", placement="driver", **SHORT)
        for at in (files, tmp_path)
    ]
    saved_here, saved_there = ({r.episode: r.digest for r in each.episodes} for each in results)
    assert len(saved_here) == 2
    assert saved_there == saved_here


@pytest.mark.parametrize(
    ("agent", "settings", "message"),
    [
        ("policy.pt", {"device": "cuda:63"}, "cuda:63 cannot be used.*--device cpu"),
        ("policy.onnx", {"device": "cuda:63"}, "cuda:63 cannot be used.*--device cpu"),
        ("policy.pt", {"device": "gpu"}, "gpu cannot be used"),
        ("policy.pt", {"device": "meta"}, "meta cannot be used"),
        ("policy.pt", {"device": "0,1"}, "such as cuda or cuda:1"),
        ("policy.pt", {"device": "cpu", "agent_arg": {"device": "cuda"}}, "give only --device"),
        ("random", {"device": "cuda"}, "takes no --device"),
    ],
)
async def test_a_device_that_cannot_be_used_is_refused(runtime, files, agent, settings, message):
    with pytest.raises(lanewise.InputError, match=message):
        await runtime.evaluate(
            "CartPole-v1", files / agent if "." in agent else agent, **settings, **SHORT
        )


def test_a_gpu_is_the_default_and_its_agent_stays_single(files, with_a_gpu):
    def task(**settings):
        return make_task("CartPole-v1", files / "policy.pt", settings)

    assert task().player.recipe.arguments["device"] == task().settings.device == "cuda:63"
    assert task().player.lane_copy is None
    assert task(placement="lane").player.lane_copy
    assert task(device="cpu").player.lane_copy


@pytest.mark.parametrize(("env_arg", "is_shared"), [({}, True), ({"device": "cpu"}, False)])
def test_an_agent_joins_a_simulator_that_is_on_the_gpu(files, with_a_gpu, env_arg, is_shared):
    task = make_task("mjlab:Mjlab-Cartpole-Balance", files / "policy.pt", {"env_arg": env_arg})
    assert bool(task.player.lane_copy) is is_shared


async def test_a_run_keeps_its_device(runtime, files, tmp_path, with_a_gpu):
    async def play(**settings):
        settings = {**SHORT, "placement": "driver", "out": tmp_path, **settings}
        return await runtime.evaluate("CartPole-v1", files / "policy.pt", **settings)

    await play(device="cpu")
    run = json.loads((tmp_path / "run.json").read_text())
    assert "device" not in run["tasks"][0]
    assert len((await play(episodes=3)).episodes) == 3
    await runtime.verify(tmp_path)

    run = json.loads((tmp_path / "run.json").read_text())
    run["tasks"][0]["device"] = "cuda:63"
    (tmp_path / "run.json").write_text(json.dumps(run))
    with pytest.raises(lanewise.InputError, match="cuda:63 cannot be used"):
        await play(episodes=4)
    with pytest.raises(lanewise.InputError, match=r"device.*cuda:63"):
        await play(episodes=4, device="cpu")
