"""Writes small cases by hand."""

import numpy as np

from difftest.graph import Case, Graph, Node, Quantization, Spelling, Tensor
from difftest.ops import OPERATORS, validate


class Sketch:
    def __init__(self):
        self.tensors, self.nodes, self.inputs = {}, [], {}

    def _add(self, shape, scale, zero_point, dtype, data=None):
        name = f"t{len(self.tensors)}"
        quantization = None if scale is None else Quantization.per_tensor(scale, zero_point)
        self.tensors[name] = Tensor(name, "float32" if scale is None else dtype, shape, quantization, data)
        return name

    def input(self, values, scale, zero_point=0, dtype="int8"):
        name = self._add(np.shape(values), scale, zero_point, dtype)
        self.inputs[name] = np.array([values], self.tensors[name].dtype)
        return name

    def constant(self, values, scale, zero_point=0, dtype="int8"):
        data = np.array(values, "float32" if scale is None else dtype)
        return self._add(data.shape, scale, zero_point, dtype, data)

    def op(self, op, inputs, scale, zero_point=0, dtype="int8", **attrs):
        attrs = {**OPERATORS[op].defaults, **attrs}
        (shape,) = OPERATORS[op].shapes(attrs, *(self.tensors[name].shape for name in inputs))
        name = self._add(shape, scale, zero_point, dtype)
        self.nodes.append(Node(op, tuple(inputs), (name,), attrs))
        return name

    def case(self, spelling=None):
        outputs = self.nodes[-1].outputs
        graph = Graph(self.tensors, tuple(self.nodes), tuple(self.inputs), outputs, spelling or Spelling())
        assert not validate(graph)
        return Case(graph, self.inputs)


def single(op, values, scale, out_scale, out_zero_point=0, **attrs):
    sketch = Sketch()
    sketch.op(op, [sketch.input(values, scale)], out_scale, out_zero_point, **attrs)
    return sketch.case()


def small_network():
    sketch = Sketch()
    x = sketch.input(np.arange(-16, 16).reshape(1, 4, 4, 2), 0.11, zero_point=-3)
    weights = sketch.constant(np.arange(-12, 12).reshape(3, 2, 2, 2), 0.013)
    bias = sketch.constant([100, -50, 7], 0.11 * 0.013, dtype="int32")
    y = sketch.op("conv_2d", [x, weights, bias], 0.0171, 5, stride=(2, 1))
    sketch.op("mul", [y, sketch.input([40, -25, 9], 0.021)], 0.0193, -7)
    return sketch.case()


def amplified_tie():
    sketch = Sketch()
    rounded = sketch.op("relu", [sketch.input([5], 0.5)], 1.0)
    sketch.op("relu", [rounded], 0.05)
    return sketch.case()
