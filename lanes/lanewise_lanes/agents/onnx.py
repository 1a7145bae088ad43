"""An ONNX model as an agent."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from lanewise_lanes.agents.batch import Batch
from lanewise_lanes.errors import InputError, suggest
from lanewise_lanes.wire.messages import Space
from lanewise_lanes.wire.spaces import describe

_NUMPY_NAMES = {"float": "float32", "double": "float64"}


class OnnxAgent:
    """Runs an ONNX model. `output` names the output with actions; `clip` keeps them in a Box."""

    def __init__(self, path: str, output: str | None = None, clip: bool = True) -> None:
        import onnxruntime  # not above, since the driver imports this module too

        self._name = os.path.basename(path)
        self._clip = clip
        options = onnxruntime.SessionOptions()
        threads = os.environ.get("OMP_NUM_THREADS", "")
        options.intra_op_num_threads = int(threads) if threads.isdigit() else 1
        try:
            self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors share no other base
            raise InputError(f"{path} cannot be read as an ONNX model: {error}") from None
        self._inputs = {each.name: each for each in self._session.get_inputs()}
        outputs = [each.name for each in self._session.get_outputs()]
        self._output = output or next((n for n in outputs if n.startswith("action")), outputs[0])
        if self._output not in outputs:
            hint = suggest(self._output, outputs) or f" It has {', '.join(outputs)}."
            raise InputError(f"{self._name} has no output {output!r}.{hint}")
        first_axes = [each.shape[0] for each in self._inputs.values() if each.shape]
        self._fixed_rows = next((size for size in first_axes if isinstance(size, int)), None)
        self.batch_size = self._fixed_rows if self._fixed_rows != 1 else None

    def setup(self, observation_space: Any, action_space: Any) -> None:
        self._action_space = describe(action_space)
        parts: dict[str, Space] = self._by_input(describe(observation_space), "spaces")
        for name, wanted in self._inputs.items():
            if name not in parts:
                raise InputError(
                    f"{self._name} takes the inputs {', '.join(self._inputs)}, but observations "
                    f"have no part {name!r}; map them with --adapter"
                )
            shape, rest = parts[name].get("shape"), wanted.shape[1:]
            if (
                shape is None
                or len(shape) != len(rest)
                or any(isinstance(size, int) and size != given for size, given in zip(rest, shape))
            ):
                raise InputError(
                    f"input {name!r} of {self._name} has shape {wanted.shape}, batch axis first, "
                    f"but observations have shape {shape}; check --env, or map them with --adapter"
                )

    def act(self, batch: Batch) -> Any:
        columns = self._by_input(batch.observations)
        feed = {}
        for name, wanted in self._inputs.items():
            dtype = wanted.type[len("tensor(") : -1]
            feed[name] = columns[name].astype(_NUMPY_NAMES.get(dtype, dtype), copy=False)
        # A fixed axis takes the batch in pieces, and a row's position in its piece never varies.
        size, piece = len(batch), self._fixed_rows or len(batch)
        results = []
        for start in range(0, size, piece):
            rows = np.arange(start, start + piece) % size
            results += self._session.run([self._output], {k: v[rows] for k, v in feed.items()})
        return self._to_actions(np.concatenate(results)[:size], batch.masks)

    def _by_input(self, observations: Any, parts_key: str | None = None) -> Any:
        parts = observations.get(parts_key) if parts_key else observations
        return parts if isinstance(parts, dict) else {next(iter(self._inputs)): observations}

    def _to_actions(self, output: Any, masks: Any) -> Any:
        space = self._action_space
        if space["kind"] == "Discrete" and output.ndim == 2:
            if output.shape[1] == 1:
                return output[:, 0]
            if output.shape[1] == space["n"]:
                scores = output if masks is None else np.where(masks, output, -np.inf)
                best = scores.argmax(axis=1) + space["start"]
                return np.where(np.isnan(scores).any(axis=1), np.nan, best)
        if space["kind"] == "Box" and self._clip and list(output.shape[1:]) == space["shape"]:
            return np.clip(output, space["low"], space["high"]).astype(output.dtype)
        return output
