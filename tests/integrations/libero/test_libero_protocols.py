"""Each project's agents meet LIBERO as that project's own client presents it."""

import json
import logging
import math
import os
import sys
from contextlib import nullcontext, suppress
from functools import partial
from importlib import import_module
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import zmq.asyncio

import lanewise
from lanewise.inference import foreign
from lanewise.integrations.gr00t import arrays
from lanewise.plan.suite import make_tasks
from tests.integrations.libero import stand_in as libero_stand_in
from tests.integrations.libero.stand_in import PROMPT, MjSim
from tests.kit.needs import needs
from tests.kit.serving import running

ONE = {"task": "3", "episodes": 1, "retries": 0, "agent_timeout": 20}
MAIN, WRIST = (
    MjSim().render(256, 256, name)[::-1, ::-1] for name in ("agentview", "robot0_eye_in_hand")
)
ROTATION = [2 * math.acos(-0.6), 0, 0]  # over π, as robosuite gives it


@pytest.fixture(scope="module")
async def stand_in(tmp_path_factory):
    """A runtime whose lane imports the stand-in as `libero`."""
    site = tmp_path_factory.mktemp("site-packages")
    (site / "libero.py").write_text(
        "from tests.integrations.libero.stand_in import install\ninstall()"
    )
    with mock.patch.object(sys, "path", [str(site), *sys.path]):
        async with lanewise.Runtime(lanes=1) as runtime:
            yield runtime


async def test_fifty_episodes_meet_fifty_start_states_and_end_at_success(stand_in):
    starts = {}

    class Agent:
        def act(self, batch):
            for row in batch.first.nonzero()[0]:
                starts[batch.episodes[row]] = batch.observations["observation.state"][row][
                    :3
                ].tolist()
            return np.outer(batch.steps == batch.episodes % 3, np.ones(7, np.float32))

    small = {"observation_height": 4, "observation_width": 4}
    result = await stand_in.evaluate("libero:goal/2", Agent(), episodes=53, slots=4, env_arg=small)
    # The made-up episodes of the agent's check have numbers beyond any plan.
    assert {k: start for k, start in starts.items() if k < 2**29} == {
        k: [k % 50, 10, -1] for k in range(53)
    }
    assert [(r.steps, r.success) for r in result.episodes] == [(k % 3 + 1, True) for k in range(53)]


@pytest.mark.parametrize("env", ["libero:spatial/3", "vla-eval:libero"])
@pytest.mark.parametrize(("version", "is_other"), [("3.3.7", 0), ("3.4.0", 1), ("3.10.1", 1)])
def test_a_mujoco_that_makes_it_another_benchmark_is_refused_unless_meant(env, version, is_other):
    scheme, _, name = env.partition(":")
    if scheme == "vla-eval":
        pytest.importorskip("vla_eval")
    plugin = import_module(f"lanewise_lanes.integrations.{scheme.replace('-', '_')}.simulator")
    modules = {**libero_stand_in.modules(), "mujoco": SimpleNamespace(__version__=version)}
    modules["libero"] = modules["libero.libero"]
    with mock.patch.dict(sys.modules, modules), mock.patch.dict(os.environ):
        make = plugin.find(name)
        if scheme == "vla-eval":  # or it would import torch
            make = partial(make.func, type("Own", make.args, {"get_tasks": lambda _: [{}]}))
        make(any_mujoco=True).close()
        refusal = pytest.raises(lanewise.InputError, match=r"mujoco<3\.4.*any_mujoco=true")
        with refusal if is_other else nullcontext():
            make().close()


async def test_any_mujoco_is_part_of_the_experiment(stand_in, tmp_path):
    arguments = {"any_mujoco": True, "observation_height": 4, "observation_width": 4}
    await stand_in.evaluate("libero:goal", "random", **ONE, env_arg=arguments, out=tmp_path)
    assert json.loads((tmp_path / "run.json").read_text())["tasks"][0]["env_arg"]["any_mujoco"]


@pytest.mark.parametrize(
    ("agent", "protocol", "limits", "execute"),
    [
        ("random", "lerobot", [280, 280, 300, 520, 400], None),
        ("openpi://127.0.0.1:1", "openpi", [220, 280, 300, 520, 400], 5),
        ("vla-eval://127.0.0.1:1", "vla-eval", [220, 280, 300, 520, 400], None),
        ("gr00t://127.0.0.1:1", "gr00t-n1.7", [720] * 5, 8),
    ],
)
def test_a_suite_has_its_tasks_and_the_limits_of_the_agents_project(
    agent, protocol, limits, execute
):
    for suite, limit in zip(("spatial", "object", "goal", "10", "90"), limits, strict=True):
        tasks = make_tasks(f"libero:{suite}", agent, {})
        count = 90 if suite == "90" else 10
        assert [task.name for task in tasks] == [f"libero:{suite}/{n}" for n in range(count)]
        own = tasks[-1].settings
        assert (own.episodes, own.max_steps, own.execute) == (50, limit, execute)
        assert own.env_arg["protocol"] == protocol


@needs("websockets", "openpi_client")
async def test_openpi(stand_in, tmp_path, caplog):
    from openpi_client import image_tools, msgpack_numpy
    from websockets.asyncio.server import serve
    from websockets.exceptions import ConnectionClosed

    seen = []

    async def talk(socket):
        with suppress(ConnectionClosed):
            await socket.send(msgpack_numpy.packb({}))
            async for frame in socket:
                seen.append(msgpack_numpy.unpackb(frame))
                await socket.send(msgpack_numpy.packb({"actions": np.full((10, 7), 0.25)}))

    caplog.set_level(logging.INFO, "lanewise")
    async with serve(talk, "127.0.0.1", 0, compression=None) as server:
        address = f"openpi://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        await stand_in.evaluate("libero:spatial", address, max_steps=7, out=tmp_path / "run", **ONE)
    fixed = {
        "observation/image": image_tools.resize_with_pad(MAIN, 224, 224),
        "observation/wrist_image": image_tools.resize_with_pad(WRIST, 224, 224),
        "prompt": PROMPT,
    }
    for observation, position in zip(seen, ([0, 10, -1], [0, 15, 0.25]), strict=True):
        state = observation.pop("observation/state")
        np.testing.assert_allclose(state, [*position, *ROTATION, 0.04, 1])
        np.testing.assert_equal(observation, fixed)
    assert "LIBERO's protocol is openpi: 7 steps in spatial" in caplog.text
    (entry,) = json.loads((tmp_path / "run/run.json").read_text())["tasks"]
    assert (entry["env_arg"], entry["execute"]) == ({"protocol": "openpi"}, 5)


PARTS = ("x", "y", "z", "roll", "pitch", "yaw", "gripper")
TEXT_KEY = "annotation.human.action.task_description"


async def gr00t_server(version, seen, task_status):
    is_old = version == "n1.5"
    keys = {"video": ["image", "wrist_image"], "state": PARTS, "language": [TEXT_KEY]}
    config = {}
    for name, own in keys.items():
        own = [f"{name}.{key}" if is_old and name != "language" else key for key in own]
        entry = {"modality_keys": own, "delta_indices": [0]}
        tag = "__ModalityConfig__" if version == "n1.7" else "__ModalityConfig_class__"
        config[name] = {tag: True, "as_json": json.dumps(entry) if is_old else entry}

    def answer(request):
        if request["endpoint"] != "get_action":
            return config if request["endpoint"] == "get_modality_config" else {"status": "ok"}
        seen.append(request["data"] if is_old else request["data"]["observation"])
        actions = {f"action.{part}": np.full((1, 16, 1), 0.2, np.float32) for part in PARTS}
        actions["action.x"] += len(seen) == 2  # which succeeds
        return actions if is_old else [actions, {}]

    spell = arrays.raw_array if version == "n1.7" else arrays.npy_array
    with zmq.asyncio.Context() as context, context.socket(zmq.REP) as socket:
        socket.linger = 0
        task_status.started(f"gr00t://127.0.0.1:{socket.bind_to_random_port('tcp://127.0.0.1')}")
        while True:
            await socket.send(foreign.pack(answer(arrays.unpack(await socket.recv())), spell))


@pytest.mark.parametrize(
    ("version", "limit", "positions"),
    [  # a gripper value under 0.5 closes it, which is 1 to LIBERO
        ("n1.5", 600, [[0, 10, -1], [0, 11, 1]]),
        ("n1.6", 720, [[-1, 0, 0], [-1, 8, 1]]),
        ("n1.7", 720, [[-1, 0, 0], [-1, 8, 1]]),
    ],
)
async def test_gr00t_is_played_by_its_version(stand_in, tmp_path, version, limit, positions):
    seen, out = [], tmp_path / "run"
    async with running(partial(gr00t_server, version, seen)) as address:
        result = await stand_in.evaluate("libero:goal", address, batch_size=1, out=out, **ONE)
    assert result.episodes[0].success
    for observation, position in zip(seen, positions, strict=True):
        state = np.concatenate([observation[f"state.{part}"][0, 0] for part in PARTS])
        np.testing.assert_allclose(state, [*position, *ROTATION, 0.04, 1], rtol=1e-6)
        np.testing.assert_equal(observation["video.image"], [[MAIN]])
        np.testing.assert_equal(observation["video.wrist_image"], [[WRIST]])
        assert observation[TEXT_KEY] == ([[PROMPT]] if version == "n1.5" else [PROMPT])
    (entry,) = json.loads((out / "run.json").read_text())["tasks"]
    assert (entry["env_arg"], entry["max_steps"]) == ({"protocol": f"gr00t-{version}"}, limit)


@needs("vla_eval")
@pytest.mark.parametrize(
    "asked",
    [
        {},
        {"send_wrist_image": True, "send_state": True, "absolute_action": True},
        {"send_state": True, "quat_no_antipodal": True, "num_steps_wait": 3},
    ],
)
async def test_vla_eval_sees_what_its_own_class_gives(stand_in, unused_tcp_port, caplog, asked):
    from vla_eval.benchmarks.libero.benchmark import LIBEROBenchmark
    from vla_eval.model_servers.predict import PredictModelServer
    from vla_eval.model_servers.serve import serve_async

    seen, action = [], {"actions": np.full(7, 0.25, np.float32)}

    class Model(PredictModelServer):
        def get_observation_params(self):
            return asked

        def predict(self, obs, ctx):
            seen.append(obs)
            return action

    async with running(partial(serve_async, Model(), "127.0.0.1", unused_tcp_port)):
        address = f"vla-eval://127.0.0.1:{unused_tcp_port}"
        await stand_in.evaluate("libero:spatial", address, max_steps=2, **ONE)
    assert "asks its benchmark" not in caplog.text
    benchmark = LIBEROBenchmark(**asked)
    benchmark._task_suite = libero_stand_in.Suite()  # or it would import torch
    with mock.patch.dict(sys.modules, libero_stand_in.modules()):
        await benchmark.start_episode(benchmark.get_tasks()[3])
    assert len(seen) == 2
    for observation in seen:
        expected = await benchmark.get_observation()
        for key in expected.keys() & {"controller_states"}:
            np.testing.assert_allclose(observation.pop(key), expected.pop(key), atol=1e-6)
        np.testing.assert_equal(observation, expected)
        await benchmark.apply_action(action)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("libero:spacial", "no suite 'spacial'; use one of spatial, object, goal, 10, 90"),
        ("libero:goal/10", "libero:goal/0 to libero:goal/9"),
        ("libero:goal --env-arg protocol=pi0", "no LIBERO protocol 'pi0'; use one of lerobot"),
        ("libero:goal --env-arg observation_hight=9", "Did you mean observation_height"),
        ("libero:goal --env-arg observation_height=0", "must be 1 to"),
        ("libero:goal --env-arg init_states=no", "must be true or false"),
        ("libero:goal --env-arg task_ids=[]", "must be a list of numbers"),
        ("libero:goal --env-arg episode_length=long", "episode_length"),
        ("libero:goal --task 11", "no task of libero:goal matches '11'"),
    ],
)
def test_bad_input_says_what_to_change(cli, words, said):
    assert said in cli(f"run --agent random --env {words}", 2).stderr
