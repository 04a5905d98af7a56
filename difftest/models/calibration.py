"""Quantizes a float graph to int8, by the ranges that its tensors take on sample inputs."""

from dataclasses import replace

import numpy as np

from difftest.formats.layout import Names
from difftest.formats.tflite import rules
from difftest.graph import INTEGER_RANGE, OPAQUE, Array, Graph, Node, Quantization, Tensor, Values
from difftest.ops import OPERATORS, conv


def quantized(graph: Graph, values: Values, dtype: str = "int8") -> Graph:
    """Obeys TFLite's rules, so that every format can say it. Tensors keep their names, and inputs get `dtype`."""
    return _Quantizer(_without_negation(graph), values, dtype).graph()


def with_integer_biases(graph: Graph) -> Graph:
    """The graph with each float bias of a quantized layer rounded to the accumulator's scale, as NPU compilers do.

    It is the same object if there is none. An IR keeps all its biases float.
    """
    names = Names(graph)
    for node in graph.nodes:
        if node.op not in conv.WEIGHTED or len(node.inputs) < 3 or node.attrs.get("beta", 1) != 1:
            continue
        (x, weights, bias), own = graph.inputs_of(node), graph.tensors[node.inputs[1]].quantization
        has_one_scale = x.quantization is not None and x.quantization.axis is None
        by_channel = own is not None and not own.block and own.axis in (None, conv.weight_axis(node))
        if has_one_scale and by_channel and bias.is_float and bias.data is not None:
            scales = rules.bias_scales(x, weights)
            quantization = Quantization.symmetric(scales, 0 if len(scales) > 1 else None)
            rounded = _stored(bias, names.fresh(bias.name), "int32", quantization)
            graph = graph.with_tensors(rounded).with_node(node, replace(node, inputs=(*node.inputs[:2], rounded.name)))
    return graph


def _without_negation(graph: Graph) -> Graph:
    minus_one = Tensor(Names(graph).fresh("minus_one"), "float32", (), None, np.array(-1, np.float32))
    for node in graph.nodes:
        if node.op == "neg":
            product = Node("mul", (*node.inputs, minus_one.name), node.outputs, OPERATORS["mul"].defaults)
            graph = graph.with_tensors(minus_one).with_node(node, product)
    return graph


def _gets_a_scale(tensor: Tensor) -> bool:
    """Only opaque nodes touch an empty tensor, and it stays as it is."""
    return tensor.is_float and all(tensor.shape)


def _fitting(real: list[Array], dtype: str) -> Quantization:
    finite = [part[np.isfinite(part)] for part in real]
    low, high = min(float(part.min(initial=0)) for part in finite), max(float(part.max(initial=0)) for part in finite)
    scale = (high - low) / 255 if high - low > 1e-12 else 1 / 256
    return Quantization.per_tensor(scale, round(INTEGER_RANGE[dtype][0] - low / scale))


class _Quantizer:
    def __init__(self, graph: Graph, values: Values, dtype: str) -> None:
        self._float, self._names, self._dtype = graph, Names(graph), dtype
        self._nodes: list[Node] = []
        self._tensors = dict(graph.tensors)
        groups = {name: {name} for name, tensor in graph.tensors.items() if _gets_a_scale(tensor)}
        for node in graph.nodes:
            if node.op in rules.KEEPS_PARAMETERS:
                joined = set().union(*(groups[name] for name in node.inputs + node.outputs if name in groups))
                groups.update(dict.fromkeys(joined, joined))
        for group in {id(group): sorted(group) for group in groups.values()}.values():
            writers = [graph.producers[name].op for name in group if name in graph.producers]
            fixed = next(filter(None, (rules.fixed_parameters(op, dtype) for op in writers)), None)
            members = [graph.tensors[name] for name in group]
            quantization = fixed or _fitting([values[t.name] if t.data is None else t.data for t in members], dtype)
            self._tensors.update((tensor.name, _stored(tensor, tensor.name, dtype, quantization)) for tensor in members)

    def graph(self) -> Graph:
        for node in self._float.nodes:
            if node.op in (OPAQUE, "cast", *rules.FLOAT_ONLY):
                self._in_float(node)
            elif node.op in conv.WEIGHTED and all(t.data is not None for t in self._float.inputs_of(node)[1:]):
                self._weighted(node)
            else:
                self._nodes.append(replace(node, spelling=frozenset()))
        used = {
            *self._float.inputs,
            *self._float.outputs,
            *(n for node in self._nodes for n in node.inputs + node.outputs),
        }
        return Graph(
            {n: t for n, t in self._tensors.items() if n in used},
            tuple(self._nodes),
            self._float.inputs,
            self._float.outputs,
        )

    def _declare(self, tensor: Tensor) -> str:
        self._tensors[tensor.name] = tensor
        return tensor.name

    def _weighted(self, node: Node) -> None:
        (_, weights, *bias), axis, x = (
            self._float.inputs_of(node),
            conv.weight_axis(node),
            self._tensors[node.inputs[0]],
        )
        peaks = np.abs(np.moveaxis(weights.real_data[0], axis, 0)).reshape(weights.shape[axis], -1).max(axis=1)
        # A channel's scale also leaves its bias room in int32.
        floor = np.maximum.reduce(
            [np.full(len(peaks), 1e-9), *(np.abs(b.real_data[0]) / x.scale / 2**30 for b in bias)]
        )
        steps = np.maximum(peaks / 127, floor)
        # TFLite and Tengine give uint8 weights one scale.
        own = (
            Quantization.symmetric(steps, axis) if self._dtype == "int8" else Quantization.per_tensor(steps.max(), 128)
        )
        operands = [_stored(weights, self._names.fresh(weights.name), self._dtype, own)]
        scales = Quantization.symmetric(rules.bias_scales(x, operands[0]), None if own.axis is None else 0)
        operands += [_stored(b, self._names.fresh(b.name), "int32", scales) for b in bias]
        self._nodes.append(replace(node, inputs=(x.name, *map(self._declare, operands)), spelling=frozenset()))

    def _in_float(self, node: Node) -> None:
        twins = {
            t.name: self._declare(replace(t, name=self._names.fresh(f"{t.name}_float")))
            for t in self._float.inputs_of(node) + self._float.outputs_of(node)
            if _gets_a_scale(t)
        }
        computed = [name for name in dict.fromkeys(node.inputs) if name in twins and self._tensors[name].data is None]
        self._nodes += [Node("dequantize", (name,), (twins[name],)) for name in computed]
        inputs, outputs = (tuple(twins.get(name, name) for name in names) for names in (node.inputs, node.outputs))
        self._nodes.append(replace(node, inputs=inputs, outputs=outputs))
        self._nodes += [Node("quantize", (twins[name],), (name,)) for name in node.outputs if name in twins]


def _stored(tensor: Tensor, name: str, dtype: str, quantization: Quantization) -> Tensor:
    result = Tensor(name, dtype, tensor.shape, quantization)
    return result if tensor.data is None else replace(result, data=np.asarray(result.store(tensor.real_data[0])))
