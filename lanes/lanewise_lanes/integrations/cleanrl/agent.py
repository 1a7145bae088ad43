"""A `.cleanrl_model` file, as `--save-model` writes it, as an agent that does not explore."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lanewise_lanes.agents.moments import HOW_TO_GIVE, normaliser_of, read_moments
from lanewise_lanes.agents.network import (
    Layer,
    Linear,
    NetworkAgent,
    activation_named,
    cannot_rebuild,
    linear_layers,
    with_activations,
)
from lanewise_lanes.agents.weights import names_in, read_weights, under
from lanewise_lanes.plugins import InputError, Recipe

_KEYS = {
    "ppo": re.compile(r"(critic|actor_mean)\..*|actor_logstd"),
    "dqn": re.compile(r"network\..*|atoms"),
    "ddpg": re.compile(r"(fc1|fc2|fc_mu)\.(weight|bias)|action_(scale|bias)"),
}
_ENV_ID = re.compile(rb"\n\|env_id\|([\w/.-]+)\|\n")  # in the table that a script logs first
_LOG_START = 1 << 16


class Checkpoint(NetworkAgent):
    """Plays continuous PPO's mean, the best action of DQN or C51, or the actor of DDPG or TD3."""

    def __init__(
        self,
        path: str,
        activation: str | None = None,
        normaliser: str | bool | None = None,
        observation: str | Sequence[str] | None = None,
        device: str = "cpu",
    ) -> None:
        family, weights = _policy_in(path, device)
        if family == "ddpg":
            linears = [
                Linear(weights[f"{name}.weight"], weights[f"{name}.bias"])
                for name in ("fc1", "fc2", "fc_mu")
            ]
        else:
            prefix = "actor_mean." if family == "ppo" else "network."
            linears = linear_layers(under(weights, prefix), path)
        if family == "ppo" and normaliser is None:
            raise InputError(
                f"CleanRL's PPO normalises observations and does not save their statistics, so "
                f"{Path(path).name} alone cannot give its score. At the end of training they are "
                f"in obs_rms = envs.envs[0].get_wrapper_attr('obs_rms'); {HOW_TO_GIVE}"
            )
        if activation is None:  # people edit these scripts, so a file's name says nothing of it
            raise InputError(
                f"{Path(path).name} does not say which activation its layers have. Give "
                f"--agent-arg activation={'tanh' if family == 'ppo' else 'relu'}, as in CleanRL's "
                "own script, or the one that you changed it to"
            )
        between = activation_named(activation, path)
        layers = with_activations(linears, between)
        if normaliser:
            layers.insert(0, normaliser_of(*read_moments(normaliser), 1e-8, 10, linears[0]))
        super().__init__(
            path,
            [*layers, *_last_layers(weights)],
            observation=observation,
            is_discrete=family == "dqn",
            clip=True,
            device=device,
        )

    def default_parts(self, names: Sequence[str]) -> Sequence[str]:
        return names  # as FlattenObservation joins them

    @staticmethod
    def recipe(path: str, env: Any) -> Recipe | None:
        """Read the environment from the TensorBoard log beside the checkpoint."""
        found = {}
        for log in sorted(Path(path).parent.glob("events.out.tfevents.*")):
            with log.open("rb") as opened:
                if said := _ENV_ID.search(opened.read(_LOG_START)):
                    found[said[1].decode()] = str(log)
        if len(found) != 1:
            return None
        [(name, source)] = found.items()
        return Recipe(source, name, notes=["it plays without the noise that CleanRL's script adds"])


def _policy_in(path: str, device: str) -> tuple[str, Mapping[str, Any]]:
    """Return the family of the script that saved the file, and its policy's weights."""
    if not names_in(path):
        raise InputError(
            f"{Path(path).name} is not a whole file from torch.save; CleanRL's JAX scripts are "
            "not supported, so give an agent of your own for those, as file.py:name"
        )
    saved = read_weights(path, device)
    if isinstance(saved, tuple) and saved:  # the actor, and its critics
        saved = saved[0]
    if isinstance(saved, Mapping) and (weights := saved.get("model_weights", saved)):
        for family, keys in _KEYS.items():
            if all(keys.fullmatch(str(key)) for key in weights):
                return family, weights
    raise cannot_rebuild(path, "other weights than CleanRL's continuous PPO, DQN, C51, DDPG or TD3")


def _last_layers(weights: Mapping[str, Any]) -> list[Layer]:
    if (atoms := weights.get("atoms")) is not None:
        return [lambda logits: (logits.unflatten(1, (-1, len(atoms))).softmax(2) * atoms).sum(2)]
    if (scale := weights.get("action_scale")) is not None:
        return [lambda values: values.tanh() * scale + weights["action_bias"]]
    return []
