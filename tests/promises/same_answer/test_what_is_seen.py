"""Disturbed images, delayed observations and other wordings, against a loop that uses SciPy."""

import copy
import math
from itertools import product

import numpy as np
import pytest
from scipy import ndimage

import lanewise
from tests.kit import envs, games
from tests.kit.altered import Scene, Undeclared, look
from tests.kit.oracle import answers

EACH = [
    {"image_shift": 3},
    {"image_blur": 1.3},
    {"image_brightness": -0.31},
    {"image_patch": 0.2},
    {"image_drop": 0.4},
    {"observation_delay": 2},
    {"instruction": ["raise it", "please {instruction}, {now}", "up"]},
]
ALL = {name: value for each in EACH for name, value in each.items()}


def by_hand(seed, cameras=("front", "wrist"), **given):
    """The total reward of one episode, as docs/suites.md has it."""
    shifting, covering, dropping, wording = (
        np.random.default_rng([seed, 0, k]) for k in (4, 5, 6, 7)
    )
    angles = {key: 2 * math.pi * shifting.random() for key in cameras}
    corners = {key: covering.random(2) for key in cameras}
    texts = given.get("instruction", ["{instruction}"])
    text = texts[wording.integers(len(texts))]

    def through_camera(key, image):
        plane = np.moveaxis(image, 0, 2) if key == "wrist" else image
        pixels, white = given.get("image_shift", 0), 1 if key == "wrist" else 255
        move = round(pixels * math.sin(angles[key])), round(pixels * math.cos(angles[key])), 0
        plane = ndimage.shift(plane.astype(float), move, order=0, mode="nearest")
        sd = given.get("image_blur", 0)
        plane = ndimage.gaussian_filter(plane, (sd, sd, 0), mode="nearest", truncate=3)
        plane = np.clip(plane + given.get("image_brightness", 0) * white, 0, white)
        height, width = (round(n * given.get("image_patch", 0) ** 0.5) for n in plane.shape[:2])
        top, left = (corners[key] * (np.subtract(plane.shape[:2], (height, width)) + 1)).astype(int)
        plane[top : top + height, left : left + width] = 0
        return (np.moveaxis(plane, 2, 0) if key == "wrist" else plane.round()).astype(image.dtype)

    env, history, total, has_ended = Scene(), [], 0.0, False
    observation = env.reset(seed=seed)[0]
    while not has_ended:
        seen = copy.deepcopy(observation)
        is_dropped = dropping.random() < given.get("image_drop", 0) and history
        for key in cameras:
            seen[key] = history[-1][key] if is_dropped else through_camera(key, seen[key])
        seen["task"] = text.replace("{instruction}", seen["task"])
        history.append(seen)
        late = history[max(len(history) - 1 - given.get("observation_delay", 0), 0)]
        observation, reward, has_ended, *_ = env.step(look(late))
        total += float(reward)
    return total


@pytest.mark.parametrize("given", [*EACH, ALL], ids=lambda given: "+".join(given)[:20])
async def test_the_agent_sees_what_a_plain_loop_shows_it(runtime, given):
    one = await runtime.evaluate(Scene, look, episodes=6, lanes=1, slots=1, **given)
    many = await runtime.evaluate(Scene, look, episodes=6, slots=3, **given)
    assert answers(one) == answers(many)
    totals = [record.total_reward for record in one.episodes]
    assert totals == [by_hand(record.seed, **given) for record in one.episodes]
    assert totals != [by_hand(record.seed) for record in one.episodes]


async def test_each_episode_meets_the_values_that_were_drawn_for_it(runtime):
    sample = dict.fromkeys(("image_blur", "image_patch", "image_drop"), "0:0.6")
    sample |= {"image_shift": "0:3", "observation_delay": "0:2", "image_brightness": "-0.5:0.5"}
    sample["instruction"] = ["go", "{instruction} now"]
    one = await runtime.evaluate(Scene, look, episodes=12, lanes=1, slots=1, sample=sample)
    assert answers(one) == answers(await runtime.evaluate(Scene, look, episodes=12, sample=sample))
    for record in one.episodes:
        drawn = {**record.condition, "instruction": [record.condition["instruction"]]}
        assert record.total_reward == by_hand(record.seed, **drawn)


async def test_images_and_text_are_found_where_no_space_declares_them(runtime):
    result = await runtime.evaluate(Undeclared, look, episodes=3, **ALL)
    for record in result.episodes:  # floats with no bounds could be anything, so they are left
        assert record.total_reward == by_hand(record.seed, ["front"], **ALL)


async def test_conditions_that_share_environments_leave_nothing_in_them(runtime):
    vary = {"image_patch": [0.5, 0], "instruction": ["go", None]}
    result = await runtime.evaluate(Scene, look, episodes=2, lanes=1, vary=vary)
    conditions = product((0.5, 0), (["go"], ["{instruction}"]))
    by_task = dict(zip(result.summary["tasks"], conditions, strict=True))
    for record in result.episodes:
        patch, texts = by_task[record.task]
        assert record.total_reward == by_hand(record.seed, image_patch=patch, instruction=texts)


async def test_a_delayed_observation_has_the_mask_that_holds_now(runtime):
    def first_legal(observation):
        return np.flatnonzero(observation["action_mask"])[0]

    given = {"env_arg": {"via": "key"}, "episodes": 3, "observation_delay": 2}
    result = await runtime.evaluate(envs.Masked, first_legal, **given)
    assert [record.total_reward for record in result.episodes] == [10, 10, 10]


@pytest.mark.parametrize(
    ("env", "given", "message"),
    [
        (envs.Glide, {"image_blur": 1}, "--image-blur changes images, and .* have none"),
        (envs.Glide, {"vary": {"image_drop": [0, 0.1]}}, "--image-drop changes images"),
        (envs.Glide, {"vary": {"env_attr.drag": [None, 1]}}, "has no attribute 'drag'"),
        (envs.Glide, {"sample": {"image_shift": "0:4"}}, "--image-shift changes images"),
        (envs.Glide, {"sample": {"env_attr.drag": "0:4"}}, "has no attribute 'drag'"),
        (envs.Glide, {"instruction": "go"}, "--instruction replaces the text"),
        (games.Nim, {"observation_delay": 1}, "another seat's"),
        (Scene, {"image_brightness": 1.5}, "from -1 to 1"),
        (Scene, {"vary": {"image_blurr": [1]}}, "Did you mean image_blur"),
    ],
)
async def test_what_cannot_apply_is_refused_before_any_episode(runtime, env, given, message):
    played = []
    with pytest.raises(lanewise.InputError, match=message):
        await runtime.evaluate(env, "random", episodes=2, on_record=played.append, **given)
    assert not played
