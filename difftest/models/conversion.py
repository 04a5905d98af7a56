"""Finds what a converter lost, by comparing a model with its source. They may differ in format and layout."""

from collections import defaultdict
from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np

from difftest.formats.model import Model
from difftest.graph import OPAQUE, Array, Graph, Node, Tensor
from difftest.graph.validity import Problem, tensor_faults
from difftest.ops import conv, operator_of
from difftest.ops.evaluate import limits_of
from difftest.ops.window import TO_LAST, Window, nhwc

_PASSING = ("reshape", "transpose", "quantize", "dequantize", "cast")
"""Operators that pass values on unchanged. Converters add and drop them freely."""

_SAME_OPTIONS = ("stride", "dilation", "kernel", "alpha", "beta", "size", "coordinates", "approximate")
_ROUNDING = 0.51
"""The difference allowed in a weight, in steps of each file: half for rounding, and a little for float32 scales."""

_Loss = tuple[str, bool]
"""What differs, and whether that changes the model's meaning."""


def losses(converted: Model, source: Model) -> tuple[list[Problem], str]:
    """Return the problems of the converted model, and a note on how much was compared.

    The weights of a float source are not compared, since the converter may have folded other nodes into them.
    """
    ours, theirs = converted.graph, source.graph
    pairs, lost, added = _paired(ours, theirs)
    problems, compared = [], 0
    for node, twin in pairs:
        if OPAQUE in (node.op, twin.op):
            problems.append(
                Problem("is not compared: its meaning is not known", None, node.name, node.label, "warning")
            )
            continue
        if "int32" in (ours.tensors[node.name].dtype, theirs.tensors[twin.name].dtype):
            problems.append(
                Problem("is not compared: it is rescaled by later nodes", None, node.name, node.op, "warning")
            )
            continue
        compared += 1
        found = [*_activation(ours, node, theirs, twin), *_options(ours, node, theirs, twin)]
        found += _encoding(ours.tensors[node.name], theirs.tensors[twin.name])
        if operator_of(node).has_weights:
            found += _weights(ours, node, theirs, twin, by_value=converted.has_weights and source.has_weights)
        problems += [
            Problem(text, None, node.name, node.op, "error" if is_error else "warning") for text, is_error in found
        ]
    for nodes, text in ((lost, "of the source has no counterpart"), (added, "has no counterpart in the source")):
        for node in nodes:  # anything else may have been folded into a neighbour, or rewritten
            is_error = nodes is lost and operator_of(node).has_weights and not added
            problems.append(Problem(text, None, node.name, node.label, "error" if is_error else "warning"))
    note = f"{compared} of the source's {len(pairs) + len(lost)} computing nodes were compared."
    if converted.has_weights != source.has_weights:
        note += " One file has no weights, so values were not."
    return problems, note


def _computes(node: Node) -> bool:
    """Whether the node does more than clamp values or pass them on."""
    return not (operator_of(node).clamps or node.op in _PASSING)


def _paired(ours: Graph, theirs: Graph) -> tuple[list[tuple[Node, Node]], list[Node], list[Node]]:
    """Pair the computing nodes of two graphs. Returns the pairs, the nodes only in `theirs`, and those only in `ours`.

    Among nodes of one kind and size, they are paired by name, then by stored weights, then in order.
    """

    def outline(graph: Graph, node: Node) -> object:
        size = prod(graph.tensors[node.name].shape)
        if not operator_of(node).has_weights:
            return node.label.lower(), size
        return size, *sorted(length for length in graph.inputs_of(node)[1].shape if length > 1)

    def fingerprint(graph: Graph, node: Node) -> object:
        data = graph.inputs_of(node)[1].data if operator_of(node).has_weights else None
        return node.name if data is None else np.sort(data, None)[:: 1 + data.size // 256].tobytes()

    left, right = ([n for n in g.nodes if _computes(n)] for g in (ours, theirs))
    twins: dict[str, Node] = {}
    for key in (lambda graph, node: node.name, fingerprint, lambda graph, node: None):
        free, taken = defaultdict[object, list[Node]](list), {twin.name for twin in twins.values()}
        for node in reversed(right):
            if node.name not in taken:
                free[outline(theirs, node), key(theirs, node)].append(node)
        for node in left:
            if node.name not in twins and (alike := free[outline(ours, node), key(ours, node)]):
                twins[node.name] = alike.pop()
    taken = {twin.name for twin in twins.values()}
    pairs = [(node, twins[node.name]) for node in left if node.name in twins]
    return pairs, [n for n in right if n.name not in taken], [n for n in left if n.name not in twins]


def _span(tensor: Tensor) -> tuple[float, float]:
    """The lowest and highest real value that a tensor can hold. They are infinite unless it has one valid scale."""
    if tensor.quantization is None or tensor.quantization.axis is not None or any(tensor_faults(tensor)):
        return -np.inf, np.inf
    lowest, highest = np.sort(tensor.real(np.array(tensor.type.range)))
    return float(lowest), float(highest)


def _reach(graph: Graph, node: Node) -> tuple[tuple[float, float], tuple[float, float], float]:
    """Follow a node through the clamps and conversions right after it, and return three things.

    They are the limits that the activations set, those limits narrowed to the tensors' ranges, and the last step size.
    """
    clamp = reach = (-np.inf, np.inf)
    step = 0.0
    while True:
        y = graph.tensors[node.name]
        low, high = limits_of(node) or (-np.inf, np.inf)
        clamp = max(clamp[0], low), min(clamp[1], high)
        span = _span(y)
        reach = max(reach[0], low, span[0]), min(reach[1], high, span[1])
        step = float(y.step) if np.isfinite(span[0]) else step
        readers = graph.consumers[node.name]
        if len(readers) != 1 or _computes(readers[0]):
            return clamp, reach, step
        node = readers[0]


def _activation(ours: Graph, node: Node, theirs: Graph, twin: Node) -> Iterator[_Loss]:
    """Report a lost or added activation. One may be left out if the output's range ends where it does."""
    (own, reach, step), (wanted, source_reach, source_step) = _reach(ours, node), _reach(theirs, twin)
    slack = max(step, source_step, 1e-6)  # a limit is rounded to a step, or to float32
    if reach[0] < wanted[0] - slack or reach[1] > wanted[1] + slack:
        yield (
            f"has lost an activation: the source clamps to {_interval(wanted)}, and this reaches {_interval(reach)}",
            True,
        )
    elif source_reach[0] < own[0] - slack or source_reach[1] > own[1] + slack:
        yield f"clamps to {_interval(own)}, and the source reaches {_interval(source_reach)}", True


def _interval(ends: tuple[float, float]) -> str:
    return f"[{ends[0]:.4g}, {ends[1]:.4g}]"


def _options(ours: Graph, node: Node, theirs: Graph, twin: Node) -> Iterator[_Loss]:
    """Report the attributes that differ, such as the stride or the padding."""
    is_one_window = "stride" in node.attrs and nhwc(node.attrs, ours.tensors[node.name].shape)[1:3] == (1, 1)
    for name in _SAME_OPTIONS:
        if name in node.attrs and name in twin.attrs and not (name == "stride" and is_one_window):
            own, wanted = node.attrs[name], twin.attrs[name]
            if not (np.isclose(own, wanted) if isinstance(own, float) else own == wanted):
                yield f"has the {name} {own}, and the source {wanted}", True
    if "padding" in node.attrs and "padding" in twin.attrs:
        (image, before), (source_image, source_before) = _window(ours, node), _window(theirs, twin)
        if image == source_image and before != source_before:
            yield f"pads {before} rows and columns before the image, and the source {source_before}", True


def _window(graph: Graph, node: Node) -> tuple[object, object]:
    """The size of a node's input image, and the padding before it."""
    x, *others = graph.inputs_of(node)
    image = nhwc(node.attrs, x.shape)[1:3]
    kernel = node.attrs.get("kernel") or conv.kernel_of(node.attrs, others[0].shape)
    return image, tuple(Window.over(node.attrs, image, kernel).before)


def _encoding(y: Tensor, wanted: Tensor) -> Iterator[_Loss]:
    """Report an output that is no longer quantized, or that has another range."""
    own, theirs = _span(y), _span(wanted)
    if wanted.quantization and y.is_float:
        yield "gives floats, and the source a quantized tensor", False
    elif np.isfinite([*own, *theirs]).all() and not np.allclose(own, theirs, 0, wanted.step):
        yield f"has the range {_interval(own)}, and the source {_interval(theirs)}", False


def _rows(node: Node, values: Array) -> Array:
    """Weights as a matrix with one row for each output channel, in an order that is the same for both layouts.

    A matrix's rows are sorted, since its columns follow the layout of what was flattened.
    """
    if values.ndim == 4 and node.attrs["channels_first"]:
        values = values.transpose(TO_LAST)
    rows = np.moveaxis(values, conv.weight_axis(node), 0).reshape(values.shape[conv.weight_axis(node)], -1)
    return np.sort(rows) if node.op == "fully_connected" or rows.size == values.shape[0] * values.shape[-1] else rows


def _weights(ours: Graph, node: Node, theirs: Graph, twin: Node, by_value: bool) -> Iterator[_Loss]:
    """Report lost or changed weights, bias and per-channel scales. Values are compared only if `by_value`."""
    (weights, *bias), (wanted, *wanted_bias) = ours.inputs_of(node)[1:], theirs.inputs_of(twin)[1:]
    tensors = (weights, wanted, *bias, *wanted_bias)
    if any(tensor.data is None or any(tensor_faults(tensor)) for tensor in tensors):
        return
    followed = any(reader.op == "add" for reader in ours.consumers[node.name])
    if wanted_bias and not bias and not followed and wanted_bias[0].real_data.any():
        yield "has lost its bias", True
    if wanted.quantization is None:
        return
    own, theirs_real = _rows(node, weights.real_data[0]), _rows(twin, wanted.real_data[0])
    steps = sum(
        _rows(n, np.broadcast_to(t.step, t.shape)) for n, t in ((node, weights), (twin, wanted)) if t.quantization
    )
    wrong: Any = []  # for each channel, whether its weights differ
    if by_value and own.shape == theirs_real.shape:
        wrong = (np.abs(own - theirs_real) > _ROUNDING * steps).any(axis=1)
    differ = f"the real weights differ in {sum(wrong)} of {len(wrong)} channels"
    scales = wanted.quantization.scale
    kept = weights.quantization.scale if weights.quantization else ()
    if len(set(scales)) > 1 and len(set(kept)) == 1:
        how = "only the first is kept" if kept[0] == scales[0] else "it has one"
        if any(wrong):
            how += f", and {differ}"
        yield f"has lost its {len(scales)} per-channel scales: {how}", any(wrong)
    elif any(wrong):
        yield differ, True
    if by_value and bias and wanted_bias and bias[0].shape == wanted_bias[0].shape and not any(wrong):
        a, b = bias[0], wanted_bias[0]
        slack = _ROUNDING * sum(t.step for t in (a, b) if t.quantization) + 1e-5 * np.abs(b.real_data)
        if off := int((np.abs(a.real_data - b.real_data) > slack).sum()):
            yield f"the real bias differs in {off} of {a.shape[0]} channels", True
