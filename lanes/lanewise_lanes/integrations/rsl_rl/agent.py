"""An rsl_rl checkpoint, `model_N.pt`, as an agent that plays its inference policy."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from lanewise_lanes.agents.configuration import Configuration, ConfiguredAgent, as_limit
from lanewise_lanes.agents.network import (
    Layer,
    Normalise,
    Recurrent,
    activation_named,
    cannot_rebuild,
    linear_layers,
    unsaid,
    with_activations,
)
from lanewise_lanes.agents.weights import names_in, read_weights, under

_MODELS = ("MLPModel", "RNNModel")
_OLD_MODELS = ("ActorCritic", "ActorCriticRecurrent", "StudentTeacher", "StudentTeacherRecurrent")
_DISTRIBUTIONS = {
    "GaussianDistribution": "gaussian",
    "HeteroscedasticGaussianDistribution": "heteroscedastic",
    "SquashedGaussianDistribution": "squashed",
    "BetaDistribution": "beta",
}
_SPELT_OTHERWISE = {"crelu": "celu", "lrelu": "leaky_relu"}
_DEVIATIONS = {"std", "log_std", "distribution.std_param", "distribution.log_std_param"}
_KNOWN = re.compile(r"(mlp|obs_normalizer|rnn\.rnn)\..*|distribution\.range_(scale|offset)")
_NOT_PLAYED = re.compile(r"((critic|teacher)(_obs_normalizer|_cnns)?|memory_[ct])\.")


class Checkpoint(ConfiguredAgent):
    """Plays the actor, or a distillation's student. See docs/checkpoints.md."""

    config_places = ("params/agent.yaml", "agent.yaml")

    def __init__(
        self,
        path: str,
        config: str | bool | None = None,
        activation: str | None = None,
        observation: str | Sequence[str] | None = None,
        clip_actions: float | bool | None = None,
        distribution: str | None = None,
        device: str = "cpu",
    ) -> None:
        said = self.configuration(path, config)
        self._role, weights, is_old = _played(read_weights(path, device))
        for key in weights.keys() - _DEVIATIONS:
            if not _KNOWN.fullmatch(key):
                raise cannot_rebuild(path, f"the weights {key}, of a part that is not known")
        # Before release 4, one section described the actor and the critic.
        own = "policy" if is_old and said.get("policy", dict) else self._role
        said.expect(f"{own}.class_name", _MODELS + _OLD_MODELS)
        if said.get(f"{own}.network_cfg", dict):
            raise cannot_rebuild(path, "a network_cfg")
        if not (linears := linear_layers(under(weights, "mlp."), path)):
            raise cannot_rebuild(path, "no actor")
        widths = f"policy.{self._role}_hidden_dims" if own == "policy" else f"{own}.hidden_dims"
        said.check_widths(said.get(widths, list), [each.takes for each in linears[1:]])

        layers: list[Layer] = []
        if moments := under(weights, "obs_normalizer."):
            layers.append(Normalise(moments["_mean"], moments["_std"] + 1e-2))
        if cell := under(weights, "rnn.rnn."):
            layers.append(Recurrent(cell))
        name = activation or said.get(f"{own}.activation", str)
        between = activation_named(_SPELT_OTHERWISE.get(str(name).lower(), name), path)
        layers += with_activations(linears, between)
        kind = distribution or _distribution(weights, is_old, said, own)
        layers += _to_mean(kind, weights, said, own, path)
        if clip_actions is None:
            clip_actions = said.get("clip_actions", float, False)
        if clip_actions is not False:
            limit = as_limit(clip_actions, "--agent-arg clip_actions")
            layers.append(lambda actions: actions.clamp(-limit, limit))

        groups = said.get(f"obs_groups.{self._role}", list) or said.get("obs_groups.policy", list)
        super().__init__(
            path, layers, observation=observation or groups, is_discrete=False, device=device
        )

    @staticmethod
    def claims(path: str) -> bool:
        names = names_in(path)
        models = {"model_state_dict", "actor_state_dict", "student_state_dict"}
        return {"iter", "infos"} <= names and bool(models & names)

    def default_parts(self, names: Sequence[str]) -> Sequence[str] | None:
        usual = [name for name in (self._role, "policy") if name in names]
        return usual[:1] or super().default_parts(names)


def _played(saved: Any) -> tuple[str, dict[str, Any], bool]:
    """Return the played network's role, its weights by today's keys, and whether they were old."""
    for role in ("actor", "student"):
        if f"{role}_state_dict" in saved:
            return role, saved[f"{role}_state_dict"], False
    old = saved["model_state_dict"]
    role = "student" if under(old, "student.") else "actor"
    renamed = {role: "mlp", f"{role}_obs_normalizer": "obs_normalizer", f"memory_{role[0]}": "rnn"}
    weights = {f"obs_normalizer.{k}": v for k, v in saved.get("obs_norm_state_dict", {}).items()}
    for key, value in old.items():
        if not _NOT_PLAYED.match(key):
            part, dot, rest = key.partition(".")
            weights[renamed.get(part, part) + dot + rest] = value
    return role, weights, True


def _distribution(weights: Any, is_old: bool, said: Configuration, own: str) -> str | None:
    if named := said.expect(f"{own}.distribution_cfg.class_name", _DISTRIBUTIONS):
        return _DISTRIBUTIONS[named]
    if weights.keys() & _DEVIATIONS:
        return "gaussian"
    if "distribution.range_scale" in weights:
        return "squashed"
    if is_old or said.get(f"{own}.state_dependent_std", bool):
        return "heteroscedastic"
    return "gaussian" if said.get(own, dict) else None  # with no distribution, it gives actions


def _to_mean(kind: Any, weights: Any, said: Configuration, own: str, path: str) -> list[Layer]:
    """Return the layers from the network's output to its distribution's deterministic action."""
    import torch

    if kind == "gaussian":
        return []
    if kind == "heteroscedastic":
        return [lambda output: output.chunk(2, 1)[0]]
    if kind == "squashed" and (bounds := under(weights, "distribution.range_")):
        return [lambda output: output.chunk(2, 1)[0].tanh() * bounds["scale"] + bounds["offset"]]
    if kind == "beta" and said.get(own, dict):
        low, high = said.get(f"{own}.distribution_cfg.action_range", list, [-1.0, 1.0])

        def mean(output: Any) -> Any:
            alpha, beta = (torch.nn.functional.softplus(output) + 1.0).chunk(2, 1)
            return alpha / (alpha + beta) * (high - low) + low

        return [mean]
    raise unsaid(
        path,
        "which distribution its outputs describe",
        "config=FILE, or --agent-arg distribution=NAME",
        ["gaussian", "heteroscedastic"],
    )
