"""vla-eval's own classes, on stand-ins for simulators that need a GPU or minutes to compile."""

import sys
from types import ModuleType, SimpleNamespace

import gymnasium
import numpy as np
import pytest

import lanewise
from lanewise_lanes.integrations.vla_eval.simulator import find
from tests.kit.needs import needs

pytestmark = needs("vla_eval")

DOJO = """
from types import SimpleNamespace
import numpy as np
from vla_eval.benchmarks.robodojo.benchmark import RoboDojoBenchmark

class Scene:
    seed_manager, success = SimpleNamespace(seed_list=range(9)), [False]
    run_reward = take_action = close = lambda *_: None
    is_episode_end = lambda _: True

    def reset(self, seed):
        if seed[0] in (1, 4):
            raise RuntimeError("unstable")

    def get_obs(self):
        return {"vision": {"head": {"color": np.zeros((2, 2, 3), np.uint8)}}}

class Dojo(RoboDojoBenchmark):
    def _build_env(self, task_name):
        return Scene()

    def get_tasks(self):
        return [{"name": name} for name in self._task_names]

    def get_metric_keys(self):
        return {"layout_id": "mean"}
"""
WORKING_LAYOUTS = [0, 2, 3, 5, 6, 7]


@pytest.fixture
def dojo(tmp_path):
    (tmp_path / "dojo.py").write_text(DOJO)
    return f"{tmp_path}/dojo.py:Dojo"


def last_step(env, episode, seed=0):
    env.lanewise_episode = episode
    env.reset(seed=seed)
    while not any((step := env.step(env.action_space.sample()))[2:4]):
        pass
    return step


def test_an_episodes_number_picks_the_layout_that_robodojo_gives_it_in_order(dojo):
    own = {}
    exec(DOJO, own)
    alone, in_order = own["Dojo"](), []
    for _ in WORKING_LAYOUTS:
        alone.reset({"name": "stack_blocks"})
        in_order.append(alone._current_layout_id)
    assert in_order == WORKING_LAYOUTS
    env, order = find(dojo)(), [3, 0, 3, 5, 1]
    assert [last_step(env, k)[4]["layout_id"] for k in order] == [in_order[k] for k in order]
    env.close()


async def test_robodojo_plays_each_layout_once_across_lanes_and_a_resume(runtime, dojo, tmp_path):
    for episodes in (3, 6):
        result = await runtime.evaluate(
            f"vla-eval:{dojo}", "random", episodes=episodes, out=tmp_path / "run"
        )
    assert [record.metrics["layout_id"] for record in result.episodes] == WORKING_LAYOUTS


def test_robodojo_is_given_one_task(dojo):
    with pytest.raises(lanewise.InputError, match="task_index=N"):
        lanewise.run(f"vla-eval:{dojo}", "random", env_arg={"tasks": ["a", "b"]})


@pytest.mark.parametrize("goal_at", [None, 2])
def test_kinetix_succeeds_at_the_goal_and_not_by_coming_closer(goal_at):
    env = find("kinetix")(observation_type="symbolic", max_episode_steps=3)
    benchmark = env._benchmark
    benchmark._jax = SimpleNamespace(random=SimpleNamespace(PRNGKey=int, split=lambda k: (k, k)))
    benchmark._jnp, benchmark._env, benchmark._current_level = np, object(), "grasp_easy"
    benchmark._jit_reset = lambda *_: ([0.0], 0)

    def step(key, steps, action, parameters):
        is_at_goal = steps + 1 == goal_at
        return [0.0], steps + 1, 0.01 + is_at_goal, is_at_goal, {"GoalR": is_at_goal}

    benchmark._jit_step = step
    assert last_step(env, 0)[4]["success"] == (goal_at is not None)
    env.close()


@pytest.mark.parametrize("benchmark", ["maniskill2", "mikasa"])
def test_maniskill_is_reset_with_each_episodes_seed(monkeypatch, benchmark):
    seeds = []

    def reset(seed=None):
        seeds.append(seed)
        return {"image": {"base_camera": {"rgb": np.zeros((2, 2, 3), np.uint8)}}}, {}

    class Wrapper:
        def __init__(self, env):
            self.env = env

        def reset(self, **keywords):
            return self.env.reset(**keywords)

    mikasa = ("", ".vla", ".vla.memory_envs", ".vla.utils", ".vla.utils.wrappers")
    for name in ("mani_skill2", "mani_skill2.envs", *(f"mikasa_robo_suite{n}" for n in mikasa)):
        monkeypatch.setitem(sys.modules, name, module := ModuleType(name))
    module.StateOnlyTensorToDictWrapper = Wrapper
    monkeypatch.setattr(gymnasium, "make", lambda *_, **__: SimpleNamespace(reset=reset))
    env = find(benchmark)()
    for seed in (7, 3):
        env.reset(seed=seed)
    assert seeds == [7, 3]
    env.close()
