"""Networks as their own projects export them, against those projects' own inference."""

import gymnasium
import numpy as np
import pytest

import lanewise
from tests.kit.needs import needs
from tests.kit.oracle import answers, plain_loop

pytestmark = [needs("torch", "onnx", "onnxruntime"), pytest.mark.filterwarnings("ignore")]


def export(module, examples, path, **names):
    import torch

    if path.suffix == ".onnx":
        torch.onnx.export(module.eval(), examples, path, dynamo=False, **names)
    elif path.suffix == ".pt2":
        torch.export.save(torch.export.export(module.eval(), examples), path)
    else:
        torch.jit.save(torch.jit.freeze(torch.jit.trace(module.eval(), examples)), path)
    return path


def deterministic(network):
    import torch

    class Deterministic(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.network = network

        def forward(self, observation):
            return self.network(observation, deterministic=True)

    torch.distributions.Distribution.set_default_validate_args(False)
    return Deterministic()


async def assert_plays_as(runtime, path, new_policy, env="Pendulum-v1", **settings):
    result = await runtime.evaluate(env, path, episodes=5, max_steps=25, batch_size=2, **settings)
    own = gymnasium.make(env, max_episode_steps=25)
    expected = [plain_loop(own, new_policy(), record.seed)[0] for record in result.episodes]
    assert [record.total_reward for record in result.episodes] == pytest.approx(expected, rel=1e-5)
    return result


@needs("stable_baselines3")
@pytest.mark.parametrize(("suffix", "sde"), [(".onnx", True), (".pt", False), (".pt2", False)])
async def test_a_squashed_actor_is_rescaled_and_the_user_is_told(runtime, tmp_path, suffix, sde):
    import torch
    from stable_baselines3 import SAC

    model = SAC("MlpPolicy", "Pendulum-v1", seed=0, buffer_size=1, use_sde=sde)
    path = export(deterministic(model.actor), (torch.zeros(1, 3),), tmp_path / f"sac{suffix}")
    result = await assert_plays_as(
        runtime, path, lambda: lambda seen: model.predict(seen, deterministic=True)[0]
    )
    assert "are rescaled" in str(result.summary["warnings"])
    result = await assert_plays_as(
        runtime,
        path,
        lambda: lambda seen: model.predict(seen, deterministic=True)[0] / 2,
        agent_arg={"rescale": False},
    )
    assert "rescale" not in str(result.summary["warnings"])


@needs("stable_baselines3")
async def test_ppo_is_normalised_and_clipped_but_not_rescaled(runtime, tmp_path):
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    env = VecNormalize(make_vec_env("Pendulum-v1"))
    model = PPO("MlpPolicy", env, n_steps=64, n_epochs=1, seed=0).learn(64)
    model.policy.action_net.weight.data *= 500
    env.save(tmp_path / "statistics.pkl")
    path = export(deterministic(model.policy), (torch.zeros(1, 3),), tmp_path / "ppo.onnx")
    await assert_plays_as(
        runtime,
        path,
        lambda: lambda seen: model.predict(env.normalize_obs(seen), deterministic=True)[0],
        agent_arg={"vecnormalize": str(tmp_path / "statistics.pkl")},
    )


@needs("rsl_rl")
@pytest.mark.parametrize(
    ("cell", "name"),
    [
        (None, "script.pt"),
        ("lstm", "script.pt"),
        ("gru", "buffers.pt2"),
        ("lstm", "arguments.pt2"),
        ("lstm", "arguments.onnx"),
        ("gru", "arguments.onnx"),
    ],
)
async def test_rsl_rl_exports_keep_state_for_each_episode(runtime, tmp_path, cell, name):
    import torch
    from rsl_rl.models import MLPModel, RNNModel
    from tensordict import TensorDict

    def observed(seen):
        return TensorDict({"policy": torch.as_tensor(seen)[None]}, [1])

    torch.manual_seed(0)
    shape = observed(torch.zeros(3)), {"actor": ["policy"]}, "actor", 1, [8]
    model = RNNModel(*shape, rnn_type=cell, rnn_hidden_dim=8) if cell else MLPModel(*shape)
    path = tmp_path / name
    if path.stem == "script":
        torch.jit.script(model.as_jit()).save(path)
    elif path.stem == "buffers":
        export(model.as_jit(), (torch.zeros(1, 3),), path)
    else:
        own = model.as_onnx()
        names = {"input_names": own.input_names, "output_names": own.output_names}
        export(own, own.get_dummy_inputs(), path, **names)

    def new_policy():
        model.reset()
        return lambda seen: model(observed(seen))[0].detach().numpy()

    result = await assert_plays_as(runtime, path, new_policy)
    served = await runtime.evaluate(
        "Pendulum-v1", path, episodes=5, max_steps=25, batch_size=2, placement="driver"
    )
    assert answers(served) == answers(result)


async def test_a_unity_model_gets_masks_and_memory_and_gives_its_best_action(runtime, tmp_path):
    import torch

    class Actor(torch.nn.Module):
        def forward(self, seen, masks, memory):
            memory = 0.5 * memory + seen[:, None]
            best = (memory[:, 0, 2:] * torch.tensor([-1, 1]) * masks).argmax(1, keepdim=True)
            return torch.tensor([3.0]), 1 - best, best, memory

    outputs = "version_number discrete_actions deterministic_discrete_actions recurrent_out"
    path = export(
        Actor(),
        (torch.zeros(1, 4), torch.ones(1, 2), torch.zeros(1, 1, 4)),
        tmp_path / "unity.onnx",
        input_names=["obs_0", "action_masks", "recurrent_in"],
        output_names=outputs.split(),
    )

    def new_policy():
        memory = np.zeros(4, np.float32)

        def policy(seen):
            memory[:] = 0.5 * memory + seen
            return int(memory[3] > -memory[2])

        return policy

    await assert_plays_as(runtime, path, new_policy, "CartPole-v1")


async def test_a_network_that_draws_gets_a_warning(runtime, tmp_path):
    import torch

    class Noisy(torch.nn.Module):
        def forward(self, seen):
            return seen[:, :1] + torch.randn_like(seen[:, :1])

    path = export(Noisy(), (torch.zeros(1, 3),), tmp_path / "noisy.onnx")
    result = await runtime.evaluate("Pendulum-v1", path, episodes=1, max_steps=2)
    assert "cannot be repeated" in str(result.summary["warnings"])


async def test_a_state_dict_is_answered_with_an_agent_that_works(runtime, tmp_path):
    import torch

    torch.save(torch.nn.Linear(3, 1).state_dict(), path := tmp_path / "weights.pt")
    with pytest.raises(lanewise.InputError, match="lacks the network's code") as caught:
        await runtime.evaluate("Pendulum-v1", path)
    lines = [line[4:] for line in str(caught.value).splitlines() if line.startswith("    ")]
    lines[1] = "Network = lambda: torch.nn.Linear(3, 1)"
    (tmp_path / "agent.py").write_text("\n".join(lines))
    result = await runtime.evaluate("Pendulum-v1", f"{tmp_path}/agent.py:act", episodes=1)
    assert (len(lines), result.episodes[0].steps) == (5, 200)


async def test_a_torch_file_that_does_not_fit_is_bad_input(runtime, tmp_path):
    import torch

    path = export(torch.nn.Linear(3, 1), (torch.zeros(1, 3),), tmp_path / "policy.pt")
    with pytest.raises(lanewise.InputError, match=r"cannot run on observations of shape \[4\]"):
        await runtime.evaluate("CartPole-v1", path)
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(lanewise.InputError, match="not a whole TorchScript"):
        await runtime.evaluate("Pendulum-v1", path)


@pytest.mark.parametrize("suffix", [".onnx", ".pt"])
async def test_an_images_channels_go_first_if_the_network_wants(runtime, tmp_path, suffix):
    import torch

    def make():
        return gymnasium.wrappers.TransformObservation(
            gymnasium.make("Pendulum-v1", max_episode_steps=10),
            lambda seen: np.arange(20, dtype=np.float32).reshape(4, 5, 1) * seen,
            gymnasium.spaces.Box(-200, 200, (4, 5, 3)),
        )

    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Conv2d(3, 1, (4, 5)), torch.nn.Flatten())
    path = export(network, (torch.zeros(1, 3, 4, 5),), tmp_path / f"camera{suffix}")
    (record,) = (await runtime.evaluate(make, path, episodes=1)).episodes

    def policy(seen):
        return network(torch.tensor(seen).permute(2, 0, 1)[None])[0].detach().numpy()

    assert record.total_reward == pytest.approx(plain_loop(make(), policy, record.seed)[0], 1e-5)
