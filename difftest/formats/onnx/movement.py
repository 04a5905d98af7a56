"""Data movement as ONNX operators: between DequantizeLinear and QuantizeLinear, or `bare` on the stored values."""

from typing import Any

from difftest.formats.onnx.writer import Writer, unless_default
from difftest.formats.spelling import spelled_axis, spelled_shape
from difftest.graph import Node


def _is_bare(writer: Writer, node: Node) -> bool:
    first, *rest = writer.graph.inputs_of(node) + writer.graph.outputs_of(node)
    per_tensor = first.quantization is None or first.quantization.axis is None
    return "bare" in node.spelling and per_tensor and all(map(first.same_encoding, rest))


def _move(writer: Writer, node: Node, op_type: str, *operands: str, **attrs: Any) -> None:
    if _is_bare(writer, node):
        writer.emit(op_type, [*map(writer.stored, writer.graph.inputs_of(node)), *operands], node.outputs, **attrs)
    else:
        writer.finish(node, op_type, [*writer.reals(node), *operands], **attrs)


def _concatenation(writer: Writer, node: Node) -> None:
    _move(writer, node, "Concat", axis=spelled_axis(writer.graph, node))


def _split(writer: Writer, node: Node) -> None:
    sizes, axis = node.attrs["sizes"], unless_default(node, spelled_axis(writer.graph, node), 0)
    if len(set(sizes)) == 1 and "defaults" not in node.spelling:
        _move(writer, node, "Split", axis=axis, num_outputs=len(sizes) if writer.opset >= 18 else None)
    else:
        _move(writer, node, "Split", writer.constant("sizes", sizes, "int64"), axis=axis)


def _reshape(writer: Writer, node: Node) -> None:
    _move(writer, node, "Reshape", writer.constant("shape", spelled_shape(node), "int64"))


def _transpose(writer: Writer, node: Node) -> None:
    permutation = node.attrs["permutation"]
    _move(writer, node, "Transpose", perm=unless_default(node, permutation, tuple(range(len(permutation)))[::-1]))


def _pad(writer: Writer, node: Node) -> None:
    x = writer.graph.tensors[node.inputs[0]]
    operands = [writer.constant("pads", [pair[side] for side in (0, 1) for pair in node.attrs["pads"]], "int64")]
    value, dtype = (x.zero_point, x.dtype) if _is_bare(writer, node) else (0, "float32")
    if unless_default(node, value, 0) is not None:
        operands.append(writer.constant("fill", value, dtype))
    _move(writer, node, "Pad", *operands, mode=unless_default(node, "constant", "constant"))


WRITERS = {"concatenation": _concatenation, "split": _split, "reshape": _reshape, "transpose": _transpose, "pad": _pad}
