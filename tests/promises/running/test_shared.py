"""Large observations, which reach the driver through shared memory."""

import zlib

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from tests.kit import envs
from tests.kit.oracle import answers, outcome, plain_loop
from tests.kit.serving import served


class VideoWriter(gymnasium.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        image = spaces.Box(0, 255, (80, 80, 3), np.uint8)
        self.observation_space = spaces.Dict(image=image, state=env.observation_space)

    def observation(self, state):
        rng = np.random.default_rng(zlib.crc32(state))
        return {"image": rng.integers(256, size=(80, 80, 3), dtype=np.uint8), "state": state}


def glance(image):
    return zlib.crc32(image) % 3


class Looks:
    def act(self, batch):
        actions = [glance(image) for image in batch.observations["image"]]
        batch.observations["image"][:] = 0
        return actions


@pytest.mark.parametrize("slots", [3, 8])
async def test_every_pixel_reaches_the_agent_even_when_a_lane_is_killed(runtime, tmp_path, slots):
    def play(agent, **settings):
        arguments = {"kind": "SIGKILL", "folder": tmp_path / str(len(results))}
        arguments["folder"].mkdir()
        settings.update(env_arg=arguments, wrapper=[VideoWriter], slots=slots, batch_size=4)
        return runtime.evaluate(envs.Faulty, agent, seeds="0-29", **settings)

    results = []
    results.append(await play(Looks, placement="driver"))
    async with served(Looks) as address:
        results.append(await play(address))
    expected = [
        plain_loop(VideoWriter(envs.Walk()), lambda seen: glance(seen["image"]), seed)
        for seed in range(30)
    ]
    assert list(map(outcome, results[0].episodes)) == expected
    assert answers(results[0]) == answers(results[1])
    assert len(list(tmp_path.glob("*/3-0"))) == 2


class Stumbles(VideoWriter):
    """Raises in the second step of one seed, and shows another's images as lists."""

    def reset(self, *, seed=None, options=None):
        self.seed, self.steps = seed, 0
        return super().reset(seed=seed, options=options)

    def step(self, action):
        seen, *rest = super().step(action)
        self.steps += 1
        if (self.seed, self.steps) == (2, 2):
            raise ValueError("it stumbled")
        return {**seen, "image": seen["image"].tolist()} if self.seed == 5 else seen, *rest


@pytest.mark.parametrize("placement", ["lane", "driver"])
async def test_an_episode_that_fails_or_is_unlike_moves_no_image_of_another(runtime, placement):
    settings = {"slots": 8, "batch_size": 4, "lanes": 1, "placement": placement}
    result = await runtime.evaluate(envs.Walk, Looks, seeds="0-15", wrapper=[Stumbles], **settings)
    assert [record.seed for record in result.episodes if record.fault] == [2]
    for record in filter(lambda each: not each.fault, result.episodes):
        plain = plain_loop(
            VideoWriter(envs.Walk()), lambda seen: glance(seen["image"]), record.seed
        )
        assert outcome(record) == plain
