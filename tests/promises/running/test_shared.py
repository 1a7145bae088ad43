"""Large observations, which reach the driver through shared memory."""

import time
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


class Fades(gymnasium.Env):
    """Shows its seed in an image and in a map of depths. Its last observation is blank."""

    image, depths = spaces.Box(0, 255, (64, 64, 3), np.uint8), spaces.Box(1, 99, (64, 64))
    observation_space = spaces.Dict(image=image, depths=depths)
    action_space = spaces.Discrete(100)

    def reset(self, *, seed=None, options=None):
        self.seed, self.left = seed, 2 + 7 * seed % 11
        return self.seen(), {}

    def step(self, action):
        self.left -= 1
        return self.seen(), float(action), not self.left, False, {}

    def seen(self):
        value = (1 + self.seed) * bool(self.left)
        return {k: np.full(s.shape, value, s.dtype) for k, s in self.observation_space.items()}


class Fussy:
    """Refuses a blank row, spoils the depths, and acts on the first image of each episode."""

    def __init__(self, seconds):
        self.seconds = seconds

    def act(self, batch):
        time.sleep(self.seconds)  # as a slow agent, it gets several lanes' rows in one call
        image, depths = batch.observations["image"], batch.observations["depths"]
        assert image.min() >= 1
        assert depths.min() >= 1
        depths[:] = 0
        rows = zip(image, batch.memory, strict=True)
        return [memory.setdefault("first", row).max() for row, memory in rows]


@pytest.mark.parametrize(("placement", "seconds"), [("lane", 0), ("driver", 0), ("driver", 0.002)])
@pytest.mark.parametrize("any_row", [False, True])
async def test_padding_never_shows_a_last_or_blank_or_spoiled_observation(
    runtime, placement, seconds, any_row
):
    settings = {"slots": 16, "batch_size": 4, "placement": placement, "any_row": any_row}
    result = await runtime.evaluate(Fades, Fussy(seconds), seeds="0-40", retries=0, **settings)
    assert [(record.total_reward, record.attempts) for record in result.episodes] == [
        ((1 + seed) * (2 + 7 * seed % 11), 1) for seed in range(41)
    ]
