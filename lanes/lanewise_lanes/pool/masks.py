"""The forms in which a pool gives masks."""

from __future__ import annotations

from typing import Any

import numpy as np


def pack_masks(masks: Any, form: str) -> Any:
    """Return boolean masks as `bits`, or else as all rows' legal ids and each row's count."""
    flat = masks.reshape(len(masks), -1)
    if form == "bits":
        return np.packbits(flat, axis=1, bitorder="little")
    return np.nonzero(flat)[1].astype(np.int32), np.count_nonzero(flat, axis=1)
