"""An rl_games checkpoint of PPO, `NAME.pth`, as an agent that acts as its player does."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any

from lanewise_lanes.agents.configuration import ConfiguredAgent
from lanewise_lanes.agents.network import (
    Layer,
    Linear,
    Normalise,
    Recurrent,
    activation_named,
    cannot_rebuild,
    check_switches,
    linear_layers,
    unsaid,
)
from lanewise_lanes.agents.weights import names_in, read_weights, under

_MODELS = ("continuous_a2c", "continuous_a2c_logstd", "discrete_a2c", "multi_discrete_a2c")
_KNOWN = re.compile(
    r"(value|reward)_mean_std\..*|running_mean_std\.\w+|a2c_network\."
    r"(sigma|(sigma|mu|logits|value|(actor|critic)_mlp|([ac]_)?(rnn|layer_norm))\..*)"
)


class Checkpoint(ConfiguredAgent):
    """Plays the `actor_critic` network's deterministic action. See docs/checkpoints.md."""

    # Isaac Lab's and IsaacGymEnvs'. rl_games itself saves none.
    config_places = ("../params/agent.yaml", "../config.yaml", "config.yaml")

    def __init__(
        self,
        path: str,
        config: str | bool | None = None,
        activation: str | None = None,
        mu_activation: str | None = None,
        rescale: bool | None = None,
        rnn_before_mlp: bool | None = None,
        observation: str | Sequence[str] | None = None,
        device: str = "cpu",
    ) -> None:
        check_switches(rescale=rescale, rnn_before_mlp=rnn_before_mlp)
        said = self.configuration(path, config)
        saved = read_weights(path, device)
        model = {key.removeprefix("_orig_mod."): value for key, value in saved["model"].items()}
        for key in model:
            if not _KNOWN.fullmatch(key):
                raise cannot_rebuild(path, f"the weights {key}, of a part that is not known")
        weights = under(model, "a2c_network.")
        dense = linear_layers(under(weights, "actor_mlp."), path)
        cell, is_continuous = _actors(weights, "rnn."), "mu.weight" in weights

        top = "train.params" if said.get("train.params", dict) else "params"
        if said.get(f"{top}.network", dict):
            said.expect(f"{top}.network.name", ["actor_critic"])
            said.expect(f"{top}.model.name", _MODELS)
            widths = [len(each.weight) for each in dense]
            said.check_widths(said.get(f"{top}.network.mlp.units", list), widths)
            activation = activation or said.get(f"{top}.network.mlp.activation", str)
            of_mean = f"{top}.network.space.continuous.mu_activation"
            mu_activation = mu_activation or said.get(of_mean, str, "None")
            if rescale is None:
                rescale = said.get(f"{top}.config.clip_actions", bool, True)
            if rnn_before_mlp is None:
                rnn_before_mlp = said.get(f"{top}.network.rnn.before_mlp", bool, False)
        lacking = {
            "activation=NAME": activation is None,
            "mu_activation=NAME (usually identity)": is_continuous and mu_activation is None,
            "rescale=true (or false, as its clip_actions)": is_continuous and rescale is None,
            "rnn_before_mlp=false (or true)": bool(cell) and rnn_before_mlp is None,
        }
        if flags := ", ".join(f"--agent-arg {flag}" for flag, lacks in lacking.items() if lacks):
            fix = f"config=FILE, with the training's YAML file, or else {flags}"
            raise unsaid(path, "how its layers are joined", fix)

        layers: list[Layer] = []
        if seen_within := said.get(f"{top}.env.clip_observations", float):  # Isaac Lab's wrapper
            layers.append(lambda seen: seen.clamp(-seen_within, seen_within))
        if moments := saved.get("running_mean_std") or under(model, "running_mean_std."):
            deviation = (moments["running_var"].float() + 1e-5).sqrt()
            layers.append(Normalise(moments["running_mean"], deviation, 5.0))
        mlp = [each for linear in dense for each in (linear, _activation(activation, path))]
        head = _head(weights, path)
        if cell:
            norm = _actors(weights, "layer_norm.")
            layers += _with_cell(
                mlp, Recurrent(under(cell, "rnn.") or cell), norm, head, rnn_before_mlp
            )
        else:
            layers += [*mlp, head]
        if is_continuous:
            layers.append(_activation(mu_activation, path))
            if rescale:
                layers.append(lambda mean: mean.clamp(-1.0, 1.0))
            # Isaac Lab's wrapper shows the player these bounds in place of the environment's.
            if (bound := said.get(f"{top}.env.clip_actions", float, math.inf)) < math.inf:
                scale, rescale = bound if rescale else 1.0, False
                layers.append(lambda mean: (mean * scale).clamp(-bound, bound))
        self._for_floats = layers
        super().__init__(
            path,
            layers,
            observation=observation or said.get(f"{top}.env.obs_groups.obs", list),
            is_discrete=not is_continuous,
            rescale=is_continuous and bool(rescale),
            device=device,
        )

    @staticmethod
    def claims(path: str) -> bool:
        names = names_in(path)
        return "model" in names and any("a2c_network." in name for name in names)

    def default_parts(self, names: Sequence[str]) -> Sequence[str] | None:
        usual = [name for name in ("obs", "policy") if name in names]
        return usual[:1] or super().default_parts(names)

    def setup(self, observation_space: Any, action_space: Any) -> None:
        super().setup(observation_space, action_space)
        seen = observation_space[self._parts[0]] if self._parts else observation_space
        from_bytes: list[Layer] = [lambda values: values / 255.0] if seen.dtype == "uint8" else []
        self._layers = from_bytes + self._for_floats


def _activation(name: Any, path: str) -> Layer:
    return activation_named("identity" if name == "None" else name, path)


def _actors(weights: Any, prefix: str) -> dict[str, Any]:
    """Return a part that is the actor's own, or else the one that it shares with the critic."""
    return under(weights, f"a_{prefix}") or under(weights, prefix)


def _head(weights: Any, path: str) -> Linear:
    """Return the last layer. Those of several discrete choices become one."""
    import torch

    if not (last := under(weights, "mu.") or under(weights, "logits.")):
        raise cannot_rebuild(path, "no layer that gives actions")
    heads = [Linear(**last)] if "weight" in last else linear_layers(last, path)
    return Linear(torch.cat([e.weight for e in heads]), torch.cat([e.bias for e in heads]))


def _with_cell(
    mlp: list[Any], cell: Recurrent, norm: Any, head: Linear, is_cell_first: bool | None
) -> list[Layer]:
    """Put the layers in order. One that takes more than it is given takes the observation too."""
    import torch

    kept: list[Any] = []

    def keep(seen: Any) -> Any:
        kept[:] = [seen]
        return seen

    def fill(layer: Any) -> Layer:
        return lambda values: (
            torch.cat([values, *kept], 1) if values.shape[1] < layer.takes else values
        )

    recurrent: list[Any] = [cell]
    if norm:
        shape = norm["weight"].shape
        recurrent.append(lambda values: torch.nn.functional.layer_norm(values, shape, **norm))
    first, second = (recurrent, mlp) if is_cell_first else (mlp, recurrent)
    joined = [fill(second[0]), *second] if second else []
    return [keep, *first, *joined, fill(head), head]
