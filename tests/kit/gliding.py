"""One policy for `envs.Glide`, which other projects' servers serve too."""

import numpy as np

from tests.kit import envs
from tests.kit.oracle import answers

TWELVE = {"seeds": "0-11", "retries": 0, "agent_timeout": 20}


def chunk_for(state):
    """Three actions. Seed 7 makes it raise."""
    if state[2] == 7:
        raise ValueError("the policy blew up")
    return np.tanh(state[0] * np.arange(6.0).reshape(3, 2)).astype(np.float32)


class Own:
    horizon = 3

    def act(self, batch):
        return [chunk_for(state) for state in batch.observations]


async def check_like_own(runtime, result, **settings):
    own = await runtime.evaluate(envs.Glide, Own, **TWELVE, **settings)
    assert answers(result, ["fault"]) == answers(own, ["fault"])
    assert [r.episode for r in result.episodes if r.fault] == [7]
    assert "the policy blew up" in result.episodes[7].fault.message
