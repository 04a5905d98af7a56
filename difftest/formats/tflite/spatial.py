"""Convolutions, fully connected layers and pools as TFLite operators. Channels come last."""

from dataclasses import replace
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from difftest.formats.tflite.rules import bias_scales
from difftest.formats.tflite.writer import Writer, fused_activation, version_for
from difftest.graph import Node, Quantization, Shape, Tensor
from difftest.ops.conv import weight_axis
from difftest.ops.window import Window
from difftest.results.errors import Unsupported


def _named_padding(node: Node, x: Tensor, kernel: Shape) -> str | None:
    """ "same" or "valid", if one of them pads as the node does."""
    if isinstance(node.attrs["padding"], str):
        return node.attrs["padding"]
    if not any(node.attrs["padding"]):
        return "valid"
    same = Window.over({**node.attrs, "padding": "same"}, x.shape[1:3], kernel)
    return "same" if node.attrs["padding"] == same.before + same.after else None


def _window(node: Node, padding: str) -> dict[str, Any]:
    return {
        "padding": getattr(schema.Padding, padding.upper()),
        "strideH": node.attrs["stride"][0],
        "strideW": node.attrs["stride"][1],
        "fusedActivationFunction": fused_activation(node),
    }


def _zero_bias(writer: Writer, node: Node, x: Tensor, weights: Tensor) -> Tensor:
    """The converter gives every convolution a bias, and kernels rely on that."""
    name, shape = writer.names.fresh("bias"), (weights.shape[weight_axis(node)],)
    if weights.quantization is None:
        return Tensor(name, "float32", shape, None, np.zeros(shape, np.float32))
    axis = None if weights.quantization.axis is None else 0
    return Tensor(
        name, "int32", shape, Quantization.symmetric(bias_scales(x, weights), axis), np.zeros(shape, np.int32)
    )


def _conv(writer: Writer, node: Node) -> None:
    x, weights, *bias = writer.graph.inputs_of(node)
    padding = _named_padding(node, x, weights.shape[1:3])
    if padding is None:
        top, left, bottom, right = node.attrs["padding"]
        batch, height, width, channels = x.shape
        shape = (batch, top + height + bottom, left + width + right, channels)
        padded = replace(x, name=writer.names.fresh(f"{x.name}_padded"), shape=shape, data=None)
        pads = writer.integers("pads", [(0, 0), (top, bottom), (left, right), (0, 0)])
        writer.emit("pad", [x, pads], [padded], schema.PadOptionsT(), version_for("pad", x))
        x, padding = padded, "valid"
    dilation, version = node.attrs["dilation"], version_for(node.op, x)
    fields = {**_window(node, padding), "dilationHFactor": dilation[0], "dilationWFactor": dilation[1]}
    if node.op == "conv_2d":
        options = schema.Conv2DOptionsT(**fields)
    else:
        options = schema.DepthwiseConv2DOptionsT(depthMultiplier=weights.shape[3] // x.shape[3], **fields)
        version = max(version, 1 if dilation == (1, 1) else 2)
    inputs = [x, weights, *(bias or [_zero_bias(writer, node, x, weights)])]
    writer.emit(node.op, inputs, writer.graph.outputs_of(node), options, version)


def _fully_connected(writer: Writer, node: Node) -> None:
    x, weights, *bias = writer.graph.inputs_of(node)
    keep_dims = node.attrs["keep_dims"]
    options = schema.FullyConnectedOptionsT(fusedActivationFunction=fused_activation(node), keepNumDims=keep_dims)
    version = max(version_for(node.op, x), 5 if keep_dims else 1)
    writer.emit(node.op, [x, weights, bias[0] if bias else None], writer.graph.outputs_of(node), options, version)


def _pool(writer: Writer, node: Node) -> None:
    kernel = node.attrs["kernel"]
    padding = _named_padding(node, writer.graph.tensors[node.inputs[0]], kernel)
    if padding is None:
        raise Unsupported("TFLite: a pool's padding is same or valid")
    writer.finish(node, schema.Pool2DOptionsT(filterHeight=kernel[0], filterWidth=kernel[1], **_window(node, padding)))


WRITERS = {
    "conv_2d": _conv,
    "depthwise_conv_2d": _conv,
    "fully_connected": _fully_connected,
    "average_pool_2d": _pool,
    "max_pool_2d": _pool,
}
