"""Plants defects in a TFLite model that has just been written."""

from collections.abc import Callable
from typing import Any

import numpy as np

from difftest.formats.tflite.writer import AlignedBuffer, Writer
from difftest.graph import Node


def _parameters(**fields: Any) -> Callable[[Writer, Node], None]:
    """Make a planter that overwrites these fields of the output's quantization."""

    def plant(writer: Writer, node: Node) -> None:
        for name, value in fields.items():
            setattr(writer.entry(node.name).quantization, name, value)

    return plant


def _along(writer: Writer, node: Node, axis: int) -> None:
    """Give the output two more scales than its first axis has indices, along `axis`."""
    y = writer.graph.tensors[node.name]
    count = y.shape[0] + 2
    _parameters(scale=[y.scale] * count, zeroPoint=[y.zero_point] * count, quantizedDimension=axis)(writer, node)


def _short_weights(writer: Writer, node: Node) -> None:
    index = writer.entry(node.inputs[1]).buffer
    data = writer.model.buffers[index].data
    writer.model.buffers[index] = AlignedBuffer(data[: len(data) // 2])


def _short_bias(writer: Writer, node: Node) -> None:
    entry, bias = writer.entry(node.inputs[2]), writer.graph.tensors[node.inputs[2]]
    assert bias.data is not None
    entry.shape, writer.model.buffers[entry.buffer] = entry.shape - 1, AlignedBuffer(bias.data[:-1].tobytes())
    if entry.quantization and len(entry.quantization.scale) > 1:
        own = entry.quantization
        own.scale, own.zeroPoint = own.scale[:-1], own.zeroPoint[:-1]


def _missing_operand(writer: Writer, node: Node) -> None:
    body = writer.model.subgraphs[0]
    (operator,) = (each for each in body.operators if body.tensors[each.outputs[0]].name == node.name)
    operator.inputs = operator.inputs[:1]


PLANTERS: dict[str, Callable[[Writer, Node], None]] = {
    "missing_scale": _parameters(scale=None, zeroPoint=None),
    "zero_scale": _parameters(scale=[0.0]),
    "nan_scale": _parameters(scale=[np.nan]),
    "wide_zero_point": _parameters(zeroPoint=[70000]),
    "scale_count": lambda writer, node: _along(writer, node, 0),
    "scale_axis": lambda writer, node: _along(writer, node, len(writer.graph.tensors[node.name].shape)),
    "short_weights": _short_weights,
    "short_bias": _short_bias,
    "missing_operand": _missing_operand,
}
