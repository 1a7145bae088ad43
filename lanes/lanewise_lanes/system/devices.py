"""Find the GPU for an agent, and move its arrays there."""

from __future__ import annotations

import os
from typing import Any

from lanewise_lanes.errors import InputError

CPU, GPU = "cpu", "cuda"
_DRIVERS = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")  # NVIDIA's, AMD's, and WSL's


def may_have_gpu() -> bool:
    """Return False if there is surely no GPU, which spares importing a library to ask it."""
    return any(map(os.path.exists, _DRIVERS))


def default_for_torch() -> str:
    """Return the GPU if torch has one, and else the CPU."""
    if not may_have_gpu():
        return CPU
    import torch

    return GPU if torch.cuda.device_count() else CPU


def torch_device(name: str) -> Any:
    """Return torch's device of this name. Raise `InputError` if it is not there."""
    import torch

    try:
        return torch.zeros(1, device=name).cpu().to(name).device
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        raise unusable(name, str(error).partition("\n")[0].rstrip(".")) from None


def unusable(name: str, reason: str) -> InputError:
    return InputError(f"the device {name} cannot be used: {reason:.200}. Give --device cpu.")
