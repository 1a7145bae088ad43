"""Train small policies with Brax, and save what its own inference function does with them.

    python -m tests.integrations.brax.train [NAME...]

`trained/` was made with Brax 0.14.2, Orbax 0.12.13 and JAX 0.10.2.
"""

import shutil
import sys
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from brax.envs.base import Env, State
from brax.training.agents.ppo import networks as ppo_networks
from brax.training.agents.ppo import train as ppo
from brax.training.agents.sac import networks as sac_networks
from brax.training.agents.sac import train as sac
from flax import linen

from tests.kit.trained import STEPS, record

TRAINED = Path(__file__).with_name("trained")


def replicated(tree, devices):
    """Brax still calls `jax.device_put_replicated`, which JAX has removed."""
    return jax.tree.map(lambda leaf: jnp.stack([leaf] * len(devices)), tree)


class JaxPuck(Env):
    """The tests' Puck, in JAX. With `groups`, the policy sees only the part `critic`."""

    action_size, backend = 2, "none"

    def __init__(self, groups):
        self._groups = groups

    @property
    def observation_size(self):
        return {"place": 2, "critic": 4} if self._groups else 4

    def reset(self, rng):
        puck = jax.random.normal(rng, (2, 2))
        return State(puck, self._observe(puck), jnp.zeros(()), jnp.zeros(()))

    def step(self, state, action):
        speed = state.pipeline_state[1] + 0.2 * (action - 0.5)
        puck = jnp.stack([state.pipeline_state[0] + 0.3 * speed, speed])
        reward = -jnp.abs(puck[0]).sum()
        return state.replace(pipeline_state=puck, obs=self._observe(puck), reward=reward)

    def _observe(self, puck):
        seen = puck.ravel() * jnp.array([3, 1, 0.1, 1]) + jnp.array([2, -1, 0, 1])
        return {"place": seen[:2], "critic": -seen} if self._groups else seen


def with_ppo(env, folder, **network):
    sizes = {"policy_hidden_layer_sizes": (8, 8), "value_hidden_layer_sizes": (8,)}
    return ppo.train(
        env, 512, num_envs=8, episode_length=STEPS, unroll_length=4, batch_size=8,
        num_minibatches=1, num_evals=3, run_evals=False, normalize_observations=True,
        learning_rate=1e-2, save_checkpoint_path=str(folder),
        network_factory=partial(ppo_networks.make_ppo_networks, **sizes, **network),
    )  # fmt: skip


def with_sac(env, folder):
    network = {"hidden_layer_sizes": (8, 8), "policy_network_layer_norm": True}

    # Brax passes the policy's initialiser an argument that JAX's own would take for an axis.
    def lecun_uniform(_):
        return jax.nn.initializers.lecun_uniform()

    return sac.train(
        env, 256, episode_length=STEPS, num_envs=4, num_eval_envs=2, batch_size=8,
        min_replay_size=32, normalize_observations=True, learning_rate=1e-2,
        checkpoint_logdir=str(folder),
        network_factory=partial(
            sac_networks.make_sac_networks, **network, policy_network_kernel_init_fn=lecun_uniform
        ),
    )  # fmt: skip


TRAININGS = {
    "ppo": with_ppo,
    "ppo-normal": partial(
        with_ppo,
        distribution_type="normal",
        activation=linen.gelu,
        mean_clip_scale=1.5,
        policy_obs_key="critic",
        value_obs_key="place",
    ),
    "sac": with_sac,
}


def train(name):
    folder, groups = TRAINED / name, name == "ppo-normal"
    shutil.rmtree(folder, ignore_errors=True)
    make_policy, parameters, _ = TRAININGS[name](JaxPuck(groups), folder)
    policy = jax.jit(make_policy(parameters, deterministic=True))
    steps = sorted(folder.iterdir())
    for step in steps[: -2 if name == "ppo" else -1]:
        shutil.rmtree(step)
    for file in folder.glob("*/commit_success.txt"):  # it names this machine's path
        file.unlink()

    def play(seen):
        return np.asarray(policy(seen, jax.random.key(0))[0])

    record(folder, steps[-1].name, lambda: play, groups=groups)


if __name__ == "__main__":
    jax.device_put_replicated = replicated
    for each in sys.argv[1:] or TRAININGS:
        train(each)
