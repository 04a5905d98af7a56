"""Spellings: the different ways to write the same graph. A format ignores the flags that it has no form for."""

from difftest.graph import Graph, Node, Shape

OPSETS = (19, 13, 14, 17, 18, 21, 22, 23)
"""The ONNX opsets that a generated graph may ask for."""

_FIRST_OPSET_OF_OPERATOR = {"hard_swish": 14, "gelu": 20}
_FIRST_OPSET_OF_TYPE = {"int4": 21, "uint4": 21, "int2": 25, "uint2": 25}

GRAPH_FLAGS = {
    "omit_zero_points": "zero points of 0 are left out where ONNX allows it",
    "output_dtype": "QuantizeLinear names its type in output_dtype, from opset 21",
    "shared_dequantize": "all readers of a tensor share one DequantizeLinear",
    "contrib": "QuantizeLinear and DequantizeLinear are those of com.microsoft",
    "vector_scales": "per-tensor scales and zero points have shape [1] where axis 1 has length 1",
}

NODE_FLAGS = {
    "defaults": "attributes and operands are written out although they have their default value",
    "auto_pad": "padding is named in auto_pad",
    "matmul": "fully_connected is MatMul and Add, not Gemm",
    "columns": "Gemm's weights are stored transposed, without transB",
    "qlinear": "the node is a QLinear operator",
    "integer": "the node is ConvInteger or MatMulInteger, rescaled in float",
    "global_pool": "the reduction is a global pool",
    "scales": "Resize is given scales, not sizes",
    "bare": "stored values are moved with no DequantizeLinear and QuantizeLinear around them",
    "negative_axis": "axes and starts count from the end",
    "inferred_dimension": "the last dimension of the new shape is -1",
}


def spelled_axis(graph: Graph, node: Node) -> int:
    """The node's axis as it is written: counted from the end if its spelling asks for that."""
    rank = len(graph.tensors[node.inputs[0]].shape)
    if node.op == "pack":  # its axis is one of the output's
        rank += 1
    return node.attrs["axis"] - rank if "negative_axis" in node.spelling else node.attrs["axis"]


def spelled_shape(node: Node) -> Shape:
    """A reshape's new shape as it is written: with -1 as its last dimension if its spelling asks for that."""
    shape = node.attrs["shape"]
    return (*shape[:-1], -1) if shape and "inferred_dimension" in node.spelling else shape


def spelled_axes(graph: Graph, node: Node) -> Shape:
    """A reduction's axes as they are written: counted from the end if its spelling asks for that."""
    offset = len(graph.tensors[node.inputs[0]].shape) if "negative_axis" in node.spelling else 0
    return tuple(axis - offset for axis in node.attrs["axes"])


def opset_of(graph: Graph) -> int:
    """The ONNX opset in which a graph is written: its own, or the first later one that has its operators and types."""
    needed = [graph.spelling.opset, 13]
    for node in graph.nodes:
        needed.append(_FIRST_OPSET_OF_OPERATOR.get(node.op, 13))
        if node.op == "average_pool_2d" and node.attrs["dilation"] != (1, 1):
            needed.append(19)
    for tensor in graph.tensors.values():
        if tensor.quantization is None:
            continue
        needed.append(_FIRST_OPSET_OF_TYPE.get(tensor.dtype, 13))
        if tensor.dtype in ("int16", "uint16") and "contrib" not in graph.spelling.flags:
            needed.append(21)
        if tensor.quantization.block:
            needed.append(21)
        if tensor.quantization.half:
            needed.append(19)
    return max(needed)


def spelled_spans(graph: Graph, node: Node) -> tuple[Shape, Shape, Shape]:
    """A slice's starts, ends and steps, as in Python. A backward span that reaches index 0 ends at -length - 1."""
    rows = []
    for length, (first, count, *rest) in zip(graph.tensors[node.inputs[0]].shape, node.attrs["spans"]):
        step = rest[0] if rest else 1
        end = first + (count - 1) * step + (1 if step > 0 else -1)
        start = first - length if "negative_axis" in node.spelling else first
        rows.append((start, end if end >= 0 else -length - 1, step))
    starts, ends, steps = zip(*rows)
    return starts, ends, steps
