import gymnasium
import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv

import lanewise
from lanewise.experiment.snapshot import Contents
from lanewise.lanes.remote.matching import description_of, differences
from lanewise.plan.suite import make_tasks
from tests.kit import agents, envs
from tests.kit.altered import Spring
from tests.kit.joining import beside, join, listening
from tests.kit.needs import ROOT
from tests.kit.oracle import answers, outcome, plain_loop


def lean(observation):
    return int(observation[2] + 0.05 * observation[3] > 0)


def push(observation):
    return np.float32([0.5, -0.25])


def cart_pole(length=0.5, masspole=0.1, derive=True):
    env = gymnasium.make("CartPole-v1")
    bare = env.unwrapped
    bare.length, bare.masspole = length, masspole
    if derive:
        bare.total_mass, bare.polemass_length = masspole + bare.masscart, masspole * length
    return env


async def test_what_the_constructor_derives_from_an_attribute_follows_it(runtime):
    given = {"length": 1.5, "masspole": 2}
    one = await runtime.evaluate("CartPole-v1", lean, seeds="0-7", env_attr=given, lanes=1, slots=1)
    many = await runtime.evaluate("CartPole-v1", lean, seeds="0-7", env_attr=given)
    assert answers(one) == answers(many)
    found = list(map(outcome, one.episodes))
    assert found == [plain_loop(cart_pole(**given), lean, seed) for seed in range(8)]
    assert found != [plain_loop(cart_pole(**given, derive=False), lean, seed) for seed in range(8)]


async def test_each_condition_has_its_own_value_and_the_usual_one_returns(runtime):
    vary = {"env_attr.length": [2, None, 0.25]}
    result = await runtime.evaluate("CartPole-v1", lean, episodes=3, lanes=1, vary=vary)
    lengths = dict(zip(result.summary["tasks"], (2, 0.5, 0.25), strict=True))
    for record in result.episodes:
        assert outcome(record) == plain_loop(cart_pole(lengths[record.task]), lean, record.seed)


async def test_a_drawn_attribute_holds_for_its_own_episode_alone(runtime):
    given = {"episodes": 12, "sample": {"env_attr.length": "0.2:3"}, "env_attr": {"masspole": 2}}
    one = await runtime.evaluate("CartPole-v1", lean, lanes=1, slots=1, **given)
    assert answers(one) == answers(await runtime.evaluate("CartPole-v1", lean, **given))
    for record in one.episodes:
        env = cart_pole(record.condition["env_attr.length"], masspole=2)
        assert outcome(record) == plain_loop(env, lean, record.seed)


class Brittle(envs.Faulty):
    def __init__(self, **arguments):
        super().__init__("os._exit", **arguments)
        self.weight = 1.0
        self.double = 2 * self.weight

    def step(self, action):
        return super().step(action * self.double)


async def test_an_episode_that_crashes_its_lane_meets_the_same_values_again(runtime, tmp_path):
    given = {"seeds": "2-5", "sample": {"env_attr.weight": "1:9", "observation_delay": "0:3"}}
    arguments = {"folder": str(tmp_path)}
    crashed = await runtime.evaluate(Brittle, agents.steer, env_arg=arguments, **given)
    calm = await runtime.evaluate(Brittle, agents.steer, env_arg=arguments, **given)
    assert [each.episodes[1].attempts for each in (crashed, calm)] == [2, 1]
    assert answers(crashed) == answers(calm)


async def test_a_lane_that_joins_sets_only_the_attributes_that_its_own_flags_name(runtime):
    env = f"{ROOT}/tests/kit/altered.py:Spring"
    own = {"env_attr": {"DRAG": 0.25}, "sample": {"env_attr.stiffness": "1:3"}}
    given = {"episodes": 3, "observation_delay": 1, **own}
    local = await runtime.evaluate(env, push, **given)
    async with listening() as driver, beside(join(driver.address, env, **own)):
        assert answers(await driver.evaluate(env, push, **given)) == answers(local)
    tasks = [make_tasks(env, "random", {"env_attr": {"DRAG": drag}})[0] for drag in (1, 2)]
    (found,) = differences(*(description_of(task, Contents(), {}) for task in tasks))
    assert found.startswith("env_attr differs")


def test_a_run_in_the_callers_process_leaves_the_class_as_it_was():
    before = dict(vars(CartPoleEnv))
    result = lanewise.run("CartPole-v1", lean, episodes=1, env_attr={"length": 2}, in_process=True)
    assert outcome(result.episodes[0]) == plain_loop(cart_pole(2), lean, 0)
    assert dict(vars(CartPoleEnv)) == before


async def test_arrays_and_attributes_of_the_class_reach_the_parts_built_from_them(runtime):
    given = {"stiffness": 3, "pull": [1, -2], "DRAG": 0.25}
    result = await runtime.evaluate(Spring, push, seeds="0-2", env_attr=given)
    env = Spring()
    env.parts["force"] = np.array([0.75, -1.5])
    assert list(map(outcome, result.episodes)) == [plain_loop(env, push, seed) for seed in range(3)]


@pytest.mark.parametrize(
    ("env", "given", "message"),
    [
        ("CartPole-v1", {"lenght": 1}, "no attribute 'lenght'. Did you mean length"),
        ("CartPole-v1", {"length": "1,5"}, "same kind as its usual value, 0.5"),
        ("CartPole-v1", {"length": float("nan")}, "a finite number"),
        ("CartPole-v1", {"spec.id": "x"}, "attributes' names"),
        (Spring, {"size": 1}, "give --env-arg size=VALUE"),
        (Spring, {"FLOOR": 3}, "other than as self.FLOOR"),
        (Spring, {"period": 1}, "that is a property"),
        (Spring, {"count": 4}, "another shape"),
        (f"{ROOT}/examples/array_slice.py:CartPoles", {"length": 1}, "holds all its slots"),
    ],
)
async def test_an_attribute_that_would_not_fully_apply_is_refused(runtime, env, given, message):
    with pytest.raises(lanewise.InputError, match=message):
        await runtime.evaluate(env, "random", episodes=2, env_attr=given)


async def test_an_attribute_that_reset_overwrites_gives_no_score(runtime):
    with pytest.raises(lanewise.LanewiseError, match="the environment itself changes it"):
        await runtime.evaluate(Spring, push, episodes=2, env_attr={"place": 4})


async def test_a_scale_needs_a_physics_model(runtime):
    with pytest.raises(lanewise.InputError, match="--mass-scale changes a physics engine's model"):
        await runtime.evaluate(envs.Walk, "random", episodes=2, mass_scale=2)
