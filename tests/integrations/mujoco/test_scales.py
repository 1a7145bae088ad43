"""The expected values come from models that MuJoCo has compiled with the other numbers in them."""

import gymnasium
import numpy as np
import pytest

import lanewise
from tests.kit.oracle import answers, outcome, plain_loop

mujoco = pytest.importorskip("mujoco")

# A servo drags a block over the floor, and against a limit, whose softness follows the masses.
SLED = """
<mujoco>
  <statistic extent="7"/>
  <worldbody>
    <geom type="plane" size="9 9 1" friction="{rub} {twist} {roll}"/>
    <body pos="0 0 0.1">
      <inertial pos="0 0 0" mass="{mass}" diaginertia="{spin} {spin} {spin}"/>
      <joint name="x" type="slide" axis="1 0 0" range="-0.05 0.05"/>
      <joint type="slide" axis="0 0 1"/>
      <joint type="hinge" axis="0 1 0"/>
      <geom type="box" size="0.1 0.1 0.1" friction="{rub} {twist} {roll}"/>
    </body>
  </worldbody>
  <actuator><position joint="x" kp="{kp}" kv="{kv}"/></actuator>
</mujoco>
"""


class Sled(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (3,), np.float64)
    action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float64)

    def __init__(self, mass=1, friction=1, gain=1, reloads=False):
        rubs = {"rub": 0.5 * friction, "twist": 0.005 * friction, "roll": 0.001 * friction}
        self.text = SLED.format(mass=2 * mass, spin=0.02 * mass, kp=90 * gain, kv=3 * gain, **rubs)
        self.model, self.reloads = mujoco.MjModel.from_xml_string(self.text), reloads

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if self.reloads:
            self.model = mujoco.MjModel.from_xml_string(self.text)
        self.data = mujoco.MjData(self.model)
        self.data.qvel[:] = self.np_random.normal(size=3) * 0.1
        return self.data.qpos.copy(), {}

    def step(self, action):
        self.data.ctrl[:] = action
        mujoco.mj_step(self.model, self.data, 10)
        reward = self.data.qpos.sum() * self.model.stat.extent
        return self.data.qpos.copy(), reward, self.data.time > 0.5, False, {}


def drag(observation):
    return np.array([0.4])


@pytest.mark.parametrize(
    "given",
    [{"mass": 3}, {"friction": 0.25}, {"gain": 0.5}, {"mass": 0.5, "friction": 2, "gain": 2}],
    ids=str,
)
async def test_a_scaled_model_plays_as_one_compiled_with_those_numbers(runtime, given):
    scales = {f"{name}_scale": value for name, value in given.items()}
    result = await runtime.evaluate(Sled, drag, episodes=4, lanes=1, slots=1, **scales)
    for record in result.episodes:
        assert record.total_reward == pytest.approx(plain_loop(Sled(**given), drag, record.seed)[0])
        assert record.total_reward != pytest.approx(plain_loop(Sled(), drag, record.seed)[0], 1e-3)


def kick(observation):
    return np.tanh(3 * observation[2:5] + 0.3)


def hopper(mass_scale=1, friction_scale=1, gain_scale=1):
    env = gymnasium.make("Hopper-v5")
    model = env.unwrapped.model
    model.body_mass *= mass_scale
    model.body_inertia *= mass_scale
    model.geom_friction *= friction_scale
    model.actuator_gainprm *= gain_scale
    mujoco.mj_setConst(model, mujoco.MjData(model))
    return env


async def test_hopper_has_the_bits_of_a_plain_loop_in_any_slot(runtime):
    given = {"mass_scale": 1.3, "friction_scale": 0.6, "gain_scale": 0.8}
    one = await runtime.evaluate("Hopper-v5", kick, seeds="0-5", lanes=1, slots=1, **given)
    many = await runtime.evaluate("Hopper-v5", kick, seeds="0-5", slots=2, **given)
    assert answers(one) == answers(many)
    env = hopper(**given)
    assert list(map(outcome, one.episodes)) == [plain_loop(env, kick, seed) for seed in range(6)]


async def test_drawn_scales_do_not_add_up_in_a_slot(runtime):
    sample = dict.fromkeys(("mass_scale", "friction_scale", "gain_scale"), "0.5:2")
    result = await runtime.evaluate("Hopper-v5", kick, episodes=4, lanes=1, slots=1, sample=sample)
    for record in result.episodes:
        assert outcome(record) == plain_loop(hopper(**record.condition), kick, record.seed)


async def test_no_friction_is_an_experiment_of_its_own_and_one_is_off(runtime, tmp_path):
    given = {"episodes": 1, "agent_id": "drag", "out": tmp_path}
    first = await runtime.evaluate(Sled, drag, friction_scale=0, **given)
    again = await runtime.evaluate(Sled, drag, friction_scale=0, mass_scale=1, resume=True, **given)
    assert again.episodes == first.episodes
    with pytest.raises(lanewise.InputError, match=r"friction_scale was 0\.0 and is now not set"):
        await runtime.evaluate(Sled, drag, resume=True, **given)


async def test_a_scale_that_could_do_nothing_gives_no_score(runtime):
    with pytest.raises(lanewise.InputError, match="no contact with friction"):
        await runtime.evaluate("Swimmer-v5", "random", episodes=1, friction_scale=2)
    with pytest.raises(lanewise.LanewiseError, match="which undoes --mass-scale"):
        await runtime.evaluate(Sled, drag, episodes=1, env_arg={"reloads": True}, mass_scale=2)
