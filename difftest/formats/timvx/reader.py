"""Rebuilds a graph from a TIM-VX log. What the log lacks is inferred or made up, and a note says so."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import prod, sqrt
from typing import Any

import numpy as np

from difftest.formats.assembler import Assembler
from difftest.formats.constraints import bias_scales
from difftest.formats.model import Model
from difftest.formats.timvx.log import PRINT_ERROR, LoggedNode, parse
from difftest.graph import Quantization, Shape, Tensor
from difftest.graph.validity import Problem, tensor_faults
from difftest.ops.operator import Invalid, require


def read(text: str, seed: int) -> Model:
    notes: list[str] = []
    logged, failures = parse(text, notes)
    return _Rebuilder(seed, notes).model(logged, failures)


class _Rebuilder(Assembler):
    """An Assembler that also makes up constants and infers attributes, and keeps a note of each assumption."""

    def __init__(self, seed: int, notes: list[str]) -> None:
        super().__init__()
        self._rng, self._seed = np.random.default_rng(seed), seed
        self._notes = dict.fromkeys(notes)

    def assume(self, note: str) -> None:
        self._notes[note] = None

    def model(self, logged: list[LoggedNode], failures: list[re.Match[str]]) -> Model:
        """Rebuild every node, and turn each failure that the log reports into a warning."""
        self.assume(f"A log holds no data. Weights and biases were made up from seed {self._seed}.")
        written = {y.name for node in logged for y in node.outputs}
        inputs = {x.name: x for node in logged for x in node.inputs if x.data is None and x.name not in written}
        for tensor in inputs.values():
            self.declare(tensor)
        for node in logged:
            rebuild = _OPS.get(node.op)
            if not (rebuild and self.translated(partial(self._checked, rebuild, node), node.op, node.outputs[0].name)):
                self.opaque(node.op, [x.name for x in node.inputs], node.outputs)
        read = {x.name for node in logged for x in node.inputs}
        outputs = [y.name for node in logged for y in node.outputs if y.name not in read]
        for failure in failures:
            failed = next((node for node in logged if str(node.number) == failure[2]), None)
            name, op = (failed.outputs[0].name, failed.op) if failed else (None, None)
            self.problems.append(Problem(f"the log says: {failure[0]}", None, name, op, "warning"))
        if failures and not any(failure[2] or "type" in failure[0] for failure in failures):
            self.assume(
                "Every node was set up, and the closed driver refused the graph. Check that VIVANTE_SDK_DIR is set."
            )
        return Model(self.graph(list(inputs), outputs), "timvx", None, self.problems, list(self._notes))

    def _checked(self, rebuild: Callable[["_Rebuilder", LoggedNode], None], node: LoggedNode) -> None:
        """Rebuild a node, and raise Invalid unless its output gets the shape that the log gives."""
        rebuild(self, node)
        require(self.tensors[node.outputs[0].name].shape == node.outputs[0].shape, "no options give its output's shape")

    def _random(self, like: Tensor, spread: float) -> Tensor:
        """Fill a constant with random values of about this `spread`.

        If it is quantized, the spread is kept between a third of a step and a fifth of the range.
        """
        if like.quantization and like.quantization.axis is not None:
            like = replace(
                like, quantization=Quantization.symmetric(spread / self._rng.uniform(25, 45, like.shape[0]), 0)
            )
        if like.quantization:
            spread = np.clip(spread, like.step / 3, like.step * like.type.span / 5)
        return replace(like, data=np.asarray(like.store(self._rng.standard_normal(like.shape, np.float32) * spread)))

    def weighted(self, node: LoggedNode, op: str, weights: Tensor, **attrs: Any) -> None:
        """Add a node with made-up weights and bias.

        They put the output in the middle of its range, so that it neither dies out nor saturates.
        """
        x, y = self.tensors[node.inputs[0].name], node.outputs[0]
        require(not any(fault for t in (x, y, weights) for fault in tensor_faults(t)), "has a faulty tensor")
        (x_low, x_high), (y_low, y_high) = _range(x), _range(y)
        if weights.data is not None:
            weights = self._random(weights, (y_high - y_low) / (x_high - x_low) / sqrt(prod(weights.shape[1:])))
        operands = [x, weights]
        for bias in node.inputs[2:3]:
            if bias.quantization and x.quantization and weights.quantization:
                wanted, printed = bias_scales(x, weights), bias.quantization
                error = PRINT_ERROR * (1 + x.scale + wanted / x.scale) + 1e-4 * wanted
                if printed.axis is not None or np.all(np.abs(wanted - printed.scale) <= error):
                    self.assume(
                        "Bias scales that match input scale times weight scale in the printed digits were made exact."
                    )
                    bias = replace(bias, quantization=Quantization.symmetric(wanted, weights.quantization.axis))
            if bias.data is not None and weights.data is not None:
                sums = weights.real_data.reshape(weights.shape[0], -1).sum(axis=1) * (x_low + x_high) / 2
                bias = replace(bias, data=bias.store(((y_low + y_high) / 2 - sums).reshape(bias.shape)))
            operands.append(bias)
        self.add(op, operands, [y], **attrs)

    def operands(self, node: LoggedNode) -> list[Tensor]:
        """The node's inputs, with random values in the constant ones."""
        return [self.tensors[x.name] if x.data is None else self._random(x, 1.0) for x in node.inputs]

    def window(self, x: Shape, y: Shape, kernel: Shape) -> dict[str, Any]:
        """Infer the stride and padding that lead from the shape `x` to the shape `y`."""
        self.assume("Strides and padding were inferred from shapes, with no dilation and no fused activation.")
        for padding, reach in (("same", (1, 1)), ("valid", kernel)):
            fits = [[s for s in range(1, 9) if (n - k) // s + 1 == m] for n, m, k in zip(x[2:], y[2:], reach)]
            if all(fits):
                shared = sorted(set(fits[0]) & set(fits[1]))
                return {
                    "stride": (shared[0],) * 2 if shared else (fits[0][0], fits[1][0]),
                    "padding": padding,
                    "channels_first": True,
                }
        raise Invalid("no stride and padding give its output's shape")


def _range(tensor: Tensor) -> tuple[float, float]:
    """The lowest and highest real value of a tensor, or a typical range if it is not quantized."""
    if tensor.quantization is None:
        return -4.0, 4.0
    lowest, highest = tensor.real(np.array(tensor.type.range))
    return float(lowest), float(highest)


def _conv(rebuilder: _Rebuilder, node: LoggedNode) -> None:
    (x, weights, *_), y = node.inputs, node.outputs[0]
    depthwise = weights.shape[0] == 1 < y.shape[1]
    if depthwise:
        quantization = weights.quantization
        if quantization and quantization.axis is not None:
            quantization = Quantization((1.0,) * y.shape[1], (0,) * y.shape[1], 0)
        weights = replace(
            replace(weights, quantization=None).transposed(weights.name, (1, 0, 2, 3)), quantization=quantization
        )
    attrs = rebuilder.window(x.shape, y.shape, weights.shape[2:])
    rebuilder.weighted(node, "depthwise_conv_2d" if depthwise else "conv_2d", weights, **attrs)


def _pool(rebuilder: _Rebuilder, node: LoggedNode) -> None:
    (x,), y = rebuilder.operands(node), node.outputs[0]
    rebuilder.assume(
        "A pool's kind is not in the log. One down to 1x1 was taken as an average, any other as a maximum."
    )
    if y.shape[2:] == (1, 1):
        rebuilder.add("average_pool_2d", [x], [y], kernel=x.shape[2:], channels_first=True)
    else:
        attrs = rebuilder.window(x.shape, y.shape, (3, 3))
        kernel = tuple(max(2, s) for s in attrs["stride"]) if attrs["padding"] == "same" else (3, 3)
        rebuilder.add("max_pool_2d", [x], [y], kernel=kernel, **attrs)


def _axis_that_differs(x: Shape, y: Shape) -> int:
    return next((axis for axis, (m, n) in enumerate(zip(x, y)) if m != n), 0)


def _permutation(x: Shape, y: Shape) -> Shape:
    """A permutation that turns the shape `x` into `y`. Axes of equal length keep their order."""
    taken: list[int] = []
    for length in y:
        taken.append(next((axis for axis, n in enumerate(x) if n == length and axis not in taken), -1))
    return tuple(taken)


_ATTRIBUTES: dict[str, Callable[[LoggedNode, Shape, Shape], dict[str, Any]]] = {
    "softmax": lambda node, x, y: {"axis": 1 if len(x) > 1 else 0},
    "reshape": lambda node, x, y: {"shape": y},
    "concatenation": lambda node, x, y: {"axis": _axis_that_differs(x, y)},
    "split": lambda node, x, y: {
        "axis": (a := _axis_that_differs(x, y)),
        "sizes": tuple(t.shape[a] for t in node.outputs),
    },
    "transpose": lambda node, x, y: {"permutation": _permutation(x, y)},
    "pad": lambda node, x, y: {"pads": tuple(((n - m) // 2, n - m - (n - m) // 2) for m, n in zip(x, y))},
    "resize_nearest_neighbor": lambda node, x, y: {"size": y[2:], "channels_first": True},
}


def _simple(op: str, rebuilder: _Rebuilder, node: LoggedNode) -> None:
    """Rebuild a node that has no weights, with attributes that are inferred from its shapes."""
    attrs = _ATTRIBUTES[op](node, node.inputs[0].shape, node.outputs[0].shape) if op in _ATTRIBUTES else {}
    if attrs or op == "leaky_relu":
        rebuilder.assume(f"The options of {node.op} were inferred from shapes, or left at their defaults.")
    if op == "quantize" and node.outputs[0].is_float:
        op = "dequantize"
    rebuilder.add(op, rebuilder.operands(node), node.outputs, **attrs)


_SIMPLE = {
    **{
        op.upper(): op
        for op in (
            "add",
            "relu",
            "relu6",
            "tanh",
            "softmax",
            "prelu",
            "leaky_relu",
            "split",
            "pad",
            "minimum",
            "maximum",
            "abs",
            "exp",
        )
    },
    "SUBTRACT": "sub",
    "MULTIPLY": "mul",
    "SIGMOID": "logistic",
    "CONCAT": "concatenation",
    "PERMUTE": "transpose",
    "RESHAPE": "reshape",
    "RESHAPE2": "reshape",
    "DATACONVERT": "quantize",
    "RESIZE": "resize_nearest_neighbor",
}
_OPS: dict[str, Callable[[_Rebuilder, LoggedNode], None]] = {
    **{name: partial(_simple, op) for name, op in _SIMPLE.items()},
    **dict.fromkeys(
        ("FCL", "FCL2"), lambda rebuilder, node: rebuilder.weighted(node, "fully_connected", node.inputs[1])
    ),
    **dict.fromkeys(("CONV2D", "GROUPED_CONV2D"), _conv),
    "POOL": _pool,
}
