"""A TorchScript or `torch.export` file as an agent.

The driver imports this module too, so torch is imported where it is used.
"""

from __future__ import annotations

import copy
import io
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

from lanewise_lanes.agents.exported import ExportedAgent, Port
from lanewise_lanes.errors import InputError
from lanewise_lanes.wire.messages import Space

_OWN_AGENT = """\
{path} was written by torch.save, so it lacks the network's code. Export the network with \
torch.jit.script or torch.export, or put this in agent.py and give --agent agent.py:act

    import torch
    from my_project import Network
    network = Network().eval()
    network.load_state_dict(torch.load({path!r}, map_location="cpu"))
    def act(observation): return network(torch.tensor(observation).float()[None])[0].detach()
"""
_PICKLE_START = b"\x80"
# Whatever writes in place may keep state, except an activation such as relu_.
_WRITES = re.compile(r"prim::SetAttr|aten::(?!\w*(lu|dropout)_\b)(\w*[^\W_]_|append|_set_item)\b")


class TorchAgent(ExportedAgent):
    """Runs a TorchScript module or an exported program on the CPU."""

    def _load(self, path: str) -> None:
        content = Path(path).read_bytes()
        try:
            names = {Path(name).name for name in zipfile.ZipFile(io.BytesIO(content)).namelist()}
        except zipfile.BadZipFile:
            names = set()
        kind: type[_Script | _Program]
        if names & {"archive_format", "serialized_exported_program.json"}:
            kind = _Program
        elif "constants.pkl" in names:
            kind = _Script
        elif "data.pkl" in names or content.startswith(_PICKLE_START):
            raise InputError(_OWN_AGENT.format(path=path))
        else:
            raise InputError(
                f"{path} is not a whole TorchScript or torch.export file; "
                "give the file that torch.jit.save or torch.export.save wrote"
            )
        try:
            self._network = kind(content)
        except (RuntimeError, ValueError, KeyError, AssertionError) as error:
            raise InputError(
                f"this version of torch cannot read {path} ({error}); "
                "install the version that exported it, or export it again"
            ) from None
        self._inputs, self._outputs = self._network.inputs, self._network.outputs
        self._hides_state = self._network.writes
        self._shared = self._network.new_module()

    def _match_inputs(self) -> None:
        if isinstance(self._network, _Script) and self._network.takes_dict:
            self._inputs = [Port(key) for key in self._space.get("spaces", ())]
        super()._match_inputs()

    def _wants_transposed(self, port: Port, part: Space) -> bool:
        shape = part.get("shape", ())
        if isinstance(self._network, _Script) and len(shape) == 3:
            # TorchScript states no shapes, but a convolution's weights give its channels.
            return bool(self._network.channels == shape[2] != shape[0])
        return super()._wants_transposed(port, part)

    def _call(self, feed: dict[str, Any], memory: dict[Any, Any]) -> dict[str, Any]:
        import torch

        if self._hides_state and "module" not in memory:
            memory["module"] = self._network.new_module()
        tensors = {name: torch.from_numpy(value) for name, value in feed.items()}
        # The optimiser rewrites a graph after its first calls, which would change last bits.
        with torch.no_grad(), torch.jit.optimized_execution(False):  # type: ignore[attr-defined]
            result = self._network.call(memory.get("module", self._shared), tensors)
        return {name: value.detach().numpy() for name, value in _named(result) if value is not None}


class _Script:
    """A TorchScript module, which names its arguments and gives no shapes."""

    def __init__(self, content: bytes) -> None:
        self._content = content
        module = self.new_module()
        arguments = [a for a in module.forward.schema.arguments[1:] if not a.has_default_value()]
        self.takes_dict = [str(each.type) for each in arguments] == ["Dict[str, Tensor]"]
        doubles = any(str(each.dtype) == "torch.float64" for each in module.parameters())
        self.inputs = [Port(each.name, None, "float64" if doubles else None) for each in arguments]
        self.outputs: list[Port] = []
        self.writes = bool(_WRITES.search(str(graph := module.inlined_graph)))
        constants = (node.output() for node in graph.findAllNodes("prim::Constant"))
        frozen = [each.toIValue() for each in constants if each.type().kind() == "TensorType"]
        weights = [*module.parameters(), *frozen]
        self.channels = next((each.shape[1] for each in weights if each.ndim == 4), 0)

    def new_module(self) -> Any:
        import torch

        # A copy would share the tensors that tracing made into constants.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            module = torch.jit.load(io.BytesIO(self._content), "cpu")  # type: ignore[no-untyped-call]
        for name in ("reset", "reset_memory"):  # rsl_rl's and legged_gym's
            if hasattr(module, name) and len(getattr(module, name).schema.arguments) == 1:
                with torch.no_grad():
                    getattr(module, name)()
        return module.eval()

    def call(self, module: Any, tensors: dict[str, Any]) -> Any:
        return module(tensors) if self.takes_dict else module(**tensors)


class _Program:
    """An exported program, whose graph gives the shape of each input and output."""

    def __init__(self, content: bytes) -> None:
        import torch
        from torch.utils import _pytree

        program = torch.export.load(io.BytesIO(content))
        self._module, self._structure = program.module(), program.call_spec.in_spec
        values = {node.name: node.meta.get("val") for node in program.graph.nodes}
        signature = program.graph_signature
        # An argument that is no tensor was fixed at export, and stands here as its value.
        given = _pytree.tree_unflatten(signature.user_inputs, self._structure)
        self._arguments = [
            _port(getattr(path[-1], "key", leaf), values[leaf]) if leaf in values else leaf
            for path, leaf in _pytree.tree_flatten_with_path(given)[0]
        ]
        self.inputs = [each for each in self._arguments if isinstance(each, Port)]
        returned = _pytree.tree_unflatten(signature.user_outputs, program.call_spec.out_spec)
        self.outputs = [_port(name, values[n]) for name, n in _named(returned) if n in values]
        schemas = (str(getattr(node.target, "_schema", "")) for node in self._module.graph.nodes)
        self.writes = any(map(_WRITES.match, schemas))

    def new_module(self) -> Any:
        return copy.deepcopy(self._module)

    def call(self, module: Any, tensors: dict[str, Any]) -> Any:
        from torch.utils import _pytree

        flat = [tensors[each.name] if isinstance(each, Port) else each for each in self._arguments]
        positional, keywords = _pytree.tree_unflatten(flat, self._structure)
        return module(*positional, **keywords)


def _port(name: str, example: Any) -> Port:
    shape = tuple(size if isinstance(size, int) else None for size in example.shape)
    return Port(name, shape, str(example.dtype).removeprefix("torch."))


def _named(result: Any) -> list[tuple[str, Any]]:
    """Return a result's leaves, each named by its key in a dict or else by its position."""
    from torch.utils import _pytree

    leaves = enumerate(_pytree.tree_flatten_with_path(result)[0])
    return [(str(getattr(path and path[-1], "key", at)), leaf) for at, (path, leaf) in leaves]
