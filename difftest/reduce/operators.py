"""Cases that compute what a lone node does, by a plainer operator.

If a target gives the very same wrong values for one of them, the failure does not need the original operator.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

import numpy as np

from difftest.edit.sources import values_of, with_values
from difftest.graph import Array, Case, Graph, Node, Quantization, Tensor
from difftest.ops import OPERATORS, conv, operator_of
from difftest.ops.evaluate import exact_of

_MOST_WEIGHTS = 1 << 16
"""The largest matrix that a convolution is turned into."""


def as_quantize(case: Case, name: str, at: tuple[int, ...]) -> Iterator[Case]:
    """Yield lone quantize nodes that each compute one element of the tensor `name`, from its exact real value.

    `at` is the element's index, and starts with its sample.
    """
    graph, y = case.graph, case.graph.tensors[name]
    node = graph.producers[name]
    reals = exact_of(graph, node, case.inputs)[node.outputs.index(name)]
    real = float(np.broadcast_to(reals, (case.samples, *y.shape))[at])
    if node.op == "quantize" or not y.quantization or y.quantization.axis is not None or not 0 < abs(real) < 1e30:
        return
    steps = [float(np.max(x.step)) for x in graph.inputs_of(node)]
    for scale in (prod(steps[:2]), steps[0], abs(real) / 100):
        x = Tensor(node.inputs[0], y.dtype, (1,), Quantization.per_tensor(scale, y.type.middle))
        if not x.step:
            continue
        stored = x.store(np.array([[real]]))
        if abs(x.real(stored).item() / real - 1) < 1e-6:
            yield _lone(graph, "quantize", [x], replace(y, shape=(1,)), {x.name: stored})


def ramps(case: Case, name: str) -> Iterator[Case]:
    """Yield lone quantize nodes to the type of the tensor `name`, whose inputs sweep up to its limits and beyond.

    They show whether an error pattern, such as truncating or wrapping, comes from storing a result at all.
    """
    graph, y = case.graph, case.graph.tensors[name]
    node = graph.producers[name]
    if node.op == "quantize" or y.quantization is None or y.quantization.axis is not None:
        return
    lowest, middle, highest = y.type.lowest, y.type.middle, y.type.highest
    stored = np.linspace(lowest, highest, 64).astype(y.storage)[None]
    y = replace(y, shape=(64,), quantization=Quantization.per_tensor(2**-6, middle))
    for multiplier, zero_point in ((1.37, middle), (0.73, lowest), (0.73, highest)):
        x = Tensor(node.inputs[0], y.dtype, y.shape, Quantization.per_tensor(y.scale * multiplier, zero_point))
        yield _lone(graph, "quantize", [x], y, {x.name: stored})


def _lone(
    graph: Graph, op: str, inputs: list[Tensor], y: Tensor, values: dict[str, Array], like: Node | None = None
) -> Case:
    """A case of one `op` node, with the graph's spelling and settings. It takes what options it can from `like`."""
    node = Node(op, tuple(x.name for x in inputs), (y.name,), OPERATORS[op].defaults)
    if like:
        attrs = {key: like.attrs.get(key, default) for key, default in node.attrs.items()}
        node = replace(node, attrs=attrs, spelling=like.spelling)
    return Case.fed(replace(graph.with_tensors(*inputs, y), outputs=()).window([node]), values)


def equivalents(case: Case) -> Iterator[Case]:
    """Yield cases in which a plainer operator gives all of the lone node's results, in the same order."""
    graph, node = case.graph, case.graph.nodes[0]
    inputs, y = graph.inputs_of(node), graph.tensors[node.name]
    values = dict(case.inputs)
    if operator_of(node).has_weights and node.op != "fully_connected" and all(x.data is not None for x in inputs[1:]):
        yield from _as_matrix(case)
    if node.op == "depthwise_conv_2d" and inputs[1].data is not None:
        weights = inputs[1] if node.attrs["channels_first"] else inputs[1].transposed(inputs[1].name, (3, 1, 2, 0))
        yield _lone(graph, "conv_2d", [inputs[0], weights, *inputs[2:]], y, values, node)
    if node.op == "batch_matmul" and not (node.attrs["transpose_a"] or node.attrs["transpose_b"]):
        a, b = inputs
        if len(a.shape) == len(b.shape) == 2 and case.samples == 1 and a.data is None and a is not b:
            weights = replace(b, data=values_of(case, b)[0]).transposed(b.name, (1, 0))
            yield _lone(graph, "fully_connected", [a, weights], y, values)
    if operator_of(node).clamps and node.op != "relu":
        yield _lone(graph, "relu", inputs, y, values, node)
    if node.op == "prelu" and inputs[1].data is not None and inputs[1].data.size == 1:
        leaky = replace(node, attrs={"alpha": float(np.float32(inputs[1].real_data.item()))})
        yield _lone(graph, "leaky_relu", inputs[:1], y, values, leaky)
    if node.op == "sub" and node.inputs[0] != node.inputs[1] and (q := inputs[1].quantization):
        ends = sum(inputs[1].type.range)
        negated = replace(inputs[1], quantization=q.holding(q.scale, ends - np.array(q.zero_point)))
        mirrored = with_values(case, negated, (ends - values_of(case, negated).astype(int)).astype(negated.storage))
        yield _lone(graph, "add", mirrored.graph.inputs_of(node), y, dict(mirrored.inputs), node)


def _as_matrix(case: Case) -> Iterator[Case]:
    """Yield a lone convolution as a fully_connected, if it is small enough and plainly quantized.

    A convolution is linear, so its results for the unit inputs are the columns of a weight matrix.
    """
    graph, node = case.graph, case.graph.nodes[0]
    x, weights, *bias = graph.inputs_of(node)
    y = graph.tensors[node.name]
    depth, units = prod(x.shape), prod(y.shape)
    if depth * max(depth, units) > _MOST_WEIGHTS or x.data is not None:
        return
    if not (x.quantization and y.quantization and weights.quantization and all(b.quantization for b in bias)):
        return
    if x.quantization.axis is not None or y.quantization.axis is not None:
        return
    if weights.quantization.axis not in (None, conv.weight_axis(node)) or weights.quantization.block:
        return
    assert weights.data is not None
    meaning = OPERATORS[node.op].meaning
    centred = np.subtract(weights.data, weights.zero_point, dtype=np.float64)[None]
    matrix = meaning(node.attrs, np.eye(depth).reshape(depth, *x.shape), centred)[0].reshape(depth, units).T

    # With a zero input and a bias that counts 0, 1, 2 and so on, each result is the number of its own channel.
    count = weights.shape[conv.weight_axis(node)]
    channels = meaning(node.attrs, np.zeros((1, *x.shape)), centred, np.arange(count)[None])[0].ravel().astype(int)

    zero_points = np.broadcast_to(weights.quantization.zero_point, count)[channels, None]
    operands = [replace(x, shape=(1, depth)), _by_unit(weights, matrix + zero_points, channels)]
    operands += [_by_unit(b, b.data[channels], channels) for b in bias if b.data is not None]
    row = {x.name: case.inputs[x.name].reshape(-1, 1, depth)}
    yield _lone(graph, "fully_connected", operands, replace(y, shape=(1, units)), row, like=node)


def _by_unit(constant: Tensor, data: Array, channels: Array) -> Tensor:
    """The constant with new `data`, whose row i has the scale and zero point of the old channel `channels[i]`."""
    q = constant.quantization
    assert q
    if q.axis is not None:
        q = replace(q.holding(np.take(q.scale, channels), np.take(q.zero_point, channels)), axis=0)
    return replace(constant, shape=data.shape, quantization=q, data=data.astype(constant.storage))
