"""What vla-eval's own server declares and is told, and what its π0 model class then sees."""

from contextlib import asynccontextmanager
from functools import partial
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import lanewise
from tests.kit.needs import needs
from tests.kit.serving import running

pytestmark = needs("vla_eval")

ONE = {"seeds": "0", "retries": 0, "agent_timeout": 20}
FRONT, WRIST = (np.full((4, 4, 3), shade, np.uint8) for shade in (10, 20))
STATE = np.arange(8.0)


class Arm(gymnasium.Env):
    observation_space = spaces.Dict(
        image=spaces.Box(0, 255, (4, 4, 3), np.uint8),
        wrist=spaces.Box(0, 255, (4, 4, 3), np.uint8),
        joints=spaces.Box(0, 9, (8,), np.float64),
    )
    action_space = spaces.Box(-1, 1, (7,), np.float32)

    def __init__(self, suite=None):
        self.observation = {"image": FRONT, "wrist": WRIST, "joints": STATE}

    def reset(self, *, seed=None, options=None):
        return self.observation, {}

    def step(self, action):
        return self.observation, 1.0, True, False, {}


def sending(**changes):
    """Return an adapter that gives what π0 takes, with changes. `...` leaves a part out."""
    images = {"main": FRONT, "hand": WRIST}
    parts = {"images": images, "states": STATE, "task_description": "lift", **changes}
    return lambda _: {key: part for key, part in parts.items() if part is not ...}


@pytest.fixture
def pi0(unused_tcp_port):
    from vla_eval.model_servers.pi0 import Pi0ModelServer
    from vla_eval.model_servers.predict import PredictModelServer
    from vla_eval.model_servers.serve import serve_async

    class Server(Pi0ModelServer):
        def __init__(self, chunk_size):
            PredictModelServer.__init__(self, chunk_size=chunk_size)  # π0's own loads weights
            self.image_key, self.wrist_image_key, self.state_key = "image", "wrist", "state"
            self.state_dim, self.image_resolution = 8, None
            self._policy = SimpleNamespace(infer=self.infer)
            self.address = f"vla-eval://127.0.0.1:{unused_tcp_port}"
            self.seen, self.tasks = [], []

        def infer(self, observation):
            self.seen.append(observation)
            return {"actions": np.zeros((10, 7), np.float32)}

        async def on_episode_start(self, config, ctx):
            self.tasks.append(config["task"])
            await super().on_episode_start(config, ctx)

    @asynccontextmanager
    async def serving(chunk_size=10, **methods):
        server = Server(chunk_size)
        vars(server).update(methods)
        async with running(partial(serve_async, server, "127.0.0.1", unused_tcp_port)):
            yield server

    return serving


async def test_a_refusal_writes_the_adapter_that_gives_the_model_its_inputs(runtime, pi0):
    async with pi0() as server:
        with pytest.raises(lanewise.InputError) as refusal:
            await runtime.evaluate(Arm, server.address, **ONE)
        assert not server.seen
        message, written = str(refusal.value), {}
        exec(message[message.index("def to_server") :].replace("...", "'lift'"), written)
        await runtime.evaluate(Arm, server.address, adapter=written["to_server"], **ONE)
    inputs = {"image": FRONT, "wrist": WRIST, "state": STATE, "prompt": "lift"}
    np.testing.assert_equal(server.seen, [inputs])


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"images": {"main": FRONT}}, r"\['wrist'\] is missing"),
        ({"images": {"main": FRONT / 255, "hand": WRIST}}, r"\['main'\] is float64 \[4, 4, 3\]"),
        ({"images": {"main": FRONT.T, "hand": WRIST}}, r"is uint8 \[3, 4, 4\], not"),
        ({"states": ...}, r"\['state'\] is missing"),
        ({"task_description": ""}, r"\['task_description'\] is empty text"),
    ],
)
async def test_no_model_is_asked_with_an_input_missing(runtime, pi0, changes, problem):
    async with pi0() as server:
        with pytest.raises(lanewise.InputError, match=problem):
            await runtime.evaluate(Arm, server.address, adapter=sending(**changes), **ONE)
    assert not server.seen


async def test_a_state_has_the_declared_size_unless_it_is_left_out_on_purpose(runtime, pi0):
    from vla_eval.specs import STATE_EEF_POS_AA_GRIP

    async with pi0(get_observation_spec=lambda: {"state": STATE_EEF_POS_AA_GRIP}) as server:
        with pytest.raises(lanewise.InputError, match=r"is float64 \[7\], not 8 numbers"):
            await runtime.evaluate(Arm, server.address, adapter=sending(states=STATE[1:]), **ONE)
        await runtime.evaluate(Arm, server.address, adapter=sending(states=None), **ONE)
    assert len(server.seen) == 1


async def test_cameras_keep_their_order_and_a_doubtful_one_is_warned_of(runtime, pi0, caplog):
    async with pi0() as server:
        await runtime.evaluate(Arm, server.address, adapter=sending(), **ONE)
        assert "the first of the images" not in caplog.text
        swapped = sending(images={"wrist": WRIST, "main": FRONT})
        await runtime.evaluate(Arm, server.address, adapter=swapped, **ONE)
    np.testing.assert_equal([seen["image"] for seen in server.seen], [FRONT, WRIST])
    assert "the first of the images is 'wrist'" in caplog.text


async def test_what_the_server_asks_of_its_benchmark_is_warned_of(runtime, pi0, caplog):
    async with pi0(get_observation_params=lambda: {"absolute_action": True}) as server:
        await runtime.evaluate(Arm, server.address, adapter=sending(), **ONE)
    assert "asks its benchmark for {'absolute_action': True}" in caplog.text


async def test_an_episode_starts_with_its_suite(runtime, pi0):
    async with pi0() as server:
        for arguments in ({"suite": "libero_goal"}, None):
            await runtime.evaluate(Arm, server.address, adapter=sending(), env_arg=arguments, **ONE)
    assert [task["suite"] for task in server.tasks] == ["libero_goal", "Arm"]


async def test_asking_for_more_actions_than_are_sent_is_warned_of(runtime, pi0, caplog):
    async with pi0() as server:
        await runtime.evaluate(Arm, server.address, adapter=sending(), execute=5, **ONE)
    assert "playing 1 of 1 actions of each chunk: --execute is 5" in caplog.text
