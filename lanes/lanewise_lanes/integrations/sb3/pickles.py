"""Read the pickles that Stable-Baselines3 wrote, old ones included."""

from __future__ import annotations

import collections
import pickle
from typing import Any

import numpy as np

from lanewise_lanes.plugins import InputError

# What NumPy's pickles call, taken from its own objects since their modules have been renamed.
_OF_NUMPY = {
    "dtype": np.dtype,
    "ndarray": np.ndarray,
    "scalar": np.float64().__reduce__()[0],
    "_reconstruct": np.zeros(1).__reduce__()[0],
    "_frombuffer": np.zeros(1).__reduce_ex__(5)[0],
}


class StandIn:
    """Takes the state of an object whose class is gone or not needed."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict):
            self.__dict__.update(state)


class Unpickler(pickle.Unpickler):
    """Loads spaces, generators and vector environments as stand-ins, so that old files load."""

    def find_class(self, module: str, name: str) -> Any:
        is_space = module.startswith(("gym.", "gymnasium.spaces"))
        if is_space or module.startswith("numpy.random") or "vec_env" in module:
            return type(name, (StandIn,), {})
        try:
            return super().find_class(module, name)
        except ModuleNotFoundError as error:
            package = "sb3-contrib" if error.name == "sb3_contrib" else None
            advice = f"pip install {package}" if package else "install it, or run from its folder"
            raise InputError(f"the checkpoint needs the module {error.name}: {advice}") from None


class NumbersUnpickler(pickle.Unpickler):
    """Loads only containers and NumPy's numbers, so that nothing else is imported or run."""

    def find_class(self, module: str, name: str) -> Any:
        if module == "collections" and name in ("deque", "OrderedDict"):
            return getattr(collections, name)
        if module.partition(".")[0] == "numpy" and name in _OF_NUMPY:
            return _OF_NUMPY[name]
        return type(name, (StandIn,), {})
