"""Writes data movement as TFLite operators."""

from ai_edge_litert import schema_py_generated as schema

from difftest.formats.spelling import spelled_axis, spelled_shape, spelled_spans
from difftest.formats.tflite.writer import Writer
from difftest.graph import Node
from difftest.results.errors import Unsupported


def _concatenation(writer: Writer, node: Node) -> None:
    writer.finish(node, schema.ConcatenationOptionsT(axis=spelled_axis(writer.graph, node)))


def _split(writer: Writer, node: Node) -> None:
    (x,), outputs, sizes = writer.graph.inputs_of(node), writer.graph.outputs_of(node), node.attrs["sizes"]
    axis = writer.integers("axis", spelled_axis(writer.graph, node))
    if len(set(sizes)) == 1 and "defaults" not in node.spelling:
        writer.emit("split", [axis, x], outputs, schema.SplitOptionsT(numSplits=len(sizes)))
    else:
        inputs = [x, writer.integers("sizes", sizes), axis]
        writer.emit("split_v", inputs, outputs, schema.SplitVOptionsT(numSplits=len(sizes)))


def _reshape(writer: Writer, node: Node) -> None:
    shape = spelled_shape(node)
    options = schema.ReshapeOptionsT(newShape=list(shape)) if "defaults" in node.spelling else None
    writer.finish(node, options, writer.integers("shape", shape))


def _transpose(writer: Writer, node: Node) -> None:
    writer.finish(node, schema.TransposeOptionsT(), writer.integers("permutation", node.attrs["permutation"]))


def _pad(writer: Writer, node: Node) -> None:
    writer.finish(node, schema.PadOptionsT(), writer.integers("pads", node.attrs["pads"]))


def _mirror_pad(writer: Writer, node: Node) -> None:
    options = schema.MirrorPadOptionsT(mode=getattr(schema.MirrorPadMode, node.attrs["mode"].upper()))
    writer.finish(node, options, writer.integers("pads", node.attrs["pads"]))


def _slice(writer: Writer, node: Node) -> None:
    operands = map(writer.integers, ("begin", "size"), zip(*node.attrs["spans"]))
    writer.finish(node, schema.SliceOptionsT(), *operands)


def _strided_slice(writer: Writer, node: Node) -> None:
    starts, ends, steps = spelled_spans(writer.graph, node)
    options = schema.StridedSliceOptionsT(endMask=sum(1 << axis for axis, end in enumerate(ends) if end < 0))
    if "defaults" not in node.spelling:
        options.beginMask = sum(1 << axis for axis, start in enumerate(starts) if start == 0 and steps[axis] > 0)
    operands = starts, tuple(max(0, end) for end in ends), steps
    writer.finish(node, options, *map(writer.integers, ("begin", "end", "strides"), operands))


def _gather(writer: Writer, node: Node) -> None:
    options = schema.GatherOptionsT(axis=spelled_axis(writer.graph, node))
    writer.finish(node, options, writer.integers("indices", node.attrs["indices"]))


def _pack(writer: Writer, node: Node) -> None:
    writer.finish(node, schema.PackOptionsT(valuesCount=len(node.inputs), axis=spelled_axis(writer.graph, node)))


def _unpack(writer: Writer, node: Node) -> None:
    writer.finish(node, schema.UnpackOptionsT(num=len(node.outputs), axis=spelled_axis(writer.graph, node)))


def _tile(writer: Writer, node: Node) -> None:
    writer.finish(node, schema.TileOptionsT(), writer.integers("multiples", node.attrs["multiples"]))


def _blocks(writer: Writer, node: Node) -> None:
    if node.attrs.get("order") == "CRD":
        raise Unsupported("TFLite: depth_to_space has only the order DCR")
    kind = schema.DepthToSpaceOptionsT if node.op == "depth_to_space" else schema.SpaceToDepthOptionsT
    writer.finish(node, kind(blockSize=node.attrs["block"]))


WRITERS = {
    "concatenation": _concatenation,
    "split": _split,
    "reshape": _reshape,
    "transpose": _transpose,
    "pad": _pad,
    "mirror_pad": _mirror_pad,
    "slice": _slice,
    "strided_slice": _strided_slice,
    "gather": _gather,
    "pack": _pack,
    "unpack": _unpack,
    "tile": _tile,
    "depth_to_space": _blocks,
    "space_to_depth": _blocks,
}
