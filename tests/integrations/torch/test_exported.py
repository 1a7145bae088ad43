"""Networks as their own projects export them, against those projects' own inference."""

import re
import shlex

import gymnasium
import numpy as np
import pytest
from scipy import stats

import lanewise
from tests.kit import envs
from tests.kit.earlier import as_of_first_release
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
    settings = {"episodes": 5, "max_steps": 25, "batch_size": 2, **settings}
    result = await runtime.evaluate(env, path, **settings)
    own = gymnasium.make(env, max_episode_steps=25)
    expected = [plain_loop(own, new_policy(), record.seed)[0] for record in result.episodes]
    assert [record.total_reward for record in result.episodes] == pytest.approx(expected, rel=1e-5)
    return result


@needs("stable_baselines3")
@pytest.mark.parametrize(("suffix", "sde"), [(".onnx", True), (".pt", False), (".pt2", False)])
async def test_a_squashed_actor_of_sb3_is_rescaled(runtime, tmp_path, suffix, sde):
    import torch
    from stable_baselines3 import SAC

    model = SAC("MlpPolicy", "Pendulum-v1", seed=0, buffer_size=1, use_sde=sde)
    path = export(deterministic(model.actor), (torch.zeros(1, 3),), tmp_path / f"sac{suffix}")
    result = await assert_plays_as(
        runtime, path, lambda: lambda seen: model.predict(seen, deterministic=True)[0]
    )
    assert result.summary["warnings"] == []
    await assert_plays_as(
        runtime,
        path,
        lambda: lambda seen: model.predict(seen, deterministic=True)[0] / 2,
        agent_arg={"rescale": False},
    )


def acting(network, scale=1):
    import torch

    return lambda: lambda seen: scale * network(torch.tensor(seen)[None])[0].detach().numpy()


@needs("stable_baselines3")
@pytest.mark.parametrize("suffix", [".onnx", ".pt", ".pt2"])
async def test_the_graph_decides_where_no_trial_reaches_a_limit(runtime, tmp_path, suffix):
    import torch
    from stable_baselines3 import PPO, TD3

    small = {"policy_kwargs": {"net_arch": [4], "activation_fn": torch.nn.Tanh}, "seed": 0}
    td3 = TD3("MlpPolicy", "Pendulum-v1", buffer_size=1, **small)
    ppo = PPO("MlpPolicy", "Pendulum-v1", **small)
    for model, network in [(td3, td3.actor), (ppo, deterministic(ppo.policy))]:
        path = export(network, (torch.zeros(1, 3),), tmp_path / f"{id(model)}{suffix}")
        result = await assert_plays_as(
            runtime, path, lambda m=model: lambda seen: m.predict(seen, deterministic=True)[0]
        )
        assert result.summary["warnings"] == []


@pytest.mark.parametrize(("suffix", "last"), [(".onnx", "Tanh"), (".pt", "Hardtanh")])
async def test_actions_with_two_readings_are_refused_with_both(runtime, tmp_path, suffix, last):
    import torch

    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(3, 1), getattr(torch.nn, last)())
    path = export(network, (torch.zeros(1, 3),), tmp_path / f"policy{suffix}")
    with pytest.raises(lanewise.InputError, match=r"rescale=true.*rescale=false"):
        await runtime.evaluate("Pendulum-v1", path)
    await assert_plays_as(runtime, path, acting(network, 2), agent_arg={"rescale": True})
    if suffix == ".onnx":
        import onnx

        onnx.helper.set_model_props(model := onnx.load(path), {"lanewise.rescale": "true"})
        onnx.save(model, path)
        await assert_plays_as(runtime, path, acting(network, 2))
    await assert_plays_as(runtime, path, acting(network), agent_arg={"rescale": False})


@pytest.mark.parametrize("suffix", [".onnx", ".pt2"])
async def test_a_recurrent_layer_shows_which_output_is_which_state(runtime, tmp_path, suffix):
    import torch

    class Actor(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm, self.head = torch.nn.LSTM(3, 4, 2), torch.nn.Linear(4, 1)

        def forward(self, first, seen, second):
            features, (hidden, cell) = self.lstm(seen[None], (first, second))
            return 9 * self.head(features[0]), cell, hidden  # not in the order of the inputs

    torch.manual_seed(0)
    actor, blank = Actor(), torch.zeros(2, 1, 4)
    path = export(actor, (blank, torch.zeros(1, 3), blank.clone()), tmp_path / f"lstm{suffix}")

    def new_policy():
        state = [blank, blank]

        def policy(seen):
            action, state[1], state[0] = actor(state[0], torch.tensor(seen)[None], state[1])
            return action[0].detach().numpy()

        return policy

    assert (await assert_plays_as(runtime, path, new_policy)).summary["warnings"] == []


async def test_state_that_only_shapes_suggest_is_refused_with_each_reading(runtime, tmp_path):
    import json

    import torch

    class Actor(torch.nn.Module):
        def forward(self, seen, slow, fast):
            return 3 * (slow - fast)[:, :1], 0.1 * fast + seen, 0.9 * slow + seen

    names = {"input_names": ["obs", "a", "b"], "output_names": ["action", "x", "y"]}
    examples = tuple(torch.zeros(1, 3) for _ in range(3))
    path = export(Actor(), examples, tmp_path / "policy.onnx", **names)
    with pytest.raises(lanewise.InputError) as refusal:
        await runtime.evaluate("Pendulum-v1", path)
    flags = re.findall(r"--agent-arg ('.*?')", str(refusal.value))
    readings = [json.loads(shlex.split(flag)[0].removeprefix("state=")) for flag in flags]
    assert readings == [{"a": "x", "b": "y"}, {"a": "y", "b": "x"}]

    def new_policy():
        state = [torch.zeros(1, 3)] * 2

        def policy(seen):
            action, state[1], state[0] = Actor()(torch.tensor(seen)[None], *state)
            return action[0].numpy()

        return policy

    await assert_plays_as(runtime, path, new_policy, agent_arg={"state": readings[1]})
    with pytest.raises(lanewise.InputError, match="the outputs action, x, y"):
        await runtime.evaluate("Pendulum-v1", path, agent_arg={"state": {"a": "z"}})


@pytest.mark.parametrize("bounds", [{"max": 8}, {"min": 5, "max": 7}, {"min": 20, "max": 64}])
async def test_a_batch_axis_may_have_a_range(runtime, tmp_path, bounds):
    import torch

    torch.manual_seed(0)
    network, example = torch.nn.Linear(3, 1), torch.zeros(bounds["max"] - 1, 3)
    shapes = ({0: torch.export.Dim("rows", **bounds)},)
    program = torch.export.export(network, (example,), dynamic_shapes=shapes)
    torch.export.save(program, path := tmp_path / "ranged.pt2")
    await assert_plays_as(runtime, path, acting(network), batch_size=16)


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


@pytest.mark.parametrize("suffix", [".onnx", ".pt"])
async def test_a_network_that_draws_gives_the_same_answer(runtime, tmp_path, suffix):
    import torch

    class Noisy(torch.nn.Module):
        def forward(self, seen):
            return 0 * seen[:, :1] + torch.randn_like(seen[:, :1])

    def make():
        return envs.Sampled(gymnasium.spaces.Box(-1, 1, (3,)), gymnasium.spaces.Box(-9, 9, (1,)))

    path = export(Noisy(), (torch.zeros(1, 3),), tmp_path / f"noisy{suffix}")
    one, other = [
        await runtime.evaluate(make, path, episodes=40, metrics=["action"], **layout)
        for layout in ({}, {"slots": 3, "placement": "driver"})
    ]
    assert answers(one) == answers(other)
    assert one.summary["warnings"] == []
    assert stats.kstest([r.metrics["action"][0] for r in one.episodes], "norm").pvalue > 0.01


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


@pytest.mark.parametrize(("suffix", "permutes"), [(".onnx", False), (".pt", False), (".pt", True)])
async def test_an_images_channels_go_first_if_the_network_wants(
    runtime, tmp_path, suffix, permutes
):
    import torch

    class Permute(torch.nn.Module):
        def forward(self, images):
            return images.permute(0, 3, 1, 2)

    def make():
        return gymnasium.wrappers.TransformObservation(
            gymnasium.make("Pendulum-v1", max_episode_steps=10),
            lambda seen: np.arange(20, dtype=np.float32).reshape(4, 5, 1) * seen,
            gymnasium.spaces.Box(-200, 200, (4, 5, 3)),
        )

    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Conv2d(3, 1, (4, 5)), torch.nn.Flatten())
    whole = torch.nn.Sequential(Permute(), network) if permutes else network
    example = torch.zeros((1, 4, 5, 3) if permutes else (1, 3, 4, 5))
    path = export(whole, (example,), tmp_path / f"camera{suffix}")
    (record,) = (await runtime.evaluate(make, path, episodes=1)).episodes

    def policy(seen):
        return network(torch.tensor(seen).permute(2, 0, 1)[None])[0].detach().numpy()

    assert record.total_reward == pytest.approx(plain_loop(make(), policy, record.seed)[0], 1e-5)


@needs("stable_baselines3")
async def test_a_folder_from_before_rescaling_is_not_mixed_unasked(runtime, tmp_path):
    import torch
    from stable_baselines3 import TD3

    actor = TD3("MlpPolicy", "Pendulum-v1", buffer_size=1, policy_kwargs={"net_arch": [4]}).actor
    path, out = export(actor, (torch.zeros(1, 3),), tmp_path / "td3.onnx"), tmp_path / "run"
    play = {"env": "Pendulum-v1", "agent": path, "max_steps": 2, "out": out}
    await runtime.evaluate(**play, episodes=1, agent_arg={"rescale": False})
    as_of_first_release(out, agent_arg=None)
    with pytest.raises(lanewise.InputError, match=r"rescaling of actions was false.*--resume"):
        await runtime.evaluate(**play, episodes=2)
    await runtime.evaluate(**play, episodes=2, resume=True)
    assert len((await runtime.evaluate(**play, episodes=3)).episodes) == 3
