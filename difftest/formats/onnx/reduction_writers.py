"""Writes reductions and resizing as ONNX operators."""

from collections.abc import Callable

from difftest.formats.onnx.writer import ELEMENT_TYPES, Writer, unless_default
from difftest.formats.spelling import spelled_axes, spelled_axis
from difftest.graph import Node

OP_TYPES = {"mean": "ReduceMean", "sum": "ReduceSum", "reduce_max": "ReduceMax", "reduce_min": "ReduceMin"}


def _reduction(writer: Writer, node: Node) -> None:
    axes, keep = spelled_axes(writer.graph, node), unless_default(node, int(node.attrs["keep_dims"]), 1)
    rank = len(writer.graph.tensors[node.inputs[0]].shape)
    spatial = rank > 2 and node.attrs["keep_dims"] and sorted(node.attrs["axes"]) == list(range(2, rank))
    if spatial and "global_pool" in node.spelling and node.op in ("mean", "reduce_max"):
        writer.finish(node, "GlobalAveragePool" if node.op == "mean" else "GlobalMaxPool", writer.reals(node))
    elif writer.opset >= 18 or node.op == "sum":
        writer.finish(
            node, OP_TYPES[node.op], [*writer.reals(node), writer.constant("axes", axes, "int64")], keepdims=keep
        )
    else:
        writer.finish(node, OP_TYPES[node.op], writer.reals(node), axes=axes, keepdims=keep)


def _arg_max(writer: Writer, node: Node) -> None:
    narrow, keep = writer.graph.tensors[node.name].dtype == "int32", int(node.attrs["keep_dims"])
    attrs = {
        "axis": unless_default(node, spelled_axis(writer.graph, node), 0),
        "keepdims": unless_default(node, keep, 1),
    }
    index = writer.emit("ArgMax", writer.reals(node), () if narrow else node.outputs, **attrs)
    if narrow:
        writer.emit("Cast", [index], node.outputs, to=ELEMENT_TYPES["int32"])


def _resize(writer: Writer, node: Node) -> None:
    (x,), (y,) = writer.graph.inputs_of(node), writer.graph.outputs_of(node)
    operands = ["", "", writer.constant("sizes", y.shape, "int64")]
    if "scales" in node.spelling and all(new % old == 0 for new, old in zip(y.shape, x.shape)):
        operands = ["", writer.constant("scales", [new / old for new, old in zip(y.shape, x.shape)], "float32")]
    writer.finish(
        node,
        "Resize",
        [writer.real(x), *operands],
        mode=unless_default(node, "linear" if node.op == "resize_bilinear" else "nearest", "nearest"),
        coordinate_transformation_mode=unless_default(node, node.attrs["coordinates"], "half_pixel"),
        nearest_mode=unless_default(node, node.attrs.get("rounding"), "round_prefer_floor"),
    )


WRITERS: dict[str, Callable[[Writer, Node], None]] = {
    **dict.fromkeys(OP_TYPES, _reduction),
    **dict.fromkeys(("resize_bilinear", "resize_nearest_neighbor"), _resize),
    "arg_max": _arg_max,
}
