import os

import numpy as np
import pytest
from gymnasium import spaces

import lanewise
from lanewise import adapters
from tests.kit import agents, envs
from tests.kit.needs import needs
from tests.kit.oracle import answers

IMAGE = np.arange(4 * 6 * 3, dtype=np.uint8).reshape(4, 6, 3)


def observe(step, *values, info=None):
    context = adapters.AdapterContext("Stack-v0", 0, info or {})
    return [step.observation(value, context) for value in values][-1]


def test_keys_are_picked_renamed_and_nested():
    assert observe(adapters.Pick("b"), {"a": 1, "b": 2}) == {"b": 2}
    swap = adapters.Rename({"a": "b", "b": ("video", "front")})
    assert observe(swap, {"a": 1, "b": 2, "c": 3}) == {"b": 1, "video": {"front": 2}, "c": 3}


def test_image_steps_leave_other_parts_alone():
    given = {"cameras": {"wrist": IMAGE}, "joints": np.arange(3)}
    for step, expected in [
        (adapters.ChannelsFirst(), IMAGE.transpose(2, 0, 1)),
        (adapters.ReverseChannels(), IMAGE[:, :, [2, 1, 0]]),
    ]:
        np.testing.assert_equal(observe(step, given), {**given, "cameras": {"wrist": expected}})


@needs("PIL")
def test_resizing_is_pillows():
    from PIL import Image

    expected = np.array(Image.fromarray(IMAGE).resize((3, 2), Image.Resampling.BILINEAR))
    np.testing.assert_equal(observe(adapters.Resize(2, 3), IMAGE), expected)
    padded = observe(adapters.Resize(4, 3, pad=True), IMAGE)
    np.testing.assert_equal(padded, np.pad(expected, [(1, 1), (0, 0), (0, 0)]))


@needs("PIL", "openpi_client")
def test_padded_images_are_openpis():
    from openpi_client.image_tools import resize_with_pad

    random = np.random.default_rng(0)
    usual = [(480, 640, 224, 224), (256, 256, 224, 224), (180, 320, 224, 224), (200, 300, 224, 224)]
    for rows, columns, height, width in [*usual, *random.integers(16, 120, (200, 4)).tolist()]:
        image = random.integers(0, 256, (rows, columns, 3), np.uint8)
        ours = observe(adapters.Resize(height, width, pad=True), image)
        np.testing.assert_array_equal(ours, resize_with_pad(image, height, width), strict=True)


def test_lists_of_numbers_are_stacked_and_text_is_left():
    first, second = ({"x": [x], "words": ["up"]} for x in (0.5, 1.5))
    stacked = observe(adapters.FrameStack(2), first, second)
    np.testing.assert_equal(stacked, {"x": np.array([[0.5], [1.5]]), "words": ["up"]})


def test_frames_stack_oldest_first():
    assert observe(adapters.FrameStack(3), 1, 2).tolist() == [1, 1, 2]
    assert observe(adapters.FrameStack(3), 1, 2, 3, 4).tolist() == [2, 3, 4]


def test_text_is_given_or_from_info_or_the_tasks_name():
    assert observe(adapters.AddText(), 1) == {"state": 1, "prompt": "Stack-v0"}
    assert observe(adapters.AddText("say", "go"), {}) == {"say": "go"}
    assert observe(adapters.AddText(from_info="goal"), {}, info={"goal": "up"}) == {"prompt": "up"}


class Checks:
    """Sees what the adapter made in the lane, of this episode alone."""

    def setup(self, observation_space, action_space):
        assert observation_space["history"].shape == (2, 3)

    def act(self, batch):
        history = batch.observations["history"][batch.live]
        assert (batch.seeds[batch.live] == history[:, :, 2].T).all()
        assert (history[:, 0, 1] == np.maximum(batch.steps[batch.live] - 1, 0)).all()
        assert os.getpid() not in batch.observations["pid"]
        assert batch.observations["prompt"] == ["Glide"] * len(batch)
        return {"x": np.full((len(batch), 1), 10.0), "y": np.full((len(batch), 1), 2.5)}


async def test_an_adapter_maps_both_ways_in_the_lane(runtime):
    chain = [
        lambda observation: {"history": observation, "pid": os.getpid()},
        adapters.FrameStack(2, "history"),
        adapters.AddText(),
        adapters.ClipActions(-1, 0.75),
        adapters.ScaleActions(-1, 1, policy_low=0, policy_high=10),
        adapters.JoinActions("x", "y"),
    ]
    adapted = await runtime.evaluate(envs.Glide, Checks, adapter=chain, episodes=40, slots=5)
    direct = await runtime.evaluate(envs.Glide, lambda _: [0.75, -0.5], episodes=40)
    assert answers(adapted) == answers(direct)


async def test_an_adapters_error_names_the_missing_key(runtime):
    arguments = {"observation_space": spaces.Dict(image=spaces.Discrete(2))}
    with pytest.raises(lanewise.RunError, match="Did you mean image"):
        await runtime.evaluate(
            envs.Sampled,
            agents.stay,
            env_arg=arguments,
            adapter=adapters.Pick("imgae"),
            on_error="stop",
        )
