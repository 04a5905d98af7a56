"""Writes a graph as a .tmfile, in the forms that Tengine's own converter writes."""

from collections.abc import Callable
from dataclasses import replace
from math import prod

from difftest.formats.layout import Names, with_layout
from difftest.formats.tengine import tables
from difftest.formats.tengine.tables import ACTIVATIONS, CONSTANT, ELTWISE, INPUT, VARIABLE
from difftest.graph import Graph, Node, Shape, Tensor
from difftest.ops import OPERATORS
from difftest.ops.window import Window
from difftest.results.errors import Unsupported


def _require(condition: object, rule: str) -> None:
    if not condition:
        raise Unsupported(f"tmfile: {rule}")


class _Writer(tables.Writer):
    """Builds the .tmfile of one graph. All its tensors are written first."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph, self._names = graph, Names(graph)
        for tensor in graph.tensors.values():
            if tensor.name in graph.inputs:
                self.tensor(tensor, INPUT)
            else:
                self.tensor(tensor, VARIABLE if tensor.data is None else CONSTANT)

    def emit(self, node: Node, name: str, layout: str = "", *parameters: object) -> None:
        """Add the node as Tengine's operator `name`, with `parameters` packed by the struct format `layout`."""
        self.node(self.operator(name, layout, *parameters), node.inputs, node.outputs)

    def reshaped(self, tensor: Tensor, shape: Shape) -> str:
        """Add a computed tensor that is like `tensor` but has another shape, and return its name."""
        reshaped = replace(tensor, name=self._names.fresh(tensor.name), shape=shape, data=None)
        self.tensor(reshaped, VARIABLE)
        return reshaped.name

    def reshape(self, source: str, result: str, shape: Shape) -> None:
        self.node(self.operator("Reshape", "iiIi", 0, 0, self.vector(shape, "i"), 1), [source], [result])


def _conv(writer: _Writer, node: Node) -> None:
    (x, weights, *_), attrs = writer.graph.inputs_of(node), node.attrs
    _require(attrs["activation"] in ACTIVATIONS, f"{node.op} fuses only relu and relu6")
    units, depth, *kernel = weights.shape
    over = Window.over(attrs, x.shape[2:], weights.shape[2:])
    sizes = *kernel, *attrs["stride"], *attrs["dilation"], x.shape[1], units, x.shape[1] // depth
    writer.emit(node, "Convolution", "14i", *sizes, ACTIVATIONS[attrs["activation"]], *over.before, *over.after)


def _fully_connected(writer: _Writer, node: Node) -> None:
    """Write a fully_connected. Tengine's keeps the first axis and the rank, so any input but a matrix is reshaped."""
    (x, weights, *_), y = writer.graph.inputs_of(node), writer.graph.tensors[node.name]
    _require(_is_plain(node, "activation", "transpose_input", "alpha", "beta"), "fully_connected has no options")
    units, depth = weights.shape
    rows = prod(x.shape) // depth
    source = x.name if x.shape == (rows, depth) else writer.reshaped(x, (rows, depth))
    result = y.name if y.shape == (rows, units) else writer.reshaped(y, (rows, units))
    if source != x.name:
        writer.reshape(x.name, source, (rows, depth))
    writer.emit(replace(node, inputs=(source, *node.inputs[1:]), outputs=(result,)), "FullyConnected", "i", units)
    if result != y.name:
        writer.reshape(result, y.name, y.shape)


def _pool(writer: _Writer, node: Node) -> None:
    attrs, x = node.attrs, writer.graph.inputs_of(node)[0]
    _require(_is_plain(node, "activation", "dilation", "ceil_mode", "count_padding"), f"{node.op} has no such option")
    over = Window.over(attrs, x.shape[2:], attrs["kernel"])
    _require(over.before == over.after or attrs["padding"] == "same", f"{node.op} pads both sides alike")
    pads = over.before * 2 if over.before == over.after else (-1,) * 4
    writer.emit(node, "Pooling", "11i", node.op != "max_pool_2d", *attrs["kernel"], *attrs["stride"], 0, 0, *pads)


def broadcasts(op: str, a: Shape, b: Shape) -> bool:
    """Whether Tengine broadcasts these shapes as NumPy does.

    Tengine goes by sizes, not shapes. The two agree for a single element, and for one value per channel of one image.
    """
    by_channel = len(a) == 4 and a[0] == 1 and b in ((1, a[1], 1, 1), (a[1], 1, 1))
    return a == b or (op != "maximum" and (by_channel or (prod(b) == 1 and len(b) <= len(a))))


def _eltwise(writer: _Writer, node: Node) -> None:
    a, b = writer.graph.inputs_of(node)
    _require(_is_plain(node, "activation"), f"{node.op} fuses no activation")
    _require(len(a.shape) > 2 and broadcasts(node.op, a.shape, b.shape), f"{node.op} has no such rank or broadcast")
    writer.emit(node, "Eltwise", "Iifff", ELTWISE[node.op], 0, 0, 1, 1)


def _softmax(writer: _Writer, node: Node) -> None:
    _require(_is_plain(node, "beta"), "softmax has no beta")
    writer.emit(node, "Softmax", "i", node.attrs["axis"])


def _is_plain(node: Node, *options: str) -> bool:
    """Whether these attributes of the node have their default values."""
    return all(node.attrs.get(name) == OPERATORS[node.op].defaults.get(name) for name in options)


WRITERS: dict[str, Callable[[_Writer, Node], None]] = {
    **dict.fromkeys(("conv_2d", "depthwise_conv_2d"), _conv),
    **dict.fromkeys(("average_pool_2d", "max_pool_2d"), _pool),
    **dict.fromkeys(ELTWISE, _eltwise),
    "fully_connected": _fully_connected,
    "softmax": _softmax,
    "relu": lambda w, node: w.emit(node, "ReLu", "f", 0),
    "leaky_relu": lambda w, node: w.emit(node, "ReLu", "f", node.attrs["alpha"]),
    "relu6": lambda w, node: w.emit(node, "ReLu6"),
    "clip": lambda w, node: w.emit(node, "Clip", "ff", node.attrs["highest"], node.attrs["lowest"]),
    "logistic": lambda w, node: w.emit(node, "Sigmoid"),
    "tanh": lambda w, node: w.emit(node, "Tanh"),
    "hard_swish": lambda w, node: w.emit(node, "HardSwish", "ff", 1 / 6, 0.5),
    "concatenation": lambda w, node: w.emit(node, "Concat", "i", node.attrs["axis"]),
    "reshape": lambda w, node: w.reshape(node.inputs[0], node.name, node.attrs["shape"]),
    "transpose": lambda w, node: w.emit(node, "Transpose", "I", w.vector(node.attrs["permutation"], "i")),
}


def write(graph: Graph) -> bytes:
    laid_out = with_layout(graph, channels_first=True)
    used = {*graph.inputs, *(name for node in laid_out.nodes for name in node.inputs + node.outputs)}
    _require(used.issuperset(graph.outputs), "an output is computed")
    _require(all(laid_out.tensors[name].dtype in tables.DTYPES for name in used), "an input has another type")
    writer = _Writer(replace(laid_out, tensors={name: t for name, t in laid_out.tensors.items() if name in used}))
    for node in laid_out.nodes:
        WRITERS[node.op](writer, node)
    return writer.finish(graph.inputs, graph.outputs)
