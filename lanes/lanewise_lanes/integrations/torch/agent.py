"""A TorchScript or `torch.export` file as an agent.

The driver imports this module too, so torch is imported where it is used.
"""

from __future__ import annotations

import copy
import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from itertools import combinations
from operator import getitem
from pathlib import Path
from typing import Any

from lanewise_lanes.agents.exported import ExportedAgent, Port
from lanewise_lanes.agents.graph import Graph, Operation, kind_of
from lanewise_lanes.batch.batch import Batch, nearest_observations
from lanewise_lanes.plugins import InputError
from lanewise_lanes.system.devices import CPU, GPU, default_for_torch, torch_device, unusable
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
_PICKLE_START, _ZIP_START = b"\x80", b"PK\x03\x04"
_GPU_IN_CODE = re.compile(rb'torch\.device\("(cuda|mps|xpu)(:\d+)?"\)')
_GPU_IN_JSON = re.compile(rb'\{"type": "(cuda|mps|xpu)", "index": \w+\}')
# Whatever writes in place may keep state, except an activation such as relu_.
_WRITES = re.compile(r"prim::SetAttr|aten::(?!\w*(lu|dropout)_\b)(\w*[^\W_]_|append|_set_item)\b")


class TorchAgent(ExportedAgent):
    """Runs a TorchScript module or an exported program."""

    default_device = staticmethod(default_for_torch)

    def _load(self, path: str) -> None:
        self._where = torch_device(self._device)
        if self._where.type not in (CPU, GPU):  # we could not seed its generator
            raise unusable(self._device, "an exported network runs on cpu or cuda")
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
            self._network = kind(content, self._where)
        except (RuntimeError, ValueError, KeyError, AssertionError) as error:
            raise InputError(
                f"this version of torch cannot read {path} ({error}); "
                "install the version that exported it, or export it again"
            ) from None
        self._inputs, self._outputs = self._network.inputs, self._network.outputs
        self._hides_state = self._network.writes
        self._graph, self._values = self._network.graph, self._network.values
        if isinstance(self._network, _Program) and self._network.rows:
            self._fewest_rows, self._most_rows = self._network.rows
        self._shared = self._network.new_module()

    def _match_inputs(self) -> None:
        if isinstance(self._network, _Script) and self._network.takes_dict:
            self._inputs = [Port(key) for key in self._space.get("spaces", ())]
        super()._match_inputs()

    def _wants_transposed(self, port: Port, part: Space) -> bool:
        is_left_to_trial = isinstance(self._network, _Script) and len(part.get("shape", ())) == 3
        return not is_left_to_trial and super()._wants_transposed(port, part)

    def _try_out(self) -> None:
        """TorchScript states no shapes, so its images' channels go first only if they must."""
        failures = []
        for layout in self._layouts():
            self._transposed = layout
            try:
                return super()._try_out()
            except InputError as error:
                failures.append(error)
        raise failures[0]

    def _layouts(self) -> Iterator[set[Port]]:
        yield self._transposed
        if isinstance(self._network, _Script):
            self._transposed = set()
            feed = self._trial_feed(1)
            images = [port for port in self._sources if feed[port.name].ndim == 4]
            for count in range(len(images), 0, -1):
                yield from map(set, combinations(images, count))

    def _trial(self, scale: float, rows: int) -> Any:
        with _seeded(0, self._where) as generators:
            before = [each.get_state() for each in generators]
            outputs = super()._trial(scale, rows)
            self._has_drawn = not all(a.equal(b.get_state()) for a, b in zip(before, generators))
        return outputs

    def _draws_numbers(self) -> bool:
        return self._has_drawn

    def _observations(self, batch: Batch) -> Any:
        return nearest_observations(batch, self._where)

    def _as_input(self, value: Any, port: Port) -> Any:
        import torch

        if not torch.is_tensor(value):
            return super()._as_input(value, port)
        value = value.movedim(-1, 1) if port in self._transposed else value
        own = "int64" if value.is_signed() and not value.is_floating_point() else "float32"
        return value.to(getattr(torch, port.dtype or own))

    def _call(self, feed: dict[str, Any], memory: dict[Any, Any]) -> dict[str, Any]:
        import torch

        if self._hides_state and "module" not in memory:
            memory["module"] = self._network.new_module()
        tensors = {name: torch.as_tensor(value).to(self._where) for name, value in feed.items()}
        seed = int(memory["rng"].integers(1 << 62)) if "rng" in memory else None
        drawing = nullcontext() if seed is None else _seeded(seed, self._where)
        # The optimiser rewrites a graph after its first calls, which would change last bits.
        with drawing, torch.no_grad(), torch.jit.optimized_execution(False):  # type: ignore[attr-defined]
            result = self._network.call(memory.get("module", self._shared), tensors)
        return {name: each.numpy(force=True) for name, each in _named(result) if each is not None}


@contextmanager
def _seeded(seed: int, device: Any) -> Iterator[list[Any]]:
    """Seed torch's generators for the CPU and the device, and put them back afterwards."""
    import torch

    generators = [torch.default_generator]
    if device.type == "cuda":
        generators.append(torch.cuda.default_generators[device.index])
    states = [each.get_state() for each in generators]
    try:
        yield [each.manual_seed(seed) for each in generators]
    finally:
        for each, state in zip(generators, states):
            each.set_state(state)


class _Script:
    """A TorchScript module, which names its arguments and gives no shapes."""

    def __init__(self, content: bytes, device: Any) -> None:
        self._content, self._device = _with_code_for(device, content), device
        module = self.new_module()
        arguments = [a for a in module.forward.schema.arguments[1:] if not a.has_default_value()]
        self.takes_dict = [str(each.type) for each in arguments] == ["Dict[str, Tensor]"]
        doubles = any(str(each.dtype) == "torch.float64" for each in module.parameters())
        self.inputs = [Port(each.name, None, "float64" if doubles else None) for each in arguments]
        self.outputs: list[Port] = []
        self.writes = bool(_WRITES.search(str(graph := module.inlined_graph)))
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            code = [name for name in archive.namelist() if "/code/" in name]
            names = " ".join(code).encode() + b"".join(map(archive.read, code))
        self.graph = Graph(map(_scripted, graph.nodes()), (), names)
        self.values = _returned(next(graph.outputs()))

    def new_module(self) -> Any:
        import torch

        # A copy would share the tensors that tracing made into constants.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            module = torch.jit.load(io.BytesIO(self._content), self._device)  # type: ignore[no-untyped-call]
        for name in ("reset", "reset_memory"):  # rsl_rl's and legged_gym's
            if hasattr(module, name) and len(getattr(module, name).schema.arguments) == 1:
                with torch.no_grad():
                    getattr(module, name)()
        return module.eval()

    def call(self, module: Any, tensors: dict[str, Any]) -> Any:
        return module(tensors) if self.takes_dict else module(**tensors)


class _Program:
    """An exported program, whose graph gives the shape of each input and output."""

    def __init__(self, content: bytes, device: Any) -> None:
        import torch
        from torch.utils import _pytree

        program = torch.export.load(io.BytesIO(_for_cpu(content)))
        if device.type != CPU:
            from torch.export.passes import move_to_device_pass

            program = move_to_device_pass(program, device)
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
        self.graph = _exported(program)
        self.values = {name: n for name, n in _named(returned) if n in values}
        for leaf, each in zip(signature.user_inputs, self._arguments):
            if isinstance(each, Port):
                self.values[each.name] = leaf
        sizes = [values[self.values[port.name]].shape[0] for port in self.inputs if port.shape]
        self.rows = _range_of(sizes[0], program) if sizes else None

    def new_module(self) -> Any:
        return copy.deepcopy(self._module)

    def call(self, module: Any, tensors: dict[str, Any]) -> Any:
        from torch.utils import _pytree

        flat = [tensors[each.name] if isinstance(each, Port) else each for each in self._arguments]
        positional, keywords = _pytree.tree_unflatten(flat, self._structure)
        return module(*positional, **keywords)


def _with_code_for(device: Any, content: bytes) -> bytes:
    """Return a script with this device for any GPU in its code, which `map_location` leaves."""
    return _replaced(content, ".py", _GPU_IN_CODE, f'torch.device("{device}")'.encode())


def _for_cpu(content: bytes) -> bytes:
    """Return an exported program as if saved on the CPU, since its loader has no `map_location`."""
    import torch

    def saved_again(part: bytes) -> bytes:
        if not (part.startswith(_ZIP_START) and zipfile.is_zipfile(io.BytesIO(part))):
            return part
        torch.save(torch.load(io.BytesIO(part), CPU, weights_only=False), again := io.BytesIO())
        return again.getvalue()

    return _replaced(content, ".json", _GPU_IN_JSON, b'{"type": "cpu", "index": null}', saved_again)


def _replaced(
    content: bytes,
    suffix: str,
    old: re.Pattern[bytes],
    new: bytes,
    otherwise: Callable[[bytes], bytes] = bytes,
) -> bytes:
    """Replace text in an archive's files with this suffix. If there is any, convert the others."""
    changed = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as saved:
        texts = [name for name in saved.namelist() if name.endswith(suffix)]
        if not any(old.search(saved.read(name)) for name in texts):
            return content
        with zipfile.ZipFile(changed, "w") as archive:
            for name in saved.namelist():
                part = saved.read(name)
                archive.writestr(name, old.sub(new, part) if name in texts else otherwise(part))
    return changed.getvalue()


def _scripted(node: Any) -> Operation:
    inputs, outputs = ([each.debugName() for each in v] for v in (node.inputs(), node.outputs()))
    return Operation(kind_of(node.kind()), inputs, outputs)


def _returned(value: Any) -> dict[str, str]:
    """Return the graph's names for a script's outputs, under the names that `_named` gives."""
    node = value.node()
    parts = list(node.inputs())
    if node.kind() == "prim::DictConstruct":
        return {str(key.toIValue()): each.debugName() for key, each in zip(parts[::2], parts[1::2])}
    if node.kind() not in ("prim::TupleConstruct", "prim::ListConstruct"):
        return {"0": value.debugName()}
    leaves = [name for part in parts for name in _returned(part).values()]
    return {str(at): name for at, name in enumerate(leaves)}


def _exported(program: Any) -> Graph:
    operations, cells, names = [], [], []
    for node in program.graph.nodes:
        name = "getitem" if node.target is getitem else str(node.target)
        kind = kind_of(name) if node.op == "call_function" else node.op
        operations.append(
            Operation(kind, [each.name for each in node.all_input_nodes], [node.name])
        )
        names += [node.name, str(node.meta.get("nn_module_stack"))]
        if kind in ("lstm", "gru", "rnntanh", "rnnrelu", "lstmcell", "grucell"):
            taken = node.args[1] if isinstance(node.args[1], (list, tuple)) else [node.args[1]]
            parts = {user.args[1]: user for user in node.users if user.target is getitem}
            given = [parts[at] for at in sorted(parts) if at or kind == "lstmcell"]
            pairs = zip(taken, [node] if kind == "grucell" else given)
            cells += [
                (a.name, b.name) for a, b in pairs if kind == "grucell" or len(given) == len(taken)
            ]
    return Graph(operations, cells, " ".join(names).encode())


def _range_of(size: Any, program: Any) -> tuple[int, int] | None:
    """Return the fewest and most rows that a batch axis takes, or None if it is fixed."""
    if isinstance(size, int):
        return None
    bounds = program.range_constraints[size.node.expr]
    fewest = max(int(bounds.lower), 1)
    if not size.node.expr.is_Symbol:  # such as twice another size, so not every count will do
        return fewest, fewest
    return fewest, int(min(float(bounds.upper), 1 << 62))


def _port(name: str, example: Any) -> Port:
    shape = tuple(size if isinstance(size, int) else None for size in example.shape)
    return Port(name, shape, str(example.dtype).removeprefix("torch."))


def _named(result: Any) -> list[tuple[str, Any]]:
    """Return a result's leaves, each named by its key in a dict or else by its position."""
    from torch.utils import _pytree

    leaves = enumerate(_pytree.tree_flatten_with_path(result)[0])
    return [(str(getattr(path and path[-1], "key", at)), leaf) for at, (path, leaf) in leaves]
