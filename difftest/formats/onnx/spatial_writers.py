"""Writes convolutions, fully connected layers and pools as ONNX operators. Channels come first."""

from typing import Any

from difftest.formats.onnx.writer import Writer, unless_default
from difftest.graph import Node, Shape, Tensor
from difftest.ops import operator_of
from difftest.ops.window import Window
from difftest.results.errors import Unsupported


def _window(writer: Writer, node: Node, kernel: Shape) -> dict[str, Any]:
    """The ONNX attributes for a node's kernel, strides, dilations and padding."""
    image = writer.graph.tensors[node.inputs[0]].shape[2:]
    over = Window.over(node.attrs, image, kernel)
    attrs = {"kernel_shape": kernel, "strides": unless_default(node, over.stride, (1, 1))}
    if node.op != "average_pool_2d" or writer.opset >= 19:
        attrs["dilations"] = unless_default(node, over.dilation, (1, 1))
    if node.attrs.get("ceil_mode"):
        # Before opset 22 a last window that starts in the padding was kept, and runtimes differ on it.
        if writer.opset < 22 and over.drops_window(image):
            raise Unsupported("ONNX: ceil_mode drops a window that starts in the padding only from opset 22")
        return {**attrs, "pads": unless_default(node, over.before + over.after, (0, 0, 0, 0))}
    named = {"valid": "VALID", "same": "SAME_UPPER"}.get(node.attrs["padding"])
    # For a pool whose last window ends short of the edge, ONNX's formula for SAME_UPPER gives negative padding, which
    # it does not define. That is not our meaning, in which padding stops at zero.
    short, is_pool = over.ends_short(image), operator_of(node).group == "pool"
    if named and "auto_pad" in node.spelling and not (short and named == "SAME_UPPER" and is_pool):
        return {**attrs, "auto_pad": named}
    return {**attrs, "pads": unless_default(node, over.before + over.after, (0, 0, 0, 0))}


def conv_attributes(writer: Writer, node: Node) -> dict[str, Any]:
    """The attributes of a Conv, which its QLinear and integer forms share."""
    x, weights = writer.graph.inputs_of(node)[:2]
    return {
        "group": unless_default(node, x.shape[1] // weights.shape[1], 1),
        **_window(writer, node, weights.shape[2:]),
    }


def pool_attributes(writer: Writer, node: Node) -> dict[str, Any]:
    """The attributes of a MaxPool or an AveragePool."""
    own = "storage_order" if node.op == "max_pool_2d" else "count_include_pad"
    attrs = {own: int(node.attrs.get("count_padding", 0)), "ceil_mode": int(node.attrs["ceil_mode"])}
    attrs = {name: unless_default(node, value, 0) for name, value in attrs.items()}
    return {**attrs, **_window(writer, node, node.attrs["kernel"])}


def _transposed(writer: Writer, tensor: Tensor, permutation: Shape) -> str:
    """The name of a tensor's transposed float value. A constant is stored transposed, and needs no Transpose."""
    if tensor.data is None:
        return writer.emit("Transpose", [writer.real(tensor)], perm=permutation)
    return writer.real(tensor.transposed(writer.names.fresh(f"{tensor.name}_transposed"), permutation))


def _conv(writer: Writer, node: Node) -> None:
    writer.finish(node, "Conv", writer.reals(node), **conv_attributes(writer, node))


def _transpose_conv(writer: Writer, node: Node) -> None:
    (x, weights, *bias), crop = writer.graph.inputs_of(node), node.attrs["crop"]
    writer.finish(
        node,
        "ConvTranspose",
        [writer.real(x), _transposed(writer, weights, (1, 0, 2, 3)), *map(writer.real, bias)],
        kernel_shape=weights.shape[2:],
        strides=unless_default(node, node.attrs["stride"], (1, 1)),
        pads=unless_default(node, tuple(max(0, side) for side in crop), (0, 0, 0, 0)),
        output_padding=unless_default(node, tuple(max(0, -side) for side in crop[2:]), (0, 0)),
    )


def _fully_connected(writer: Writer, node: Node) -> None:
    """Write a Gemm for a result of rank 2, unless it is spelled "matmul". Otherwise write a MatMul, and add the bias.

    alpha, beta and transpose_input force a Gemm, and raise Unsupported at any other rank.
    """
    (x, weights, *bias), attrs = writer.graph.inputs_of(node), node.attrs
    rows, depth = writer.real(x), weights.shape[1]
    if not (attrs["keep_dims"] or attrs["transpose_input"]) and x.shape[1:] != (depth,):
        rows = writer.emit("Reshape", [rows, writer.constant("shape", (-1, depth), "int64")])
    only_gemm = (attrs["alpha"], attrs["beta"], attrs["transpose_input"]) != (1, 1, False)
    if len(writer.graph.tensors[node.name].shape) == 2 and (only_gemm or "matmul" not in node.spelling):
        columns = "columns" in node.spelling
        matrix = _transposed(writer, weights, (1, 0)) if columns else writer.real(weights)
        options = {gain: unless_default(node, float(attrs[gain]), 1.0) for gain in ("alpha", "beta")}
        options["transA"] = unless_default(node, int(attrs["transpose_input"]), 0)
        options["transB"] = unless_default(node, int(not columns), 0)
        writer.finish(node, "Gemm", [rows, matrix, *map(writer.real, bias)], **options)
    elif only_gemm:
        raise Unsupported("ONNX: alpha and beta need a Gemm, which has rank 2")
    elif bias:
        product = writer.emit("MatMul", [rows, _transposed(writer, weights, (1, 0))])
        writer.finish(node, "Add", [product, writer.real(bias[0])])
    else:
        writer.finish(node, "MatMul", [rows, _transposed(writer, weights, (1, 0))])


def _batch_matmul(writer: Writer, node: Node) -> None:
    operands = []
    for tensor, option in zip(writer.graph.inputs_of(node), ("transpose_a", "transpose_b")):
        *batch, rows, columns = range(len(tensor.shape))
        swapped = node.attrs[option]
        operands.append(_transposed(writer, tensor, (*batch, columns, rows)) if swapped else writer.real(tensor))
    writer.finish(node, "MatMul", operands)


def _pool(writer: Writer, node: Node) -> None:
    op_type = "MaxPool" if node.op == "max_pool_2d" else "AveragePool"
    writer.finish(node, op_type, writer.reals(node), **pool_attributes(writer, node))


WRITERS = {
    "conv_2d": _conv,
    "depthwise_conv_2d": _conv,
    "transpose_conv": _transpose_conv,
    "fully_connected": _fully_connected,
    "batch_matmul": _batch_matmul,
    "average_pool_2d": _pool,
    "max_pool_2d": _pool,
}
