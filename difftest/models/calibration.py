"""Quantizes a float graph to 8 bits, by the ranges that its tensors take on sample inputs."""

from dataclasses import replace

import numpy as np

from difftest.formats import PORTABLE
from difftest.formats.constraints import bias_scales
from difftest.formats.layout import Names
from difftest.graph import DTYPES, OPAQUE, Array, Graph, Node, Quantization, Tensor, Values
from difftest.ops import OPERATORS, conv, operator_of


def quantized(graph: Graph, values: Values, dtype: str = "int8") -> Graph:
    """Quantize a float graph by the `values` of its tensors. They keep their names, and inputs get `dtype` too.

    The result is portable, so that every format can express it.
    """
    return _Quantizer(_without_negation(graph), values, dtype).graph()


def with_integer_biases(graph: Graph) -> Graph:
    """The graph with each float bias of a quantized layer rounded to the accumulator's scale, as NPU compilers do.

    It is the same object if there is none. An IR keeps all its biases float.
    """
    names = Names(graph)
    for node in graph.nodes:
        if not operator_of(node).has_weights or len(node.inputs) < 3 or node.attrs.get("beta", 1) != 1:
            continue
        x, weights, bias = graph.inputs_of(node)
        own = weights.quantization
        has_one_scale = x.quantization is not None and x.quantization.axis is None
        by_channel = own is not None and not own.block and own.axis in (None, conv.weight_axis(node))
        if has_one_scale and by_channel and bias.is_float and bias.data is not None:
            scales = bias_scales(x, weights)
            quantization = Quantization.symmetric(scales, 0 if len(scales) > 1 else None)
            rounded = _stored(bias, names.fresh(bias.name), "int32", quantization)
            graph = graph.with_tensors(rounded).with_node(node, replace(node, inputs=(*node.inputs[:2], rounded.name)))
    return graph


def _without_negation(graph: Graph) -> Graph:
    """Replace each neg, which has no integer kernel, by a mul with -1."""
    minus_one = Tensor(Names(graph).fresh("minus_one"), "float32", (), None, np.array(-1, np.float32))
    for node in graph.nodes:
        if node.op == "neg":
            product = Node("mul", (*node.inputs, minus_one.name), node.outputs, OPERATORS["mul"].defaults)
            graph = graph.with_tensors(minus_one).with_node(node, product)
    return graph


def _gets_a_scale(tensor: Tensor) -> bool:
    """Whether a tensor is to be quantized. An empty one is not, since only opaque nodes touch it."""
    return tensor.is_float and all(tensor.shape)


def _fitting(real: list[Array], dtype: str) -> Quantization:
    """The 8-bit scale and zero point whose range holds zero and all the finite values."""
    finite = [part[np.isfinite(part)] for part in real]
    low, high = min(float(part.min(initial=0)) for part in finite), max(float(part.max(initial=0)) for part in finite)
    scale = (high - low) / 255 if high - low > 1e-12 else 1 / 256
    return Quantization.per_tensor(scale, round(DTYPES[dtype].lowest - low / scale))


class _Quantizer:
    """Quantizes one graph. Tensors that an operator requires to be alike share one scale and zero point."""

    def __init__(self, graph: Graph, values: Values, dtype: str) -> None:
        self._float, self._names, self._dtype = graph, Names(graph), dtype
        self._nodes: list[Node] = []
        self._tensors = dict(graph.tensors)
        groups = {name: {name} for name, tensor in graph.tensors.items() if _gets_a_scale(tensor)}
        for node in graph.nodes:
            if PORTABLE.keeps_parameters(node.op):
                joined = set().union(*(groups[name] for name in node.inputs + node.outputs if name in groups))
                groups.update(dict.fromkeys(joined, joined))
        for group in {id(group): sorted(group) for group in groups.values()}.values():
            writers = [graph.producers[name].op for name in group if name in graph.producers]
            fixed = next(filter(None, (PORTABLE.fixed_parameters(op, dtype) for op in writers)), None)
            members = [graph.tensors[name] for name in group]
            quantization = fixed or _fitting([values[t.name] if t.data is None else t.data for t in members], dtype)
            self._tensors.update((tensor.name, _stored(tensor, tensor.name, dtype, quantization)) for tensor in members)

    def graph(self) -> Graph:
        """Build the quantized graph."""
        original = self._float
        for node in original.nodes:
            if node.op in (OPAQUE, "cast") or not PORTABLE.has_kernel(node.op, "int8"):
                self._in_float(node)
            elif operator_of(node).has_weights and all(t.data is not None for t in original.inputs_of(node)[1:]):
                self._weighted(node)
            else:
                self._nodes.append(replace(node, spelling=frozenset()))
        used = {*original.inputs, *original.outputs}
        used.update(name for node in self._nodes for name in node.inputs + node.outputs)
        tensors = {name: tensor for name, tensor in self._tensors.items() if name in used}
        return Graph(tensors, tuple(self._nodes), original.inputs, original.outputs)

    def _declare(self, tensor: Tensor) -> str:
        self._tensors[tensor.name] = tensor
        return tensor.name

    def _weighted(self, node: Node) -> None:
        """Add a node with its constant weights and bias quantized."""
        _, weights, *bias = self._float.inputs_of(node)
        x, axis = self._tensors[node.inputs[0]], conv.weight_axis(node)
        peaks = np.abs(np.moveaxis(weights.real_data[0], axis, 0)).reshape(weights.shape[axis], -1).max(axis=1)
        # A channel's scale also leaves its bias room in int32.
        floor = np.maximum.reduce(
            [np.full(len(peaks), 1e-9), *(np.abs(b.real_data[0]) / x.scale / 2**30 for b in bias)]
        )
        steps = np.maximum(peaks / 127, floor)
        if self._dtype == "int8":
            of_weights = Quantization.symmetric(steps, axis)
        else:  # TFLite and Tengine give uint8 weights one scale
            of_weights = Quantization.per_tensor(steps.max(), 128)
        operands = [_stored(weights, self._names.fresh(weights.name), self._dtype, of_weights)]
        of_bias = Quantization.symmetric(bias_scales(x, operands[0]), None if of_weights.axis is None else 0)
        operands += [_stored(b, self._names.fresh(b.name), "int32", of_bias) for b in bias]
        self._nodes.append(replace(node, inputs=(x.name, *map(self._declare, operands)), spelling=frozenset()))

    def _in_float(self, node: Node) -> None:
        """Add a node that has no integer form, between dequantizes and quantizes."""
        float_names = {
            t.name: self._declare(replace(t, name=self._names.fresh(f"{t.name}_float")))
            for t in self._float.inputs_of(node) + self._float.outputs_of(node)
            if _gets_a_scale(t)
        }
        computed = [
            name for name in dict.fromkeys(node.inputs) if name in float_names and self._tensors[name].data is None
        ]
        self._nodes += [Node("dequantize", (name,), (float_names[name],)) for name in computed]
        inputs, outputs = (
            tuple(float_names.get(name, name) for name in names) for names in (node.inputs, node.outputs)
        )
        self._nodes.append(replace(node, inputs=inputs, outputs=outputs))
        self._nodes += [Node("quantize", (float_names[name],), (name,)) for name in node.outputs if name in float_names]


def _stored(tensor: Tensor, name: str, dtype: str, quantization: Quantization) -> Tensor:
    """A quantized copy of a tensor, under `name`. The values of a constant are rounded."""
    result = Tensor(name, dtype, tensor.shape, quantization)
    return result if tensor.data is None else replace(result, data=np.asarray(result.store(tensor.real_data[0])))
