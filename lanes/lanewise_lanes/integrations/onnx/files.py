"""Read an ONNX file's graph, and the names of the files that hold its weights.

ONNX Runtime shows neither, and the driver has to do this without it. The numbers below are those
of the fields in ONNX's protobuf schema.
"""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from lanewise_lanes.agents.graph import Graph, Operation, kind_of
from lanewise_lanes.loading.entry_points import first_answer
from lanewise_lanes.plugins import InputError

_GRAPH, _NODE, _EXTERNAL_DATA = 7, 1, 13
_INPUT, _OUTPUT, _OP_TYPE = 1, 2, 4  # of a node
_INITIALIZER, _TENSOR_NAME, _ATTRIBUTE = 5, 8, 5
_GRAPH_OUTPUT, _NAME = 12, 1
_KEY, _VALUE = 1, 2
# For each kind of message, the fields below which a tensor may lie.
_HOLDS = {
    "model": {_GRAPH: "graph", 25: "function"},
    "function": {7: "node"},
    "graph": {_NODE: "node", _INITIALIZER: "tensor", 15: "sparse"},
    "node": {_ATTRIBUTE: "attribute"},
    "attribute": {5: "tensor", 10: "tensor", 6: "graph", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
}
_FIXED_SIZES = {1: 8, 5: 4}  # by wire type
_FIRST_STATE = 5  # among the inputs of LSTM, GRU and RNN


def weight_files(path: str) -> list[str]:
    """Return each file of external weights once, named from the model's folder."""
    found: dict[str, None] = {}
    try:
        for tensor in _tensors(memoryview(Path(path).read_bytes()), "model"):
            for entry in map(_fields, _fields(tensor)[_EXTERNAL_DATA]):
                if _texts(entry[_KEY]) == ["location"]:
                    found.update(dict.fromkeys(_texts(entry[_VALUE])))
    except (ValueError, IndexError, RecursionError):
        return []  # ONNX Runtime says what is wrong with the file
    for name in found:
        if os.path.isabs(name) or os.pardir in Path(name).parts:
            raise InputError(
                f"{path} names the weights {name}, which are outside its folder; export it again"
            )
    return list(found)


def read_graph(path: str) -> Graph:
    """Return the graph of a model that ONNX Runtime has loaded."""
    graph = _fields(_fields(memoryview(Path(path).read_bytes()))[_GRAPH][0])
    names = [name for each in graph[_INITIALIZER] for name in _fields(each)[_TENSOR_NAME]]
    operations = []
    for node in map(_fields, graph[_NODE]):
        kind = kind_of("".join(_texts(node[_OP_TYPE])))
        operations.append(Operation(kind, _texts(node[_INPUT]), _texts(node[_OUTPUT])))
        names += [text for number, texts in node.items() if number != _ATTRIBUTE for text in texts]
    cells = [
        pair
        for each in operations
        if each.kind in ("lstm", "gru", "rnn")
        for pair in zip(each.inputs[_FIRST_STATE:], each.outputs[1:])
    ]
    return Graph(operations, cells, b" ".join(names))


def is_squashed_actor(path: str) -> bool:
    """Return whether the model is an actor whose actions its trainer would rescale."""
    with suppress(ValueError, IndexError):
        outputs = _fields(_fields(memoryview(Path(path).read_bytes()))[_GRAPH][0])[_GRAPH_OUTPUT]
        names, graph = [_texts(_fields(each)[_NAME])[0] for each in outputs], read_graph(path)
        return any(first_answer("rescaling", graph, name) is True for name in names)
    return False


def _tensors(message: memoryview, kind: str) -> Iterator[memoryview]:
    if kind == "tensor":
        yield message
        return
    for number, parts in _fields(message).items():
        if number in _HOLDS[kind]:
            for part in parts:
                yield from _tensors(part, _HOLDS[kind][number])


def _fields(message: memoryview) -> dict[int, list[memoryview]]:
    """Return a message's texts and inner messages by field number. Numbers are passed over."""
    fields, at = defaultdict(list), 0
    while at < len(message):
        tag, at = _varint(message, at)
        if tag & 7 in _FIXED_SIZES:
            at += _FIXED_SIZES[tag & 7]
            continue
        number, at = _varint(message, at)
        if tag & 7 == 2:
            fields[tag >> 3].append(message[at : at + number])
            at += number
        elif tag & 7 or not tag:
            raise ValueError("not a protobuf message")
    return fields


def _varint(message: memoryview, start: int) -> tuple[int, int]:
    """Return the number that begins here, and where it ends."""
    number = 0
    for place in range(10):
        number |= (message[start + place] & 0x7F) << 7 * place
        if message[start + place] < 0x80:
            return number, start + place + 1
    raise ValueError("not a protobuf message")


def _texts(parts: list[memoryview]) -> list[str]:
    return [os.fsdecode(bytes(part)) for part in parts]
