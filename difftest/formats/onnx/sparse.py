"""Makes the sparse constants of an ONNX model dense."""

from collections.abc import Iterator
from copy import deepcopy
from math import prod

import numpy as np
import onnx

from difftest.formats.model import MAX_FILE_BYTES
from difftest.formats.onnx.source import inner_graphs
from difftest.results.errors import UsageError


def densified(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy with dense initializers and Constant nodes, or the model itself if none is sparse."""
    sparse = [tensor for graph in _graphs(model) for tensor in graph.sparse_initializer]
    sparse += [attribute.sparse_tensor for attribute in _sparse_values(model)]
    if not sparse:
        return model
    size = sum(abs(prod(t.dims)) * onnx.helper.tensor_dtype_to_np_dtype(t.values.data_type).itemsize for t in sparse)
    if size > MAX_FILE_BYTES:
        raise UsageError(f"is too large: made dense, its sparse constants pass {MAX_FILE_BYTES >> 20} MiB")
    model = deepcopy(model)
    for graph in _graphs(model):
        graph.initializer.extend(map(_dense, graph.sparse_initializer))
        graph.ClearField("sparse_initializer")
    for attribute in _sparse_values(model):
        attribute.CopyFrom(onnx.helper.make_attribute("value", _dense(attribute.sparse_tensor)))
    return model


def _graphs(model: onnx.ModelProto) -> list[onnx.GraphProto]:
    """The main graph and every subgraph, including those in local functions."""
    return [model.graph, *(graph for node in _outer_nodes(model) for graph in inner_graphs(node))]


def _outer_nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    return [*model.graph.node, *(node for function in model.functions for node in function.node)]


def _sparse_values(model: onnx.ModelProto) -> Iterator[onnx.AttributeProto]:
    """The attributes of Constant nodes that hold a sparse tensor."""
    for body in (*_graphs(model), *model.functions):
        for node in body.node:
            if node.op_type == "Constant":
                yield from (attribute for attribute in node.attribute if attribute.HasField("sparse_tensor"))


def _dense(sparse: onnx.SparseTensorProto) -> onnx.TensorProto:
    try:
        onnx.checker.check_sparse_tensor(sparse)
    except onnx.checker.ValidationError as error:
        raise ValueError(error) from None
    values, indices = onnx.numpy_helper.to_array(sparse.values), onnx.numpy_helper.to_array(sparse.indices)
    dense = np.full(tuple(sparse.dims), "" if values.dtype == object else 0, values.dtype)
    if indices.ndim == 1:
        dense.flat[indices] = values
    else:
        dense[tuple(indices.T)] = values
    return onnx.numpy_helper.from_array(dense, sparse.values.name)
