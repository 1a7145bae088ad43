"""vla-eval's own server plays as the same policy does in the driver."""

import pickle
from functools import partial

import msgpack
import numpy as np
import pytest

from lanewise import adapters
from lanewise.inference import foreign
from lanewise_lanes.wire.codec import WireError
from tests.kit import envs
from tests.kit.gliding import TWELVE, check_like_own, chunk_for
from tests.kit.needs import needs
from tests.kit.serving import running

pytestmark = needs("websockets")


@needs("vla_eval")
async def test_the_real_vla_eval_server(runtime, unused_tcp_port):
    from vla_eval.model_servers.predict import PredictModelServer
    from vla_eval.model_servers.serve import serve_async

    ends = []

    class Server(PredictModelServer):
        def predict(self, obs, ctx):
            assert obs["task_description"] == "Glide"
            return {"actions": chunk_for(obs["state"])}

        async def on_episode_end(self, result, ctx):
            ends.append(ctx.episode_id)
            await super().on_episode_end(result, ctx)

    async with running(partial(serve_async, Server(chunk_size=3), "127.0.0.1", unused_tcp_port)):
        address = f"vla-eval://127.0.0.1:{unused_tcp_port}"
        adapter = adapters.AddText("task_description")
        result = await runtime.evaluate(envs.Glide, address, adapter=adapter, **TWELVE)
    await check_like_own(runtime, result)
    assert len(set(ends)) >= 11


def test_an_object_array_is_refused():
    from lanewise.integrations.vla_eval import client

    data = pickle.dumps(np.array([None]))
    with pytest.raises(WireError, match="refused"):
        foreign.unpack(
            msgpack.packb({"__ndarray__": True, "dtype": "|O", "shape": [1], "data": data}),
            client.restore,
        )
