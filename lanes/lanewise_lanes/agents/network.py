"""A policy rebuilt from a trainer's saved weights: its layers, and the agent that plays them.

A layer is any function of a tensor whose first axis is the batch's, and must keep rows apart.
The driver imports this module too, so torch is imported where it is used.
"""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count, takewhile
from typing import Any, Callable

import numpy as np

from lanewise_lanes.batch.batch import Batch, nearest_observations
from lanewise_lanes.batch.masks import choices_in
from lanewise_lanes.errors import InputError, suggest
from lanewise_lanes.system.devices import default_for_torch
from lanewise_lanes.wire.messages import Space
from lanewise_lanes.wire.spaces import describe

Layer = Callable[..., Any]

_ACTIVATIONS = (
    *("celu", "elu", "gelu", "identity", "leaky_relu", "mish", "relu", "selu", "sigmoid"),
    *("silu", "softplus", "softsign", "swish", "tanh"),
)


def activation_named(name: Any, path: str) -> Layer:
    """Return torch's activation of this name. None means that no file says, and is refused."""
    import torch

    if name is None:
        raise unsaid(path, "which activation its layers have", "activation=NAME", _ACTIVATIONS)
    if (known := str(name).lower()) not in _ACTIVATIONS:
        hint = suggest(known, _ACTIVATIONS) or f" Give one of {', '.join(_ACTIVATIONS)}."
        raise InputError(f"the activation of {os.path.basename(path)} cannot be {name!r}.{hint}")
    if known == "identity":
        return torch.clone
    function: Layer = getattr(torch.nn.functional, "silu" if known == "swish" else known)
    return function


def unsaid(path: str, what: str, argument: str, choices: Sequence[str] = ()) -> InputError:
    """Return the error for something that only the user can tell."""
    among = f", with one of {', '.join(choices)}" if choices else ""
    return InputError(
        f"neither {os.path.basename(path)} nor a file beside it says {what}; "
        f"give --agent-arg {argument}{among}"
    )


def check_switches(**switches: Any) -> None:
    """Refuse an argument that is given, and is neither true nor false."""
    for name, value in switches.items():
        if value not in (True, False, None):
            raise InputError(f"--agent-arg {name} is {value!r}; give true or false")


@dataclass(frozen=True)
class Linear:
    """A dense layer. As in torch, `weight` has a row for each output."""

    weight: Any
    bias: Any = None

    @property
    def takes(self) -> int:
        return int(self.weight.shape[1])

    def __call__(self, values: Any) -> Any:
        import torch

        bias = None if self.bias is None else self.bias.float()
        return torch.nn.functional.linear(values, self.weight.float(), bias)


@dataclass(frozen=True)
class Normalise:
    """Gives `(values - mean) / divisor`, within plus and minus `limit`."""

    mean: Any
    divisor: Any
    limit: float = math.inf

    @property
    def takes(self) -> int:
        return int(self.mean.numel())

    def __call__(self, values: Any) -> Any:
        scaled = (values - self.mean.float().flatten()) / self.divisor.float().flatten()
        return scaled.clamp(-self.limit, self.limit)


class Recurrent:
    """One step of an LSTM or a GRU, from the state dict of torch's module."""

    def __init__(self, weights: Mapping[str, Any]) -> None:
        import torch

        gates, width = weights["weight_hh_l0"].shape
        depth = len(list(takewhile(lambda n: f"weight_hh_l{n}" in weights, count())))
        self.takes = int(weights["weight_ih_l0"].shape[1])
        self._is_lstm = gates == 4 * width
        kind = torch.nn.LSTM if self._is_lstm else torch.nn.GRU
        self._module = kind(self.takes, width, depth, "bias_hh_l0" in weights, device="meta")
        self._module.load_state_dict({k: v.float() for k, v in weights.items()}, assign=True)
        self._module.eval()
        self._start = weights["weight_hh_l0"].float().new_zeros(1 + self._is_lstm, depth, width)

    def __call__(self, values: Any, memories: Sequence[dict[Any, Any]]) -> Any:
        """Step each row from the state in its memory, which is zero at first."""
        import torch

        state = torch.stack([each.get(id(self), self._start) for each in memories], dim=2)
        output, state = self._module(values[None], tuple(state) if self._is_lstm else state[0])
        state = torch.stack(state) if self._is_lstm else state[None]
        for memory, own in zip(memories, state.unbind(2)):
            memory[id(self)] = own.clone()  # a view would keep the whole batch's state alive
        return output[0]


def linear_layers(weights: Mapping[str, Any], path: str) -> list[Linear]:
    """Return the dense layers of a `Sequential`, from its keys `0.weight`, `0.bias` and so on."""
    numbers = set()
    for key, value in weights.items():
        number, _, part = key.partition(".")
        if not number.isdigit() or value.ndim != {"weight": 2, "bias": 1}.get(part):
            raise cannot_rebuild(path, f"the weights {key}, which are not a dense layer's")
        numbers.add(int(number))
    return [Linear(weights[f"{n}.weight"], weights.get(f"{n}.bias")) for n in sorted(numbers)]


def cannot_rebuild(path: str, what: str) -> InputError:
    """Return the error for a network that has a part which no loader knows."""
    return InputError(
        f"{os.path.basename(path)} has {what}, so Lanewise cannot rebuild its network; export it "
        "to ONNX or TorchScript, or give an agent of your own that loads it, as file.py:name"
    )


def with_activations(linears: Sequence[Layer], activation: Layer) -> list[Layer]:
    """Return the layers with the activation between each two."""
    return [each for linear in linears for each in (linear, activation)][:-1]


class NetworkAgent:
    """The base of an agent that plays a list of layers on flattened observations.

    `observation` names the parts of a Dict to join; it is not used for a Box. `is_discrete` says
    whether the outputs are scores of choices, if the file tells. For a Box of actions, `rescale`
    maps -1 and 1 to its bounds, and then `clip` keeps them inside.
    """

    default_device = staticmethod(default_for_torch)

    def __init__(
        self,
        path: str,
        layers: Sequence[Layer],
        *,
        observation: str | Sequence[str] | None = None,
        is_discrete: bool | None = None,
        rescale: bool = False,
        clip: bool = False,
        device: str = "cpu",
    ) -> None:
        check_switches(rescale=rescale, clip=clip)
        self._name, self._layers, self._device = os.path.basename(path), list(layers), device
        self._asked_parts = [observation] if isinstance(observation, str) else observation
        if not isinstance(self._asked_parts, (list, tuple, type(None))):
            raise InputError(f"--agent-arg observation is {observation!r}; give a name or a list")
        self._is_discrete, self._rescale, self._clip = is_discrete, rescale, clip
        self._takes = next(each.takes for each in layers if hasattr(each, "takes"))

    def default_parts(self, names: Sequence[str]) -> Sequence[str] | None:
        """Return the parts of a Dict that the trainer would use, or None if that is not known."""
        return names if len(names) == 1 else None

    def setup(self, observation_space: Any, action_space: Any) -> None:
        space, self._actions = describe(observation_space), describe(action_space)
        self._parts = self._choose_parts(space) if space["kind"] == "Dict" else None
        seen = [space["spaces"][name] for name in self._parts] if self._parts else [space]
        sizes = [math.prod(part["shape"]) if part["kind"] == "Box" else -math.inf for part in seen]
        if sum(sizes) != self._takes:
            given = " and ".join(map(_outline, seen))
            named = f" in {' and '.join(self._parts)}" if self._parts else ""
            raise self._mismatch(f"takes observations of shape ({self._takes},)", given + named)
        try:
            gives = self._forward([np.zeros((1, self._takes))], lambda: [{}]).shape[1]
        except RuntimeError as error:
            raise cannot_rebuild(self._name, f"layers that do not follow on ({error})") from None
        self._check_actions(gives)

    def _choose_parts(self, space: Space) -> Sequence[str]:
        parts = space["spaces"]
        chosen = self._asked_parts or self.default_parts(list(parts))
        if chosen and all(isinstance(name, str) and name in parts for name in chosen):
            return chosen
        wants = f"the parts {', '.join(map(str, chosen))}" if chosen else "parts that no file names"
        has = ", ".join(f"{name} of {_outline(part)}" for name, part in parts.items())
        raise InputError(
            f"{self._name} takes {wants}, of shape ({self._takes},) in all, and the environment's "
            f"observations have {has}; check --env, or give --agent-arg observation=NAME, or a "
            "list of names in their order"
        )

    def _check_actions(self, gives: int) -> None:
        space = self._actions
        is_discrete = space["kind"] in ("Discrete", "MultiDiscrete")
        self._choices = choices_in(space) if is_discrete else []
        wanted = math.prod(space["shape"]) if space["kind"] == "Box" else sum(self._choices)
        if gives != wanted or self._is_discrete not in (None, is_discrete):
            own = f"scores {gives} choices" if self._is_discrete else None
            raise self._mismatch(own or f"gives actions of shape ({gives},)", _outline(space))
        if (
            self._rescale
            and not is_discrete
            and not np.isfinite(space["high"] - space["low"]).all()
        ):
            raise InputError(
                f"{self._name} maps its actions to the environment's bounds, which are not finite; "
                "check --env, or give --agent-arg rescale=false"
            )

    def _mismatch(self, own: str, given: str) -> InputError:
        return InputError(
            f"{self._name} {own}, and the environment's have {given}; check that --env is the "
            "task that it was trained on"
        )

    def act(self, batch: Batch) -> Any:
        seen = nearest_observations(batch, self._device)
        parts = [seen[name] for name in self._parts] if self._parts else [seen]
        output, space = self._forward(parts, lambda: batch.memory), self._actions
        if self._choices:
            scores = output if batch.masks is None else np.where(batch.masks, output, -np.inf)
            each = np.split(scores, np.cumsum(self._choices)[:-1], axis=1)
            best = np.stack([part.argmax(1) for part in each], 1).reshape(-1, *space["shape"])
            best = best + space["start"]
            if (is_broken := np.isnan(output).any(1)).any():  # that episode fails, and no other
                best = best.astype(float)
                best[is_broken] = np.nan
            return best
        output, low, high = output.reshape(-1, *space["shape"]), space["low"], space["high"]
        if self._rescale:
            output = output * ((high - low) / 2) + (high + low) / 2
        return np.clip(output, low, high) if self._clip else output

    def _forward(self, parts: list[Any], memories: Callable[[], Sequence[dict[Any, Any]]]) -> Any:
        import torch

        with torch.no_grad():
            flat = [torch.as_tensor(part).reshape(len(part), -1).float() for part in parts]
            values = torch.cat([part.to(self._device) for part in flat], 1)
            for layer in self._layers:
                is_recurrent = isinstance(layer, Recurrent)
                values = layer(values, memories()) if is_recurrent else layer(values)
            return values.cpu().numpy()


def _outline(space: Space) -> str:
    if space["kind"] == "Box":
        return f"shape {tuple(space['shape'])}"
    if space["kind"] in ("Discrete", "MultiDiscrete"):
        return f"{' + '.join(map(str, choices_in(space)))} choices"
    return f"a {space['kind']} space"
