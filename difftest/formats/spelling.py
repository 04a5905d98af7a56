"""The ways to write the same graph. A format ignores the flags that it has no form for."""

from difftest.graph import Graph, Node, Shape

OPSETS = (21, 13, 14, 17, 18, 19, 22, 23)

GRAPH_FLAGS = {
    "omit_zero_points": "zero points of 0 are left out where ONNX allows it",
    "output_dtype": "QuantizeLinear names its type in output_dtype, from opset 21",
    "shared_dequantize": "all readers of a tensor share one DequantizeLinear",
    "vector_scales": "per-tensor scales and zero points have shape [1] where axis 1 has length 1",
}

NODE_FLAGS = {
    "defaults": "attributes and operands are written out although they have their default value",
    "auto_pad": "padding is named in auto_pad",
    "matmul": "fully_connected is MatMul and Add, not Gemm",
    "bare": "stored values are moved with no DequantizeLinear and QuantizeLinear around them",
    "negative_axis": "the axis counts from the end",
    "inferred_dimension": "the last dimension of the new shape is -1",
}


def spelled_axis(graph: Graph, node: Node) -> int:
    rank = len(graph.tensors[node.inputs[0]].shape)
    return node.attrs["axis"] - rank if "negative_axis" in node.spelling else node.attrs["axis"]


def spelled_shape(node: Node) -> Shape:
    shape = node.attrs["shape"]
    return (*shape[:-1], -1) if shape and "inferred_dimension" in node.spelling else shape
