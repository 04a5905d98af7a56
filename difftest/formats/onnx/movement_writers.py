"""Writes data movement as ONNX operators: between DequantizeLinear and QuantizeLinear, or on the stored values."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from difftest.formats.onnx.writer import Writer, unless_default
from difftest.formats.spelling import spelled_axis, spelled_shape, spelled_spans
from difftest.graph import Node
from difftest.results.errors import Unsupported


def _is_bare(writer: Writer, node: Node) -> bool:
    """Whether the node is written on stored values, with no DequantizeLinear and QuantizeLinear around it."""
    first, *rest = writer.graph.inputs_of(node) + writer.graph.outputs_of(node)
    per_tensor = first.quantization is None or first.quantization.axis is None
    wanted = "bare" in node.spelling or not (first.quantization or first.is_float)
    return wanted and per_tensor and not first.type.is_sub_byte and all(map(first.same_encoding, rest))


def _move(writer: Writer, node: Node, op_type: str, *operands: str, **attrs: Any) -> None:
    """Write a node as one ONNX operator, with `operands` after its own inputs."""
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
    value, dtype = (x.zero_point, x.dtype) if _is_bare(writer, node) else (0, writer.float_type)
    if unless_default(node, value, 0) is not None:
        operands.append(writer.constant("fill", value, dtype))
    _move(writer, node, "Pad", *operands, mode=unless_default(node, "constant", "constant"))


def _mirror_pad(writer: Writer, node: Node) -> None:
    pads = [pair[side] for side in (0, 1) for pair in node.attrs["pads"]]
    if node.attrs["mode"] == "symmetric" and max(pads) > 1:
        raise Unsupported("ONNX: Pad cannot repeat more than the edge")
    mode = "reflect" if node.attrs["mode"] == "reflect" else "edge"
    _move(writer, node, "Pad", writer.constant("pads", pads, "int64"), mode=mode)


def _slice(writer: Writer, node: Node) -> None:
    starts, ends, steps = spelled_spans(writer.graph, node)
    operands = [starts, ends]
    if set(steps) != {1} or "defaults" in node.spelling:
        operands += [tuple(range(len(starts))), steps]
    _move(writer, node, "Slice", *(writer.constant("span", values, "int64") for values in operands))


def _gather(writer: Writer, node: Node) -> None:
    axis = unless_default(node, spelled_axis(writer.graph, node), 0)
    _move(writer, node, "Gather", writer.constant("indices", node.attrs["indices"], "int64"), axis=axis)


def _pack(writer: Writer, node: Node) -> None:
    axis = spelled_axis(writer.graph, node)
    parts = [writer.emit("Unsqueeze", [x, writer.constant("axes", [axis], "int64")]) for x in writer.reals(node)]
    writer.finish(node, "Concat", parts, axis=axis)


def _unpack(writer: Writer, node: Node) -> None:
    for index, name in enumerate(node.outputs):
        _gather(writer, replace(node.with_attrs(indices=index), outputs=(name,)))


def _tile(writer: Writer, node: Node) -> None:
    _move(writer, node, "Tile", writer.constant("repeats", node.attrs["multiples"], "int64"))


def _depth_to_space(writer: Writer, node: Node) -> None:
    mode = unless_default(node, node.attrs["order"], "DCR")
    _move(writer, node, "DepthToSpace", blocksize=node.attrs["block"], mode=mode)


WRITERS: dict[str, Callable[[Writer, Node], None]] = {
    "concatenation": _concatenation,
    "split": _split,
    "reshape": _reshape,
    "transpose": _transpose,
    "pad": _pad,
    "mirror_pad": _mirror_pad,
    "slice": _slice,
    "strided_slice": _slice,
    "gather": _gather,
    "pack": _pack,
    "unpack": _unpack,
    "tile": _tile,
    "depth_to_space": _depth_to_space,
    "space_to_depth": lambda writer, node: _move(writer, node, "SpaceToDepth", blocksize=node.attrs["block"]),
}
