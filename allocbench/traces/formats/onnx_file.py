"""ONNX models. A tensor's size follows from its shape and type, wherever its data lies."""

from __future__ import annotations

import mmap
import os
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from allocbench.traces.building import counted, from_tensors, tensor_bytes
from allocbench.traces.formats.protobuf_wire import FieldCutter
from allocbench.traces.source import FETCH_AGAIN, Source
from allocbench.traces.trace import Trace, TraceError

if TYPE_CHECKING:
    from onnx import AttributeProto, GraphProto, ModelProto, TensorProto

FORMAT = "onnx"
TITLE = "an ONNX model"
SUFFIXES = (".onnx",)

_WEIGHTS = frozenset(
    f"onnx.TensorProto.{kind}_data"
    for kind in ("raw", "float", "double", "int32", "int64", "uint64", "string")
)
_UNWANTED = _WEIGHTS | {f"onnx.GraphProto.{name}" for name in ("input", "output", "value_info")}


def recognises(source: Source) -> bool:
    """Looks for a small IR version and then another field of a model, since ONNX has no magic."""
    return bool(re.match(rb"\x08[\x01-\x3f][\x12\x1a\x22\x28\x32\x3a\x42\x72]", source.head))


def read(source: Source) -> Trace:
    from onnx import GraphProto

    model = _without_weights(source)
    bodies = [model.graph, *(GraphProto(node=function.node) for function in model.functions)]
    graphs = [graph for body in bodies for graph in _with_subgraphs(body)]
    tensors = [tensor for graph in graphs for tensor in graph.initializer]
    for graph in graphs:
        tensors += [part for t in graph.sparse_initializer for part in (t.values, t.indices)]
    constants = [
        parts
        for graph in graphs
        for node in graph.node
        for attribute in node.attribute
        if node.op_type == "Constant" and (parts := _constant(attribute))
    ]
    values = [part for parts in constants for part in parts]
    if not tensors:  # some exporters keep all the weights in Constant nodes
        note = {"Constant nodes counted, since there are no initializers": len(constants)}
        tensors = values
    else:
        nbytes = sum(_nbytes(value) for value in values)
        note = {f"Constant nodes, of {nbytes:,} bytes in all, not counted": len(constants)}

    filled = [nbytes for graph in graphs for nbytes in _filled_sizes(graph)]
    made = f"tensors that ConstantOfShape makes, of {sum(filled):,} bytes in all, not counted"
    note[made] = len(filled)

    locations = {e.value for t in tensors for e in t.external_data if e.key == "location"}
    missing = sum(not os.path.exists(source.path.parent / str(name)) for name in locations)
    note["external data files that are missing, whose tensors are counted all the same"] = missing
    numeric = [tensor for tensor in tensors if tensor.data_type != tensor.STRING]
    note["string tensors dropped"] = len(tensors) - len(numeric)
    return from_tensors(FORMAT, [_nbytes(tensor) for tensor in numeric], counted(note))


def _without_weights(source: Source) -> ModelProto:
    """Parses the model with its weights cut out, which `onnx.load` would read."""
    from google.protobuf.message import DecodeError
    from onnx import ModelProto

    with (
        source.content.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        try:
            kept = FieldCutter(data, _UNWANTED).message(0, len(data), ModelProto.DESCRIPTOR)
            model: ModelProto = ModelProto.FromString(bytes(kept))
        except (DecodeError, EOFError) as error:
            raise TraceError(f"is a truncated or damaged ONNX file; {FETCH_AGAIN}") from error
    return model


def _with_subgraphs(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            for subgraph in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                yield from _with_subgraphs(subgraph)


def _constant(attribute: AttributeProto) -> list[TensorProto]:
    """The tensors that a Constant node's attribute stands for."""
    from onnx import TensorProto

    if attribute.ref_attr_name:  # a function's parameter, with no value of its own
        return []
    if attribute.HasField("t"):
        return [attribute.t]
    if attribute.HasField("sparse_tensor"):
        return [attribute.sparse_tensor.values, attribute.sparse_tensor.indices]
    types = {"float": TensorProto.FLOAT, "int": TensorProto.INT64, "string": TensorProto.STRING}
    plain = re.fullmatch("value_(float|int|string)(s?)", str(attribute.name))
    if not plain:
        return []
    dims = [len(getattr(attribute, f"{plain[1]}s"))] if plain[2] else []
    return [TensorProto(data_type=types[plain[1]], dims=dims)]


def _filled_sizes(graph: GraphProto) -> Iterator[int]:
    """The bytes of what each ConstantOfShape node makes, if its shape is fixed."""
    from onnx import TensorProto

    fixed = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and node.output and node.attribute:
            value = node.attribute[0]
            listed = TensorProto(data_type=TensorProto.INT64, int64_data=value.ints)
            fixed[node.output[0]] = value.t if value.HasField("t") else listed
        elif node.op_type == "ConstantOfShape" and node.input and node.input[0] in fixed:
            shape = fixed[node.input[0]]
            raw = np.frombuffer(shape.raw_data, "<i8", len(shape.raw_data) // 8)
            kinds = [each.t.data_type for each in node.attribute if each.name == "value"]
            if (dims := [*shape.int64_data] or raw.tolist()) and min(dims) >= 0:
                yield _nbytes(TensorProto(data_type=(*kinds, TensorProto.FLOAT)[0], dims=dims))


def _nbytes(tensor: TensorProto) -> int:
    if tensor.data_type not in tensor.DataType.values()[1:] or min(tensor.dims, default=0) < 0:
        raise TraceError(
            f"its tensor {tensor.name!r:.80} has an unknown type or a negative length; "
            f"{FETCH_AGAIN}, or upgrade the onnx package"
        )
    name = tensor.DataType.Name(tensor.data_type)
    width = re.search(r"\d+", name)
    bits = int(width[0]) if width else {"FLOAT": 32, "DOUBLE": 64, "BOOL": 8, "STRING": 0}[name]
    return tensor_bytes(tensor.dims, bits)
