"""Writes convolutions, fully connected layers and pools as TFLite operators. Channels come last."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from difftest.formats.constraints import bias_scales
from difftest.formats.tflite.writer import Writer, fused_activation
from difftest.graph import Node, Quantization, Shape, Tensor
from difftest.ops.conv import weight_axis
from difftest.ops.operator import Invalid
from difftest.ops.window import Window
from difftest.results.errors import Unsupported


def _named_padding(node: Node, x: Tensor, kernel: Shape) -> str | None:
    """The name of the padding that gives the node's windows, if there is one."""
    own = Window.over(node.attrs, x.shape[1:3], kernel)
    preferred_first = ("same", "valid") if node.attrs["padding"] == "same" else ("valid", "same")
    for name in preferred_first:
        with suppress(Invalid):
            named = Window.over({**node.attrs, "padding": name, "ceil_mode": False}, x.shape[1:3], kernel)
            if (named.before, named.output) == (own.before, own.output):
                return name
    return None


def _padded(writer: Writer, node: Node, x: Tensor, kernel: Shape) -> Tensor:
    """Write a PAD that adds the node's padding to `x`, and return its output."""
    over = Window.over(node.attrs, x.shape[1:3], kernel)
    pads = [(0, 0), *zip(over.before, over.after), (0, 0)]
    shape = tuple(before + length + after for length, (before, after) in zip(x.shape, pads))
    padded = replace(x, name=writer.names.fresh(f"{x.name}_padded"), shape=shape, data=None)
    writer.emit("pad", [x, writer.integers("pads", pads)], [padded], schema.PadOptionsT())
    return padded


def _window(node: Node, padding: str) -> dict[str, Any]:
    """The fields that the options of convolutions and pools have in common."""
    return {
        "padding": getattr(schema.Padding, padding.upper()),
        "strideH": node.attrs["stride"][0],
        "strideW": node.attrs["stride"][1],
        "fusedActivationFunction": fused_activation(node),
    }


def _zero_bias(writer: Writer, node: Node, x: Tensor, weights: Tensor) -> Tensor:
    """A bias of zeros, for a convolution that has none. The converter always writes one, and kernels rely on that."""
    name, shape = writer.names.fresh("bias"), (weights.shape[weight_axis(node)],)
    if weights.quantization is None:
        return Tensor(name, "float32", shape, None, np.zeros(shape, np.float32))
    quantization = Quantization.symmetric(bias_scales(x, weights), None if weights.quantization.axis is None else 0)
    dtype = "int64" if x.dtype == "int16" else "int32"
    return Tensor(name, dtype, shape, quantization, np.zeros(shape, dtype))


def _conv(writer: Writer, node: Node) -> None:
    """Write a convolution. Padding that is neither same nor valid becomes a PAD before it."""
    x, weights, *bias = writer.graph.inputs_of(node)
    padding = _named_padding(node, x, weights.shape[1:3])
    if padding is None:
        x, padding = _padded(writer, node, x, weights.shape[1:3]), "valid"
    dilation = node.attrs["dilation"]
    fields = {**_window(node, padding), "dilationHFactor": dilation[0], "dilationWFactor": dilation[1]}
    if node.op == "conv_2d":
        options = schema.Conv2DOptionsT(**fields)
    else:
        options = schema.DepthwiseConv2DOptionsT(depthMultiplier=weights.shape[3] // x.shape[3], **fields)
    inputs = [x, weights, *(bias or [_zero_bias(writer, node, x, weights)])]
    writer.emit(node.op, inputs, writer.graph.outputs_of(node), options)


def _fully_connected(writer: Writer, node: Node) -> None:
    x, weights, *bias = writer.graph.inputs_of(node)
    keep_dims = node.attrs["keep_dims"]
    if (node.attrs["alpha"], node.attrs["beta"], node.attrs["transpose_input"]) != (1, 1, False):
        raise Unsupported("TFLite: fully_connected has no alpha, beta or transposed input")
    options = schema.FullyConnectedOptionsT(fusedActivationFunction=fused_activation(node), keepNumDims=keep_dims)
    writer.emit(node.op, [x, weights, bias[0] if bias else None], writer.graph.outputs_of(node), options)


def _transpose_conv(writer: Writer, node: Node) -> None:
    (x, weights, *bias), (y,) = writer.graph.inputs_of(node), writer.graph.outputs_of(node)
    for padding in ("valid", "same"):
        if node.attrs["crop"] == crop_of(padding, node.attrs["stride"], x.shape, weights.shape, y.shape):
            options = schema.TransposeConvOptionsT(**_window(node, padding))
            writer.emit(node.op, [writer.integers("shape", y.shape), weights, x, *bias], [y], options)
            return
    raise Unsupported("TFLite: the padding of transpose_conv is same or valid")


def crop_of(padding: str, stride: Shape, x: Shape, weights: Shape, y: Shape) -> Shape | None:
    """The crop of a transpose_conv from the shape `x` to the shape `y`, with this named padding.

    It is None unless a convolution with that padding leads from `y` back to `x`.
    """
    try:
        forward = Window.over({"stride": stride, "padding": padding}, y[1:3], weights[1:3])
    except Invalid:
        return None
    full = ((n - 1) * s + k for n, s, k in zip(x[1:3], stride, weights[1:3]))
    ends = (length - before - size for length, before, size in zip(full, forward.before, y[1:3]))
    return (*forward.before, *ends) if forward.output == x[1:3] else None


def _batch_matmul(writer: Writer, node: Node) -> None:
    writer.finish(node, schema.BatchMatMulOptionsT(adjX=node.attrs["transpose_a"], adjY=node.attrs["transpose_b"]))


def _pool(writer: Writer, node: Node) -> None:
    (x,), attrs, kernel = writer.graph.inputs_of(node), node.attrs, node.attrs["kernel"]
    padding = _named_padding(node, x, kernel)
    if attrs.get("count_padding") and padding != "valid":
        x = _padded(writer, node, x, kernel)
        padding = None if attrs["ceil_mode"] else "valid"
    if padding is None or attrs["dilation"] != (1, 1):
        raise Unsupported("TFLite: a pool's padding is same or valid, and it has no dilation")
    options = schema.Pool2DOptionsT(filterHeight=kernel[0], filterWidth=kernel[1], **_window(node, padding))
    writer.emit(node.op, [x], writer.graph.outputs_of(node), options)


WRITERS = {
    "conv_2d": _conv,
    "depthwise_conv_2d": _conv,
    "transpose_conv": _transpose_conv,
    "fully_connected": _fully_connected,
    "batch_matmul": _batch_matmul,
    "average_pool_2d": _pool,
    "max_pool_2d": _pool,
}
