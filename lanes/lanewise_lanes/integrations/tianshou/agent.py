"""The state dict of a Tianshou algorithm or policy, as an agent that does not explore.

Tianshou saves weights and no settings, so the arguments have the names of its own.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lanewise_lanes.agents.configuration import as_limit
from lanewise_lanes.agents.moments import HOW_TO_GIVE, normaliser_of, read_moments
from lanewise_lanes.agents.network import (
    Layer,
    Linear,
    NetworkAgent,
    activation_named,
    cannot_rebuild,
    check_switches,
    linear_layers,
    with_activations,
)
from lanewise_lanes.agents.weights import names_in, read_weights, under
from lanewise_lanes.plugins import InputError, Recipe
from lanewise_lanes.wire.spaces import describe

_NET = re.compile(r"(policy\.)?(actor\.preprocess|actor|model)\.model\.model\.(?=0\.weight$)")
_NOT_PLAYED = re.compile(
    r"(critic2?|\w+_old|_actor_critic|alpha|(policy\.)?actor\.sigma)\..*"
    r"|_optimizers|(policy\.)?actor\.sigma_param"
)
_BOUND_METHODS = ("clip", "tanh", "none")
_SEPARATE_STATISTICS = "env_obs_rms.pkl"


class Checkpoint(NetworkAgent):
    """Plays a `Net`, alone or under one of Tianshou's actors. See docs/checkpoints.md."""

    def __init__(
        self,
        path: str,
        activation: str | None = None,
        unbounded: bool | None = None,
        max_action: float | None = None,
        action_bound_method: str | None = None,
        action_scaling: bool | None = None,
        normaliser: str | bool | None = None,
        device: str = "cpu",
    ) -> None:
        check_switches(unbounded=unbounded, action_scaling=action_scaling)
        if action_bound_method not in (None, *_BOUND_METHODS):
            raise InputError(
                f"--agent-arg action_bound_method is {action_bound_method!r}; "
                "give clip, tanh or none"
            )
        if unbounded and max_action is not None:
            raise InputError("--agent-arg unbounded=true and max_action exclude each other")
        if not any(map(_NET.match, names_in(path))):
            raise InputError(
                f"{Path(path).name} is a pickle of Tianshou's objects, and loading it would run "
                "code. If you trust it, save its weights: torch.save(torch.load(FILE, "
                "weights_only=False).state_dict(), 'policy.pth')"
            )
        saved = read_weights(path, device)
        weights, net = _state_dict_in(saved, path)
        body, head = _dense_layers(weights, net, path)
        layers = with_activations(body, between := activation_named(activation or "relu", path))
        modules = getattr(weights, "_metadata", None)  # lists those without weights too
        if f"{net}{2 * len(body) - 1}" in modules if modules else head:
            layers.append(between)
        layers += with_activations(head, activation_named("relu", path))
        if statistics := _normaliser(saved, normaliser, body[0], path):
            layers.insert(0, statistics)
        self._normaliser = statistics or normaliser

        # Of the algorithms with a random actor, those with a lagged critic squash it, as SAC does.
        if under(weights, "critic_old.") and any("actor.mu." in key for key in weights):
            action_bound_method = "tanh"
        self._network, self._activation = layers, activation
        self._unbounded, self._bound_method = unbounded, action_bound_method
        self._max_action = max_action and as_limit(max_action, "--agent-arg max_action")
        self._scaling = action_scaling
        super().__init__(path, layers, rescale=bool(action_scaling), device=device)

    @staticmethod
    def claims(path: str) -> bool:
        return any(_NET.match(n) or n.startswith("tianshou.algorithm.") for n in names_in(path))

    @staticmethod
    def recipe(path: str, env: Any) -> Recipe | None:
        """Go by `TASK/ALGORITHM/SEED/TIME` or `TASK/ALGORITHM`, where Tianshou's examples save."""
        for folder in list(Path(path).parents)[1:4:2]:
            if env is None and re.fullmatch(r"[\w-]+-v\d+", folder.name):
                return Recipe(path, folder.name, notes=["the environment is its folder's name"])
        return None

    def setup(self, observation_space: Any, action_space: Any) -> None:
        """Only the action space tells a discrete actor from a deterministic one."""
        self._layers = list(self._network)
        super().setup(observation_space, action_space)
        is_box = describe(action_space)["kind"] == "Box"
        wanted: dict[str, Any] = {"activation=NAME (relu by default)": self._activation}
        wanted["normaliser=false, or FILE.npz after VectorEnvNormObs"] = self._normaliser
        if is_box:
            wanted["unbounded=true or max_action=NUMBER"] = (
                self._unbounded or self._max_action or None
            )
            wanted["action_bound_method=clip, tanh or none (tanh for SAC)"] = self._bound_method
            wanted["action_scaling=true or false"] = self._scaling
        if missing := [f"--agent-arg {name}" for name, value in wanted.items() if value is None]:
            raise InputError(
                f"{self._name} holds weights, and not how its network and policy were built. "
                f"Give these as in training: {'; '.join(missing)}"
            )
        if is_box:
            self._layers.append(self._bounded)

    def _bounded(self, actions: Any) -> Any:
        if self._max_action:
            actions = self._max_action * actions.tanh()
        if self._bound_method == "clip":
            return actions.clamp(-1, 1)
        return actions.tanh() if self._bound_method == "tanh" else actions


def _state_dict_in(saved: Any, path: str) -> tuple[Mapping[str, Any], str]:
    """Return the state dict, which may be one of the file's entries, and its `Net`'s prefix."""
    entries = [saved, *saved.values()] if isinstance(saved, Mapping) else []
    found = [
        (weights, net[0])
        for weights in entries
        if isinstance(weights, Mapping)
        for key in weights
        if (net := _NET.match(str(key)))
    ]
    if len(found) != 1:
        raise cannot_rebuild(path, f"{len(found)} policies where one is expected")
    return found[0]


def _dense_layers(
    weights: Mapping[str, Any], net: str, path: str
) -> tuple[list[Linear], list[Linear]]:
    """Return the layers of the `Net` and of the actor's head. Refuse any other part."""
    actor = net.partition("preprocess.")[0]
    head = actor + ("mu.model." if under(weights, f"{actor}mu.") else "last.model.")
    for key in weights:
        if not (key.startswith((net, head)) or _NOT_PLAYED.fullmatch(key)):
            raise cannot_rebuild(path, f"the weights {key}, of a part that is not known")
    body, top = (linear_layers(under(weights, prefix), path) for prefix in (net, head))
    if any(f"{net}{2 * number}.weight" not in weights for number in range(len(body))):
        raise cannot_rebuild(path, "other layers than dense ones with an activation between")
    return body, top


def _normaliser(saved: Any, given: Any, first: Linear, path: str) -> Layer | None:
    """Return what `VectorEnvNormObs` did, if the file or the user gives its statistics."""
    if given:
        return normaliser_of(*read_moments(given), 2**-23, 10, first)
    if given is not None:
        return None
    if (kept := saved.get("obs_rms")) is not None:
        limit = math.inf if kept.clip_max is None else float(kept.clip_max)
        return normaliser_of(kept.mean, kept.var, kept.eps, limit, first)
    if Path(path).with_name(_SEPARATE_STATISTICS).exists():
        raise InputError(
            f"the observations' statistics are in {_SEPARATE_STATISTICS}, and loading a pickle "
            f"would run code; {HOW_TO_GIVE}"
        )
    return None
