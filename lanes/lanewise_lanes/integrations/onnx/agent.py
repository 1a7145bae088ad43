"""An ONNX model as an agent."""

from __future__ import annotations

import json
import os
import shutil
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from lanewise_lanes.agents.exported import ExportedAgent, Port
from lanewise_lanes.integrations.onnx.files import is_squashed_actor, read_graph, weight_files
from lanewise_lanes.plugins import InputError
from lanewise_lanes.system.devices import CPU, GPU, may_have_gpu, unusable

_NUMPY_NAMES = {"float": "float32", "double": "float64"}
_ERRORS_ONLY = 3
_ON_GPU = "CUDAExecutionProvider"


class OnnxAgent(ExportedAgent):
    """Runs an ONNX model."""

    is_squashed_actor = staticmethod(is_squashed_actor)  # asked when a stored run is resumed

    def __init__(self, path: str, **arguments: Any) -> None:
        self._weights = {
            name: arguments.pop(argument, str(Path(path).parent / name))
            for argument, name in _weights_by_argument(path).items()
        }
        super().__init__(path, **arguments)

    @staticmethod
    def default_device() -> str:
        """Return the GPU if ONNX Runtime has a build for it, and this process may see one."""
        if not may_have_gpu() or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
            return CPU
        import onnxruntime

        return GPU if _ON_GPU in onnxruntime.get_available_providers() else CPU

    @staticmethod
    def companions(path: str, arguments: Mapping[str, Any]) -> dict[str, str | bool]:
        """Add the files in which the model keeps its weights, as PyTorch's exports do."""
        found = ExportedAgent.companions(path, arguments)
        for argument, name in _weights_by_argument(path).items():
            if not (file := Path(path).parent / name).is_file():
                raise InputError(f"{path} keeps weights in {name}; put that file beside it")
            found[argument] = str(file)
        return found

    @staticmethod
    def files_beside(path: str, files: Collection[str]) -> list[str]:
        named = map(os.path.normpath, weight_files(path))
        return [*ExportedAgent.files_beside(path, files), *(n for n in named if n in files)]

    def _load(self, path: str) -> None:
        # ONNX Runtime looks beside the model, but the run may have given us its own copies.
        if any(Path(path).parent / name != Path(file) for name, file in self._weights.items()):
            self._folder = tempfile.TemporaryDirectory(prefix="lanewise-")
            for name, file in {**self._weights, self._name: path}.items():
                (copy := Path(self._folder.name, name)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy)
            path = os.path.join(self._folder.name, self._name)
        try:
            self._session = _new_session(path, self._device)
        except (ImportError, InputError):
            raise
        except Exception as error:  # onnxruntime's errors share no other base
            raise InputError(f"{path} cannot be read as an ONNX model: {error}") from None
        self._inputs = list(map(_port, self._session.get_inputs()))
        self._outputs = list(map(_port, self._session.get_outputs()))
        self._graph = read_graph(path)
        self._model: str | bytes = path
        self._values = {port.name: port.name for port in (*self._inputs, *self._outputs)}
        metadata = self._session.get_modelmeta().custom_metadata_map
        for name in ("rescale", "state"):
            if (text := metadata.get(key := f"lanewise.{name}")) is not None:
                try:
                    self._declared[name] = json.loads(text)
                except ValueError:
                    raise InputError(f"the metadata {key} of {path} must be JSON") from None

    def _draws_numbers(self) -> bool:
        if not self._graph.draws(str(self._output)):
            return False
        if isinstance(self._model, str) and not self._weights:
            self._model = Path(self._model).read_bytes()  # the file may change during the run
        return True

    def _call(self, feed: dict[str, Any], memory: dict[Any, Any]) -> dict[str, Any]:
        if "rng" in memory and "session" not in memory:
            import onnxruntime

            # A session takes its seed when it is built, so each episode needs its own.
            onnxruntime.set_seed(int(memory["rng"].integers(1 << 30)))
            memory["session"] = _new_session(self._model, self._device)
        names = [str(self._output), *self._states.values()]
        return dict(zip(names, memory.get("session", self._session).run(names, feed)))


def _weights_by_argument(path: str) -> dict[str, str]:
    return {
        "external_weights" if number == 1 else f"external_weights_{number}": name
        for number, name in enumerate(weight_files(path), 1)
    }


def _new_session(model: str | bytes, device: str) -> Any:
    import onnxruntime  # not above, since the driver imports this module too

    options = onnxruntime.SessionOptions()
    threads = os.environ.get("OMP_NUM_THREADS", "")
    options.intra_op_num_threads = int(threads) if threads.isdigit() else 1
    options.log_severity_level = _ERRORS_ONLY  # exporters often misstate an output's rows
    if device == CPU:
        return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    kind, _, index = device.partition(":")
    if kind != GPU or _ON_GPU not in onnxruntime.get_available_providers():
        raise unusable(device, "an ONNX model runs on cpu, or with onnxruntime-gpu on cuda")
    # By default, kernels are chosen by timing them, and products lose 13 of their bits.
    exact = {"device_id": index or "0", "cudnn_conv_algo_search": "HEURISTIC", "use_tf32": "0"}
    session = onnxruntime.InferenceSession(model, options, [(_ON_GPU, exact)])
    if _ON_GPU not in session.get_providers():  # it goes on with the CPU if CUDA fails to start
        raise unusable(device, "ONNX Runtime could not start CUDA")
    session.disable_fallback()
    return session


def _port(described: Any) -> Port:
    dtype = described.type[len("tensor(") : -1]
    shape = tuple(size if isinstance(size, int) else None for size in described.shape)
    return Port(described.name, shape, _NUMPY_NAMES.get(dtype, dtype))
