"""Cases that compute what a lone node does, by a plainer operator.

A target that gives the very same wrong values for one of them does not need the original operator to fail.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

import numpy as np

from difftest.edit.sources import values_of, with_values
from difftest.graph import INTEGER_RANGE, Array, Case, Graph, Node, Quantization, Tensor
from difftest.ops import OPERATORS, conv
from difftest.ops.evaluate import exact_of

_MOST_WEIGHTS = 1 << 16


def as_quantize(case: Case, name: str, at: tuple[int, ...]) -> Iterator[Case]:
    """Each stores the exact result of the one element `at`, which starts with its sample."""
    graph, y = case.graph, case.graph.tensors[name]
    node = graph.producers[name]
    reals = exact_of(graph, node, case.inputs)[node.outputs.index(name)]
    real = float(np.broadcast_to(reals, (case.samples, *y.shape))[at])
    if node.op == "quantize" or not y.quantization or y.quantization.axis is not None or not 0 < abs(real) < 1e30:
        return
    steps = [float(np.max(x.step)) for x in graph.inputs_of(node)]
    middle = (sum(INTEGER_RANGE[y.dtype]) + 1) // 2
    for scale in (prod(steps[:2]), steps[0], abs(real) / 100):
        x = Tensor(node.inputs[0], y.dtype, (1,), Quantization.per_tensor(scale, middle))
        if x.step and abs(x.real(stored := x.store(np.array([[real]]))).item() / real - 1) < 1e-6:
            yield _lone(graph, "quantize", [x], replace(y, shape=(1,)), {x.name: stored})


def ramps(case: Case, name: str) -> Iterator[Case]:
    """Each a quantize to the tensor's type that runs up to a limit and beyond, so that a habit of storing shows."""
    graph, y = case.graph, case.graph.tensors[name]
    node = graph.producers[name]
    if node.op == "quantize" or y.quantization is None or y.quantization.axis is not None:
        return
    lowest, highest = INTEGER_RANGE[y.dtype]
    middle, stored = (lowest + highest + 1) // 2, np.linspace(lowest, highest, 64).astype(y.storage)[None]
    y = replace(y, shape=(64,), quantization=Quantization.per_tensor(2**-6, middle))
    for multiplier, zero_point in ((1.37, middle), (0.73, lowest), (0.73, highest)):
        x = Tensor(node.inputs[0], y.dtype, y.shape, Quantization.per_tensor(y.scale * multiplier, zero_point))
        yield _lone(graph, "quantize", [x], y, {x.name: stored})


def _lone(
    graph: Graph, op: str, inputs: list[Tensor], y: Tensor, values: dict[str, Array], like: Node | None = None
) -> Case:
    attrs = {key: like.attrs.get(key, plain) if like else plain for key, plain in OPERATORS[op].defaults.items()}
    node = Node(op, tuple(x.name for x in inputs), (y.name,), attrs, like.spelling if like else frozenset())
    return Case.fed(replace(graph.with_tensors(*inputs, y), outputs=()).window([node]), values)


def equivalents(case: Case) -> Iterator[Case]:
    """Each gives all of the node's results, in the same order."""
    graph, node = case.graph, case.graph.nodes[0]
    inputs, y, values = graph.inputs_of(node), graph.tensors[node.name], dict(case.inputs)
    if node.op in conv.WEIGHTED and node.op != "fully_connected" and all(x.data is not None for x in inputs[1:]):
        yield from _as_matrix(case)
    if node.op == "depthwise_conv_2d" and inputs[1].data is not None:
        weights = inputs[1] if node.attrs["channels_first"] else inputs[1].transposed(inputs[1].name, (3, 1, 2, 0))
        yield _lone(graph, "conv_2d", [inputs[0], weights, *inputs[2:]], y, values, node)
    if node.op == "batch_matmul" and not (node.attrs["transpose_a"] or node.attrs["transpose_b"]):
        a, b = inputs
        if len(a.shape) == len(b.shape) == 2 and case.samples == 1 and a.data is None and a is not b:
            weights = replace(b, data=values_of(case, b)[0]).transposed(b.name, (1, 0))
            yield _lone(graph, "fully_connected", [a, weights], y, values)
    if node.op in ("relu6", "clip"):
        yield _lone(graph, "relu", inputs, y, values, node)
    if node.op == "prelu" and inputs[1].data is not None and inputs[1].data.size == 1:
        leaky = replace(node, attrs={"alpha": float(np.float32(inputs[1].real_data.item()))})
        yield _lone(graph, "leaky_relu", inputs[:1], y, values, leaky)
    if node.op == "sub" and node.inputs[0] != node.inputs[1] and (q := inputs[1].quantization):
        ends = sum(INTEGER_RANGE[inputs[1].dtype])
        negated = replace(inputs[1], quantization=q.holding(q.scale, ends - np.array(q.zero_point)))
        mirrored = with_values(case, negated, (ends - values_of(case, negated).astype(int)).astype(negated.storage))
        yield _lone(graph, "add", mirrored.graph.inputs_of(node), y, dict(mirrored.inputs), node)


def _as_matrix(case: Case) -> Iterator[Case]:
    """A convolution is linear, so its answers to unit inputs are the weights of a fully_connected."""
    graph, node = case.graph, case.graph.nodes[0]
    (x, weights, *bias), y = graph.inputs_of(node), graph.tensors[node.name]
    depth, units, meaning = prod(x.shape), prod(y.shape), OPERATORS[node.op].meaning
    axes = [t.quantization.axis if t.quantization else -1 for t in (x, y, weights, *bias)]
    if depth * max(depth, units) > _MOST_WEIGHTS or axes[:2] != [None, None] or -1 in axes or x.data is not None:
        return
    assert weights.data is not None and weights.quantization
    if axes[2] not in (None, conv.weight_axis(node)) or weights.quantization.block:
        return
    centred, count = (weights.data - np.float64(0) - weights.zero_point)[None], weights.shape[conv.weight_axis(node)]
    matrix = meaning(node.attrs, np.eye(depth).reshape(depth, *x.shape), centred)[0].reshape(depth, units).T
    channels = meaning(node.attrs, np.zeros((1, *x.shape)), centred, np.arange(count)[None])[0].ravel().astype(int)

    def by_unit(tensor: Tensor, data: Array) -> Tensor:
        q = tensor.quantization
        assert q
        if q.axis is not None:
            q = replace(q.holding(np.take(q.scale, channels), np.take(q.zero_point, channels)), axis=0)
        return replace(tensor, shape=data.shape, quantization=q, data=data.astype(tensor.storage))

    zero_points = np.broadcast_to(weights.quantization.zero_point, count)[channels, None]
    constants = [
        by_unit(weights, matrix + zero_points),
        *(by_unit(b, b.data[channels]) for b in bias if b.data is not None),
    ]
    row = {x.name: case.inputs[x.name].reshape(-1, 1, depth)}
    yield _lone(
        graph, "fully_connected", [replace(x, shape=(1, depth)), *constants], replace(y, shape=(1, units)), row, node
    )
