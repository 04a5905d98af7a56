"""Writes reductions and resizing as TFLite operators."""

from collections.abc import Callable

from ai_edge_litert import schema_py_generated as schema

from difftest.formats.spelling import spelled_axes, spelled_axis
from difftest.formats.tflite.constraints import NEAREST_ROUNDING
from difftest.formats.tflite.writer import Writer
from difftest.graph import Node
from difftest.results.errors import Unsupported


def _reduction(writer: Writer, node: Node) -> None:
    options = schema.ReducerOptionsT(keepDims=node.attrs["keep_dims"])
    writer.finish(node, options, writer.integers("axes", spelled_axes(writer.graph, node)))


def _arg_max(writer: Writer, node: Node) -> None:
    if node.attrs["keep_dims"]:
        raise Unsupported("TFLite: arg_max drops its axis")
    options = schema.ArgMaxOptionsT(
        outputType=getattr(schema.TensorType, writer.graph.tensors[node.name].dtype.upper())
    )
    writer.finish(node, options, writer.integers("axis", spelled_axis(writer.graph, node)))


def _resize(writer: Writer, node: Node) -> None:
    mode = node.attrs["coordinates"]
    if mode not in NEAREST_ROUNDING or node.attrs.get("rounding") not in (None, NEAREST_ROUNDING[mode]):
        raise Unsupported("TFLite: resizing has no such mode")
    kind = schema.ResizeBilinearOptionsT if node.op == "resize_bilinear" else schema.ResizeNearestNeighborOptionsT
    options = kind(alignCorners=mode == "align_corners", halfPixelCenters=mode == "half_pixel")
    writer.finish(node, options, writer.integers("size", node.attrs["size"]))


WRITERS: dict[str, Callable[[Writer, Node], None]] = {
    **dict.fromkeys(("mean", "sum", "reduce_max", "reduce_min"), _reduction),
    **dict.fromkeys(("resize_bilinear", "resize_nearest_neighbor"), _resize),
    "arg_max": _arg_max,
}
