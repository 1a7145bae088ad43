"""A simulator's tensors reach an agent in its lane with no trip through NumPy."""

import subprocess
import sys
from functools import cache
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import lanewise
from tests.kit.needs import ROOT, needs
from tests.kit.oracle import answers
from tests.kit.vectors import Drift

pytestmark = [needs("torch"), pytest.mark.filterwarnings("ignore")]

RSL_RL = Path(__file__).parents[1] / "rsl_rl" / "trained"
USES = []  # the functions that a simulator's tensors, and what came of them, were given to


@cache
def traced():
    """A kind of tensor that torch's functions pass on, and that NumPy loses."""
    import torch

    class Traced(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, *others):
            USES.append(function.__name__)
            return super().__torch_function__(function, *others)

    return Traced


class OnDevice(Drift):
    """Writes doubles into one tensor again and again, though its space says floats."""

    single_action_space = gym.spaces.Box(-1, 1, (2,))

    def __init__(self, num_envs, shape=(4,)):
        import torch

        super().__init__(num_envs)
        self.single_observation_space = gym.spaces.Box(-9, 9, shape)
        self.weights = np.linspace(-1, 1, np.prod(shape)).reshape(shape)
        self.seen = torch.zeros(num_envs, *shape, dtype=torch.float64).as_subclass(traced())

    def reset(self, **keywords):
        return self.show(super().reset(**keywords)[0]), {}

    def step(self, actions):
        *results, infos = super().step(np.clip(actions.numpy(), -0.1, 0.1))
        return self.show(infos["final_obs"]), *results[1:], {}

    def show(self, places):
        self.seen.numpy()[:] = np.multiply.outer(places[:, 0], self.weights)
        return self.seen


class Pushes:
    def act(self, batch):
        seen = batch.tensors("cpu")
        assert np.array_equal(seen.numpy(), batch.observations)
        if batch.episodes.max() < 100:  # and so it is not being tried out
            USES.append("own" if type(seen) is traced() else "copied")
        actions = seen[:, 2:].sign() / 10
        seen.zero_()
        return actions


def play(agent, placement, shape=(4,), **settings):
    USES.clear()
    settings = {"wave": 6, "episodes": 12, "max_steps": 12, "in_process": True, **settings}
    result = lanewise.run(
        OnDevice, agent, env_arg={"shape": shape}, placement=placement, **settings
    )
    assert {record.status for record in result.episodes} == {"done"}
    return result


@pytest.mark.parametrize("batch_size", [4, 6, 16])
def test_an_agent_gets_the_simulators_tensors_and_the_same_records(batch_size):
    outside = play(Pushes, "driver", batch_size=batch_size)
    assert {"own", "copied"} & {*USES} == {"copied"}
    assert len({record.steps for record in outside.episodes}) > 1  # so there is padding
    assert answers(play(Pushes, "lane", batch_size=batch_size)) == answers(outside)
    assert {"own", "copied"} & {*USES} == {"own"}


@pytest.mark.parametrize("change", [{"observation_noise": 0.1}, {"adapter": f"{__name__}:Halves"}])
def test_observations_that_were_changed_come_from_the_host(change):
    play(Pushes, "lane", **change)
    assert {"own", "copied"} & {*USES} == {"copied"}


class Halves:
    def observation(self, observation, context):
        return observation / 2


@pytest.mark.parametrize("name", ["5-mlp", "2-lstm"])
def test_a_trainers_network_takes_them(name):
    outside = play(RSL_RL / name / "model_4.pt", "driver")
    assert "linear" not in USES
    assert answers(play(RSL_RL / name / "model_4.pt", "lane")) == answers(outside)
    assert "linear" in USES


def test_an_exported_network_takes_them_with_channels_first(tmp_path):
    import torch

    torch.manual_seed(0)
    layers = torch.nn.Conv2d(3, 8, 3), torch.nn.Flatten(), torch.nn.Linear(8 * 6 * 6, 2)
    example, rows = torch.zeros(2, 3, 8, 8), ({0: torch.export.Dim.AUTO},)
    program = torch.export.export(torch.nn.Sequential(*layers), (example,), dynamic_shapes=rows)
    torch.export.save(program, path := tmp_path / "policy.pt2")
    outside = play(path, "driver", (8, 8, 3))
    assert not any("conv" in name for name in USES)
    assert answers(play(path, "lane", (8, 8, 3))) == answers(outside)
    assert any("conv" in name for name in USES)


def test_a_program_may_first_import_torch_as_its_simulator_is_built():
    code = f"""import lanewise, sys
from {__name__} import OnDevice
assert "torch" not in sys.modules
lanewise.run(OnDevice, "random", wave=2, episodes=2, max_steps=2, in_process=True)
assert sys.modules["torch"].initial_seed() > 2**32  # its own, and none of ours"""
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)
