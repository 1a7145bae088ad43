"""An ONNX model as an agent."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lanewise_lanes.agents.exported import ExportedAgent, Port
from lanewise_lanes.errors import InputError

_NUMPY_NAMES = {"float": "float32", "double": "float64"}
_ERRORS_ONLY = 3
# How protobuf writes a tensor's `location`, up to the length of the file's name.
_LOCATION = re.compile(rb"\n\x08location\x12([\x01-\x7f])")


class OnnxAgent(ExportedAgent):
    """Runs an ONNX model on the CPU."""

    def __init__(
        self,
        path: str,
        output: str | int | None = None,
        clip: bool = True,
        rescale: bool | None = None,
        vecnormalize: str | bool | None = None,
        external_weights: str | None = None,  # only for the identity; ONNX Runtime finds them
    ) -> None:
        super().__init__(path, output, clip, rescale, vecnormalize)

    @staticmethod
    def companions(path: str, arguments: Mapping[str, Any]) -> dict[str, str | bool]:
        """Add the file in which the model keeps its weights, as PyTorch's exports do."""
        found, model = ExportedAgent.companions(path, arguments), Path(path).read_bytes()
        if at := _LOCATION.search(model):
            name = os.fsdecode(model[at.end() : at.end() + ord(at[1])])
            found["external_weights"] = str(Path(path).parent / name)
        return found

    def _load(self, path: str) -> None:
        import onnxruntime  # not above, since the driver imports this module too

        options = onnxruntime.SessionOptions()
        threads = os.environ.get("OMP_NUM_THREADS", "")
        options.intra_op_num_threads = int(threads) if threads.isdigit() else 1
        options.log_severity_level = _ERRORS_ONLY  # exporters often misstate an output's rows
        try:
            self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors share no other base
            raise InputError(f"{path} cannot be read as an ONNX model: {error}") from None
        self._inputs = list(map(_port, self._session.get_inputs()))
        self._outputs = list(map(_port, self._session.get_outputs()))

    def _call(self, feed: dict[str, Any], memory: dict[Any, Any]) -> dict[str, Any]:
        names = [str(self._output), *self._states.values()]
        return dict(zip(names, self._session.run(names, feed)))


def _port(described: Any) -> Port:
    dtype = described.type[len("tensor(") : -1]
    shape = tuple(size if isinstance(size, int) else None for size in described.shape)
    return Port(described.name, shape, _NUMPY_NAMES.get(dtype, dtype))
