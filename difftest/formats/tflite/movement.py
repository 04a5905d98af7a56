"""Data movement as TFLite operators."""

from ai_edge_litert import schema_py_generated as schema

from difftest.formats.spelling import spelled_axis, spelled_shape
from difftest.formats.tflite.writer import Writer, version_for
from difftest.graph import Node


def _concatenation(writer: Writer, node: Node) -> None:
    writer.finish(node, schema.ConcatenationOptionsT(axis=spelled_axis(writer.graph, node)))


def _split(writer: Writer, node: Node) -> None:
    (x,), outputs, sizes = writer.graph.inputs_of(node), writer.graph.outputs_of(node), node.attrs["sizes"]
    axis, version = writer.integers("axis", spelled_axis(writer.graph, node)), version_for("split", x)
    if len(set(sizes)) == 1 and "defaults" not in node.spelling:
        writer.emit("split", [axis, x], outputs, schema.SplitOptionsT(numSplits=len(sizes)), version)
    else:
        inputs = [x, writer.integers("sizes", sizes), axis]
        writer.emit("split_v", inputs, outputs, schema.SplitVOptionsT(numSplits=len(sizes)), version)


def _reshape(writer: Writer, node: Node) -> None:
    shape = spelled_shape(node)
    options = schema.ReshapeOptionsT(newShape=list(shape)) if "defaults" in node.spelling else None
    writer.finish(node, options, writer.integers("shape", shape))


def _transpose(writer: Writer, node: Node) -> None:
    writer.finish(node, schema.TransposeOptionsT(), writer.integers("permutation", node.attrs["permutation"]))


def _pad(writer: Writer, node: Node) -> None:
    writer.finish(node, schema.PadOptionsT(), writer.integers("pads", node.attrs["pads"]))


WRITERS = {"concatenation": _concatenation, "split": _split, "reshape": _reshape, "transpose": _transpose, "pad": _pad}
