"""An skrl checkpoint, `agent_N.pt` or `best_agent.pt`, as an agent that plays its mean action."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import Any

from lanewise_lanes.agents.configuration import Configuration, ConfiguredAgent
from lanewise_lanes.agents.network import (
    Layer,
    Linear,
    Normalise,
    activation_named,
    cannot_rebuild,
    linear_layers,
    unsaid,
    with_activations,
)
from lanewise_lanes.agents.weights import names_in, read_weights, under
from lanewise_lanes.errors import InputError

_SCALERS = ("observation_preprocessor", "state_preprocessor")
_SIGNS = {*_SCALERS, "log_std_parameter", "target_policy", "target_q_network"}
_DISCRETE = ("CategoricalMixin", "MultiCategoricalMixin")
_MODELS = ("GaussianMixin", "MultivariateGaussianMixin", "DeterministicMixin", *_DISCRETE)
_HEADS = ("policy_layer.", "mean_layer.")
_NOT_PLAYED = re.compile(r"log_std_parameter|value_layer\..*")
_OUTPUT = re.compile(r"(?:(\d+\.?\d*)\*)?(?:ACTIONS|(\w+)\(ACTIONS\))")


class Checkpoint(ConfiguredAgent):
    """Plays a policy or Q-network that is one chain of dense layers. See docs/checkpoints.md."""

    config_places = ("../params/agent.yaml", "agent.yaml")  # skrl itself saves none

    def __init__(
        self,
        path: str,
        config: str | bool | None = None,
        activation: str | None = None,
        output: str | None = None,
        clip: bool | None = None,
        normaliser: str | bool | None = None,
        observation: str | Sequence[str] | None = None,
        device: str = "cpu",
    ) -> None:
        said = self.configuration(path, config)
        saved = read_weights(path, device)
        role = "policy" if "policy" in saved else "q_network"
        own = f"models.{role}"
        kind = said.expect(f"{own}.class", _MODELS)
        network = said.get(f"{own}.network", list)
        linears = _linears(saved[role], network, path)
        widths, activations = _described(network or [], path)
        if network:
            said.check_widths(widths, [each.takes for each in linears[1:]])
        output = output or said.get(f"{own}.output", str)
        if not (output and (network or activation)):
            raise unsaid(
                path,
                "what its model computes",
                "config=FILE, with the YAML file that skrl's Runner had, or else --agent-arg "
                "activation=NAME and --agent-arg output=ACTIONS (or 'output=tanh(ACTIONS)')",
            )

        layers: list[Layer] = _scaler(saved, normaliser, linears[0].takes, said, network, path)
        if activation:
            layers += with_activations(linears, activation_named(activation, path))
        else:
            for linear, name in zip(linears, [*activations, "identity"]):
                layers += [linear, activation_named(name, path)]
        if not (parsed := _OUTPUT.fullmatch(str(output).replace(" ", ""))):
            raise cannot_rebuild(path, f"the output {output!r:.80}, which is not N * NAME(ACTIONS)")
        scale, last = float(parsed[1] or 1), activation_named(parsed[2] or "identity", path)
        layers.append(lambda values: scale * last(values))

        if clip is None:  # a Gaussian's clip_actions is only for its samples
            key = "clip_actions" if kind == "DeterministicMixin" else "clip_mean_actions"
            clip = said.get(f"{own}.{key}", bool, False)
        is_discrete = role == "q_network" or (kind in _DISCRETE if kind else None)
        super().__init__(
            path,
            layers,
            observation=observation,
            is_discrete=False if "log_std_parameter" in saved[role] else is_discrete,
            clip=clip,
            device=device,
        )

    @staticmethod
    def claims(path: str) -> bool:
        names = names_in(path)
        is_own = names & _SIGNS or any(re.match(r"\w+_container\.\d", name) for name in names)
        return bool(is_own and names & {"policy", "q_network"})

    def default_parts(self, names: Sequence[str]) -> Sequence[str] | None:
        return ["policy"] if "policy" in names else sorted(names)


def _linears(weights: Any, network: Any, path: str) -> list[Linear]:
    """Return the dense layers of the model's containers, and then its head if that is apart."""
    keys = [key for key in weights if not _NOT_PLAYED.fullmatch(key)]
    parts = list(dict.fromkeys(key.partition(".")[0] + "." for key in keys))
    heads = [part for part in parts if part in _HEADS]
    chain = [part for part in parts if part not in _HEADS]
    # Only a configuration can show that several parts follow one another.
    if len(chain) != len(network or [None]) or len(heads) > 1:
        names = ", ".join(part.rstrip(".") for part in parts)
        raise cannot_rebuild(path, f"the parts {names:.200}, and no file says how they are joined")
    linears = [each for part in chain for each in linear_layers(under(weights, part), path)]
    if not linears:
        raise cannot_rebuild(path, "no dense layer")
    return linears + [Linear(**under(weights, part)) for part in heads]


def _described(network: list[Any], path: str) -> tuple[list[int], list[Any]]:
    """Return the width and the activation of each hidden layer that the configuration lists."""
    widths: list[int] = []
    activations: list[Any] = []
    sources = ["OBSERVATIONS", "STATES"]
    for part in network:
        layers = part.get("layers") if isinstance(part, dict) else None
        if not isinstance(layers, list) or not all(isinstance(each, int) for each in layers):
            raise cannot_rebuild(path, "layers that are not given by their widths alone")
        if part.get("input") not in sources:
            raise cannot_rebuild(path, f"a part whose input is not {sources[0]}")
        names = part.get("activations") or "identity"
        names = names if isinstance(names, list) else [names]
        if len(names) not in (1, len(layers)):
            raise cannot_rebuild(path, f"{len(names)} activations for {len(layers)} layers")
        widths += layers
        activations += [name or "identity" for name in names] * (len(layers) // len(names))
        sources = [str(part.get("name"))]
    return widths, activations


def _scaler(
    saved: Any, asked: Any, takes: int, said: Configuration, network: Any, path: str
) -> list[Layer]:
    """Return the layer that normalises the policy's input, if it has one."""
    name = _whose_scaler(saved, takes, said, network, path) if asked is None else asked
    if name is False:
        return []
    if name not in _SCALERS or name not in saved:
        known = ", ".join([*(each for each in _SCALERS if each in saved), "false"])
        raise InputError(f"--agent-arg normaliser is {name!r}; give one of {known}")
    if not {"running_mean", "running_variance"} <= (moments := saved[name]).keys():
        raise cannot_rebuild(path, f"a {name} that is no RunningStandardScaler")
    # Release 2 reads release 1's settings for states as those for observations.
    own = f"agent.{name if said.get(f'agent.{name}', str) else _SCALERS[1]}_kwargs"
    deviation = moments["running_variance"].float().sqrt() + said.get(f"{own}.epsilon", float, 1e-8)
    limit = said.get(f"{own}.clip_threshold", float, 5.0)
    return [Normalise(moments["running_mean"], deviation, limit)]


def _whose_scaler(
    saved: Any, takes: int, said: Configuration, network: Any, path: str
) -> str | bool:
    """In release 1 "states" are what the policy sees. In release 2 they are for the critic."""
    of_observations, of_states = _SCALERS
    if of_states in saved and network and network[0]["input"] == "STATES":
        return of_states
    if of_observations in saved:
        return of_observations
    if of_states not in saved or len(saved[of_states].get("running_mean", range(takes))) != takes:
        return False
    if said.file:  # only release 2 has this setting, and without it would have saved the other
        return of_observations not in said.get("agent", dict, {}) and of_states
    raise InputError(
        f"{os.path.basename(path)} has only a {of_states}, which in skrl 1 is the policy's and in "
        f"skrl 2 the critic's; give --agent-arg normaliser={of_states} for skrl 1, or "
        "--agent-arg normaliser=false"
    )
