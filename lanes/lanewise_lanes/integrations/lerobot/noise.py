"""Give each episode its own noise, in a policy that draws from torch's global generator.

On the CPU, an episode gets what it would get alone, after `torch.manual_seed` of its seed.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from lanewise_lanes.plugins import InputError

_BY_SIZE = {"randn": torch.randn, "rand": torch.rand, "normal": torch.normal}
_BY_TENSOR = {"randn_like": torch.randn, "rand_like": torch.rand}
_DRAWS = frozenset(
    {*_BY_SIZE, *_BY_TENSOR, "randint", "randint_like", "randperm", "multinomial", "bernoulli"}
    | {"poisson", "gumbel_softmax", "_standard_gamma", "_sample_dirichlet", "random_", "normal_"}
    | {"uniform_", "bernoulli_", "exponential_", "geometric_", "cauchy_", "log_normal_"}
)


class NoiseByRow(TorchFunctionMode):
    """While it is entered, each row of a random tensor comes from that row's generator.

    A `noise=` argument would not do, since DDPM draws again at every step of denoising.
    """

    def __init__(self, generators: Sequence[torch.Generator]) -> None:
        super().__init__()
        self._generators = generators

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (name := getattr(func, "__name__", "")) not in _DRAWS:
            return func(*args, **(kwargs or {}))
        options = dict(kwargs or {})
        size: tuple[int, ...] = ()
        if name in _BY_TENSOR:
            like, args = args[0], ()
            options = {"dtype": like.dtype, "device": like.device, "size": like.shape, **options}
        elif name in ("randn", "rand") and args:
            options["size"], args = args if isinstance(args[0], int) else args[0], ()
        if name in _BY_SIZE or name in _BY_TENSOR:
            size = tuple(options.pop("size", ()))
        if size[:1] != (len(self._generators),) or options.pop("generator", None) is not None:
            raise InputError(
                f"the policy calls torch's {name} in a way that would mix episodes' noise; "
                "give --agent-arg batched=false"
            )
        device, draw = options.pop("device", None), {**_BY_SIZE, **_BY_TENSOR}[name]
        options["size"] = (1, *size[1:])
        rows = [draw(*args, generator=each, **options) for each in self._generators]  # type: ignore[operator]
        return torch.cat(rows).to(device)


@contextmanager
def own_global_noise(memory: dict[Any, Any], seed: int, device: torch.device) -> Iterator[None]:
    """Put the episode's state in torch's global generators, and afterwards the program's own."""
    devices = list(dict.fromkeys([torch.device("cpu"), device]))
    if "noise" not in memory:
        memory["noise"] = [torch.Generator(each).manual_seed(seed).get_state() for each in devices]
    programs = list(map(_swap_state, devices, memory["noise"]))
    try:
        yield
    finally:
        memory["noise"] = list(map(_swap_state, devices, programs))


def _swap_state(device: torch.device, state: torch.Tensor) -> Any:
    """Set the state of the device's global generator, and return the state that it had."""
    module, own = (torch, ()) if device.type == "cpu" else (getattr(torch, device.type), (device,))
    former = module.get_rng_state(*own)
    module.set_rng_state(state, *own)
    return former
