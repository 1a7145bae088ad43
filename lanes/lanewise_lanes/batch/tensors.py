"""A batch's observations as torch tensors, which need not leave a simulator's device."""

from __future__ import annotations

import sys
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lanewise_lanes.wire.tree import map_leaves


class OnDevice(NamedTuple):
    """The simulator's own values of what a table shows. They hold until its next step."""

    observations: Any  # with a row for each slot
    slots: Any  # by the table's row

    def gathered(self, tickets: Any, span: slice, on_host: Any, device: Any) -> Any:
        """Return a batch's observations, with a tensor for each part that is on such a device."""
        is_live = tickets != 0
        # As on the host, padding repeats the first live row: an ended slot may hold a NaN.
        slots = np.where(is_live[span], self.slots[span], self.slots[is_live.argmax()])
        kind = sys.modules["torch"].device(device).type
        return map_leaves(on_host, partial(_gathered, slots, kind), self.observations)


def _gathered(slots: Any, kind: str, on_host: Any, own: Any) -> Any:
    torch = sys.modules["torch"]
    if not (type(on_host) is np.ndarray and torch.is_tensor(own) and own.device.type == kind):
        return on_host
    rows = own.detach().index_select(0, torch.as_tensor(slots, device=own.device))
    return rows.to(getattr(torch, on_host.dtype.name)).contiguous()


def as_tensors(observations: Any, device: Any) -> Any:
    """Return each array or tensor as a tensor on the device. What is a list stays one."""
    import torch

    def as_tensor(part: Any) -> Any:
        if type(part) is np.ndarray:
            return torch.tensor(part, device=device)
        return part if type(part) is list else part.to(device)

    return map_leaves(observations, as_tensor)
