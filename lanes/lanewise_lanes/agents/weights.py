"""Read what `torch.save` wrote, and run none of the code that its pickle names.

The driver imports this module too, so torch is imported where it is used.
"""

from __future__ import annotations

import os
import pickletools
import re
import warnings
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from lanewise_lanes.errors import InputError
from lanewise_lanes.system.devices import torch_device

_MOST_PICKLED = 1 << 20  # bytes that are searched for names; tensors are stored outside them
_OLD_START = b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19"  # of a file from before torch 1.6
_PLAIN = re.compile(
    r"torch\.(\w+Storage|Size|Tensor|device|_utils\._rebuild_\w+|storage\.\w+Storage)"
    r"|collections\.OrderedDict|_codecs\.encode"
)


class Unbuilt:
    """Stands for an object whose class or function a file names. It keeps only plain attributes."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict):
            self.__dict__.update(state)


def names_in(path: str) -> set[str]:
    """Return the strings in a `torch.save` file, such as its keys, without torch or unpickling.

    A class or function is `module name`. Any other file, TorchScript included, has no names.
    """
    names: set[str] = set()
    with suppress(OSError, ValueError, RuntimeError, zipfile.BadZipFile):
        content, start = _pickle_of(path), 0
        for _ in range(4):  # the old format has three small pickles before the object's
            for operation, value, position in pickletools.genops(content[start:]):
                if isinstance(value, str):
                    names.add(value)
                elif operation.name == "STOP":
                    start += (position or 0) + 1
    return names


def _pickle_of(path: str) -> bytes:
    with open(path, "rb") as file:
        if file.read(len(_OLD_START)) == _OLD_START:
            return _OLD_START + file.read(_MOST_PICKLED)
        with zipfile.ZipFile(file) as archive:
            members = {name.partition("/")[2]: name for name in archive.namelist()}
            if "data.pkl" not in members or "constants.pkl" in members:
                return b""
            with archive.open(members["data.pkl"]) as member:
                return member.read(_MOST_PICKLED)


def read_weights(path: str, device: str = "cpu") -> Any:
    """Return the file's tensors, arrays and plain values, wherever they were when it was saved.

    Any other object in it becomes an `Unbuilt`.
    """
    import torch

    where, allowed = torch_device(device), _numpy_names()
    for name in names_in(path):
        if re.fullmatch(r"[\w.]+ [\w.]+", name):
            name = name.replace("__builtin__", "builtins").replace(" ", ".")
            if not _PLAIN.fullmatch(name) and not hasattr(torch, name.removeprefix("torch.")):
                allowed.setdefault(name, Unbuilt)
    known: list[Any] = [(value, name) for name, value in allowed.items()]
    try:
        with torch.serialization.safe_globals(known), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return torch.load(path, map_location=where, weights_only=True)
    except Exception as error:  # a damaged file fails in many ways
        lines = str(error).rpartition("WeightsUnpickler error:")[2].strip().splitlines()
        raise InputError(
            f"{os.path.basename(path)} cannot be read as tensors alone "
            f"({lines[0] if lines else type(error).__name__:.160}); if training was "
            "still writing it, wait or copy it again"
        ) from None


def _numpy_names() -> dict[str, Any]:
    """Return what builds NumPy's numbers, under the names that its releases give them."""
    allowed: dict[str, Any] = {"numpy.ndarray": np.ndarray, "numpy.dtype": np.dtype}
    for module in ("numpy.core.multiarray", "numpy._core.multiarray"):
        allowed[f"{module}._reconstruct"] = np.zeros(0).__reduce__()[0]
        allowed[f"{module}.scalar"] = np.float64(0).__reduce__()[0]
    for code in "?bBhHiIlLefd":
        allowed[f"numpy.dtypes.{code}"] = type(np.dtype(code))
    return allowed


def under(weights: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """Return the entries whose keys start with `prefix`, without it."""
    return {key[len(prefix) :]: value for key, value in weights.items() if key.startswith(prefix)}
