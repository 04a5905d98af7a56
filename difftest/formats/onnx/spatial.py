"""Convolutions, fully connected layers and pools as ONNX operators. Channels come first."""

from typing import Any

from difftest.formats.onnx.writer import Writer, unless_default
from difftest.graph import Node, Shape
from difftest.ops import pool
from difftest.ops.window import Window


def _window(writer: Writer, node: Node, kernel: Shape) -> dict[str, Any]:
    image = writer.graph.tensors[node.inputs[0]].shape[2:]
    over = Window.over(node.attrs, image, kernel)
    attrs = {"kernel_shape": kernel, "strides": unless_default(node, over.stride, (1, 1))}
    if node.op != "average_pool_2d" or writer.opset >= 19:
        attrs["dilations"] = unless_default(node, over.dilation, (1, 1))
    named = {"valid": "VALID", "same": "SAME_UPPER"}.get(node.attrs["padding"])
    # For a pool whose last window ends short of the edge, ONNX's formula for SAME_UPPER gives negative padding, which
    # it does not define. That is not our meaning, in which padding stops at zero.
    short = any((count - 1) * s + k < length for count, s, k, length in zip(over.output, over.stride, kernel, image))
    if named and "auto_pad" in node.spelling and not (short and named == "SAME_UPPER" and node.op in pool.OPERATORS):
        return {**attrs, "auto_pad": named}
    return {**attrs, "pads": unless_default(node, over.before + over.after, (0, 0, 0, 0))}


def _conv(writer: Writer, node: Node) -> None:
    x, weights = writer.graph.inputs_of(node)[:2]
    group = unless_default(node, x.shape[1] // weights.shape[1], 1)
    writer.finish(node, "Conv", writer.reals(node), group=group, **_window(writer, node, weights.shape[2:]))


def _fully_connected(writer: Writer, node: Node) -> None:
    x, weights, *bias = writer.graph.inputs_of(node)
    rows, depth = writer.real(x), weights.shape[1]
    if not node.attrs["keep_dims"] and x.shape[1:] != (depth,):
        rows = writer.emit("Reshape", [rows, writer.constant("shape", (-1, depth), "int64")])
    if len(writer.graph.tensors[node.name].shape) == 2 and "matmul" not in node.spelling:
        one = unless_default(node, 1.0, 1.0)
        writer.finish(node, "Gemm", [rows, *map(writer.real, (weights, *bias))], transB=1, alpha=one, beta=one)
        return
    if weights.data is None:
        columns = writer.emit("Transpose", [writer.real(weights)], perm=(1, 0))
    else:
        columns = writer.real(weights.transposed(writer.names.fresh(f"{weights.name}_columns"), (1, 0)))
    if bias:
        writer.finish(node, "Add", [writer.emit("MatMul", [rows, columns]), writer.real(bias[0])])
    else:
        writer.finish(node, "MatMul", [rows, columns])


def _pool(writer: Writer, node: Node) -> None:
    zero = unless_default(node, 0, 0)
    op_type, own = ("MaxPool", "storage_order") if node.op == "max_pool_2d" else ("AveragePool", "count_include_pad")
    attrs = {own: zero, "ceil_mode": zero, **_window(writer, node, node.attrs["kernel"])}
    writer.finish(node, op_type, writer.reals(node), **attrs)


WRITERS = {
    "conv_2d": _conv,
    "depthwise_conv_2d": _conv,
    "fully_connected": _fully_connected,
    "average_pool_2d": _pool,
    "max_pool_2d": _pool,
}
