"""Turns OpenVINO's list of an IR's operators into a graph."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from difftest.formats.assembler import Assembler
from difftest.formats.fusion import fused
from difftest.formats.ir.document import TYPES, IrSource
from difftest.formats.model import Model
from difftest.graph import INTEGER_RANGE, Array, Quantization, Shape, Tensor
from difftest.graph.tensor import DTYPES, OTHER
from difftest.ops.operator import require
from difftest.ops.window import Window
from difftest.results.errors import UsageError


@dataclass
class _Call:
    assembler: Assembler
    inputs: list[Tensor]
    outputs: list[Tensor]
    attrs: dict[str, Any]

    def constant(self, position: int) -> Array:
        tensor = self.inputs[position]
        require(tensor.data is not None, "a shape, an axis or a range is computed")
        return tensor.real_data[0]

    def integers(self, position: int) -> Shape:
        return tuple(map(int, self.constant(position).ravel()))

    def add(self, op: str, inputs: Sequence[Tensor] | None = None, **attrs: Any) -> None:
        inputs = self.inputs if inputs is None else inputs
        require(self.outputs[0].is_float, "computes on plain integers")
        require(self.attrs.get("auto_broadcast", "numpy") in ("numpy", "none"), "broadcasts in an unusual way")
        made = self.assembler.add(op, inputs, self.outputs, **attrs)
        require(made.shape == self.outputs[0].shape, "OpenVINO gives it another shape")

    def define(self, like: Tensor, **changes: Any) -> None:
        """The output is a constant."""
        self.assembler.declare(replace(like, name=self.outputs[0].name, **changes))


def read(dump: Sequence[Array], net: Element, weights: bytes, notes: list[str]) -> Model:
    (rows, parameters, results), constants = json.loads(dump[0].tobytes()), dump[1:]
    assembler, places, aliases, outputs = Assembler(), dict[str, tuple[str, int]](), dict[str, str](), {}

    def name_of(layer: str, port: int) -> str:
        return f"{layer}.{port}" if port else layer

    def operand(reference: Any) -> Tensor:
        if not isinstance(reference, int):
            return assembler.tensors[name_of(*reference)]
        values = (
            constants[reference].astype(np.float32)
            if constants[reference].dtype == np.float16
            else constants[reference]
        )
        return Tensor(
            f"constant{reference}",
            values.dtype.name if values.dtype.name in DTYPES else OTHER,
            values.shape,
            None,
            values,
        )

    used = {name_of(*reference) for row in rows for reference in row[2] if not isinstance(reference, int)}
    for kind, layer, references, given, attrs in rows:
        inputs = [operand(reference) for reference in references]
        if kind == "Result":
            outputs[layer] = assembler.declare(inputs[0]).name
            continue
        if any(shape is None for _, shape, _ in given):
            raise UsageError(f"has the layer {layer!r}, whose shape depends on data")
        made = [
            Tensor(name_of(layer, port), TYPES.get(dtype, OTHER), tuple(shape))
            for port, (dtype, shape, _) in enumerate(given)
        ]
        for port, (tensor, (*_, names)) in enumerate(zip(made, given)):
            places[tensor.name] = layer, port
            aliases.update(dict.fromkeys(names, tensor.name))
        wanted = made[:1] if kind == "MaxPool" and used.isdisjoint(y.name for y in made[1:]) else made
        if kind == "Parameter":
            assembler.declare(made[0])
        elif not (
            kind in _READERS
            and assembler.translated(
                partial(_READERS[kind], _Call(assembler, inputs, wanted, attrs)), kind, made[0].name
            )
        ):
            assembler.opaque(kind, [x.name for x in inputs], made)
    literal = assembler.graph(parameters, [outputs[name] for name in results])
    places.update((node.inputs[0], places[node.name]) for node in literal.nodes if node.op == "dequantize")
    needed = literal.cone([literal.producers[name] for name in literal.outputs if name in literal.producers], ())
    graph, gone = fused(replace(literal, nodes=tuple(needed)))
    aliases = {name: gone.get(tensor, tensor) for name, tensor in {**aliases, **gone}.items()}
    problems = [problem for problem in assembler.problems if problem.node in graph.producers]
    return Model(graph, "ir", IrSource(net, weights, graph, places), problems, notes, aliases)


def _along_one_axis(values: Array, shape: Shape) -> tuple[Array, int | None]:
    """Values that broadcast to `shape`, as a vector and its axis."""
    padded = (1,) * (len(shape) - values.ndim) + values.shape
    axes = [axis for axis, length in enumerate(padded) if length > 1]
    require(len(axes) <= 1, "its ranges vary along several axes")
    return values.ravel(), axes[0] if axes else None


def _fake_quantize(call: _Call) -> None:
    x, levels = call.inputs[0], call.attrs["levels"]
    low, high, out_low, out_high = np.broadcast_arrays(*map(call.constant, range(1, 5)))
    require(levels == 256 or (levels == 255 and x.data is not None), "has other than 256 levels")
    scales, axis = _along_one_axis((out_high - out_low) / (levels - 1), x.shape)
    require(bool(np.all(scales > 0) and np.all(high > low)), "has an empty or inverted range")
    zeros = -out_low.ravel() / scales
    require(np.allclose(zeros, np.rint(zeros), rtol=0, atol=2e-4), "its range has no step at zero")
    first = -(levels // 2) if np.all(np.rint(zeros) == levels // 2) else 0
    zero_points = tuple(int(zero) + first for zero in np.rint(zeros))
    require(min(zero_points) >= 0 and max(zero_points) < 256, "its range does not hold zero")
    like = Tensor(
        f"{call.outputs[0].name}#stored",
        "int8" if first else "uint8",
        x.shape,
        Quantization(tuple(scales.astype(np.float32).tolist()), zero_points, axis),
    )
    if x.data is not None:
        steps = np.rint((np.clip(x.real_data[0], low, high) - low) / (high - low) * (levels - 1)) + first
        call.define(like, data=steps.astype(like.dtype))
        return
    require(np.array_equal(low, out_low) and np.array_equal(high, out_high), "its input and output ranges differ")
    call.add("dequantize", [call.assembler.add("quantize", [x], [like])])


def _convert(call: _Call) -> None:
    x = call.inputs[0]
    if x.data is not None and x.dtype in ("int8", "uint8") and call.outputs[0].is_float:
        call.define(x, quantization=x.quantization or Quantization((1.0,), (0,)))
    elif x.data is not None and (x.is_float or x.quantization):
        call.define(x)
    else:
        call.add("cast")


def _decompress(op: str, call: _Call) -> None:
    """Integer weights, less a zero point, times a scale, stay quantized."""
    x, other = call.inputs
    own = x.quantization
    if (
        x.data is not None
        and other.data is not None
        and own
        and set(own.scale) == {1.0}
        and call.outputs[0].shape == x.shape
    ):
        values = call.constant(1)
        if sum(length > 1 for length in values.shape) <= 1:
            vector, axis = _along_one_axis(values, x.shape)
            lowest, highest = INTEGER_RANGE[x.dtype]
            shifts = (
                op == "sub"
                and not any(own.zero_point)
                and np.array_equal(vector, np.clip(np.rint(vector), lowest, highest))
            )
            if (shifts or (op == "mul" and vector.min() > 0)) and (None in (axis, own.axis) or axis == own.axis):
                scales, zeros = np.broadcast_arrays(*((own.scale, vector) if shifts else (vector, own.zero_point)))
                axis = own.axis if axis is None else axis
                call.define(x, quantization=Quantization(tuple(map(float, scales)), tuple(map(int, zeros)), axis))
                return
    call.add(op)


def _window(call: _Call, kernel: Shape) -> dict[str, Any]:
    attrs, named = call.attrs, call.attrs.get("auto_pad", "explicit")
    require(len(kernel) == 2, "only two spatial dimensions are known")
    window = {
        "stride": tuple(attrs["strides"]),
        "dilation": tuple(attrs.get("dilations", (1, 1))),
        "channels_first": True,
    }
    if named == "same_lower":
        upper = Window.over({**window, "padding": "same"}, call.inputs[0].shape[2:], kernel)
        return {**window, "padding": upper.after + upper.before}
    return {
        **window,
        "padding": {"valid": "valid", "same_upper": "same"}.get(named, (*attrs["pads_begin"], *attrs["pads_end"])),
    }


def _reshaped(call: _Call, x: Tensor, shape: Shape) -> Tensor:
    """A constant. Scales along its first axes stay with their values, as scales along the new first axis."""
    require(x.data is not None, "its weights are computed")
    assert x.data is not None
    name, quantization = call.assembler.fresh(x.name), x.quantization
    if quantization and quantization.axis is not None:
        scales, zeros = (np.broadcast_to(values, x.shape).reshape(shape) for values in (x.scale, x.zero_point))
        for axis in range(len(shape)):
            rows = [np.moveaxis(values, axis, 0).reshape(shape[axis], -1) for values in (scales, zeros)]
            if all((row == row[:, :1]).all() for row in rows):
                quantization = Quantization(tuple(rows[0][:, 0].tolist()), tuple(rows[1][:, 0].tolist()), axis)
                break
        else:
            return Tensor(name, "float32", shape, None, x.real_data.astype(np.float32).reshape(shape))
    return Tensor(name, x.dtype, shape, quantization, x.data.reshape(shape))


def _conv(call: _Call) -> None:
    x, weights = call.inputs
    if len(weights.shape) == len(x.shape) + 1:
        weights = _reshaped(call, weights, (prod(weights.shape[:2]), *weights.shape[2:]))
    op = "depthwise_conv_2d" if weights.shape[1] == 1 < x.shape[1] else "conv_2d"
    call.add(op, [x, weights], **_window(call, weights.shape[2:]))


def _pool(op: str, call: _Call) -> None:
    kernel, attrs = tuple(call.attrs["kernel"]), call.attrs
    counts: dict[str, Any] = {"count_padding": not attrs["exclude-pad"]} if op == "average_pool_2d" else {}
    ceil = attrs["rounding_type"] != "floor" and not attrs.get("auto_pad", "").startswith("same")
    call.add(op, kernel=kernel, ceil_mode=ceil, **counts, **_window(call, kernel))


def _matmul(call: _Call) -> None:
    (x, other), attrs = call.inputs, call.attrs
    if other.data is None or len(other.shape) != 2 or attrs["transpose_a"]:
        call.add("batch_matmul", transpose_a=attrs["transpose_a"], transpose_b=attrs["transpose_b"])
    else:
        weights = other if attrs["transpose_b"] else other.transposed(call.assembler.fresh(other.name), (1, 0))
        call.add("fully_connected", [x, weights], keep_dims=len(x.shape) != 2)


def _prelu(call: _Call) -> None:
    x, slope = call.inputs
    if slope.shape == x.shape[1:2]:  # a vector runs along the channels
        slope = _reshaped(call, slope, slope.shape + (1,) * (len(x.shape) - 2))
    call.add("prelu", [x, slope])


def _reshape(call: _Call) -> None:
    x, shape = call.inputs[0], call.outputs[0].shape
    if x.data is None:
        call.add("reshape", [x], shape=shape)
    else:
        call.define(_reshaped(call, x, shape))


def _axis(call: _Call, axis: int) -> int:
    return axis % len(call.inputs[0].shape)


def _reduction(op: str, call: _Call) -> None:
    axes = tuple(_axis(call, axis) for axis in call.integers(1))
    call.add(op, call.inputs[:1], axes=axes, keep_dims=call.attrs["keep_dims"])


def _split(call: _Call) -> None:
    axis = _axis(call, call.integers(1)[0])
    call.add("split", call.inputs[:1], axis=axis, sizes=tuple(y.shape[axis] for y in call.outputs))


def _pad(call: _Call) -> None:
    mode, pads = call.attrs["pad_mode"], tuple(zip(call.integers(1), call.integers(2)))
    if mode != "constant":
        call.add("mirror_pad", call.inputs[:1], pads=pads, mode=mode)
        return
    require(len(call.inputs) < 4 or not call.constant(3).any(), "it pads with another value than zero")
    call.add("pad", call.inputs[:1], pads=pads)


def _clamp(call: _Call) -> None:
    limits = float(call.attrs["min"]), float(call.attrs["max"])
    call.add("relu6") if limits == (0, 6) else call.add("clip", lowest=limits[0], highest=limits[1])


_DIRECT = {
    **{op.title(): op for op in ("add", "minimum", "maximum", "relu", "tanh", "exp", "abs", "sqrt", "floor")},
    "Divide": "div",
    "Power": "pow",
    "Sigmoid": "logistic",
    "Negative": "neg",
    "HSwish": "hard_swish",
    "Ceiling": "ceil",
    "SquaredDifference": "squared_difference",
}
_REDUCTIONS = {"ReduceMean": "mean", "ReduceSum": "sum", "ReduceMax": "reduce_max", "ReduceMin": "reduce_min"}

_READERS: dict[str, Callable[[_Call], None]] = {
    **{kind: partial(_Call.add, op=op) for kind, op in _DIRECT.items()},
    **{kind: partial(_reduction, op) for kind, op in _REDUCTIONS.items()},
    **dict.fromkeys(("Convolution", "GroupConvolution"), _conv),
    **dict.fromkeys(("Reshape", "Squeeze", "Unsqueeze"), _reshape),
    **dict.fromkeys(("Split", "VariadicSplit"), _split),
    "FakeQuantize": _fake_quantize,
    "Convert": _convert,
    "Subtract": partial(_decompress, "sub"),
    "Multiply": partial(_decompress, "mul"),
    "MaxPool": partial(_pool, "max_pool_2d"),
    "AvgPool": partial(_pool, "average_pool_2d"),
    "MatMul": _matmul,
    "PRelu": _prelu,
    "Clamp": _clamp,
    "Pad": _pad,
    "Gelu": lambda call: call.add("gelu", approximate=call.attrs.get("approximation_mode", "ERF").upper() == "TANH"),
    "Softmax": lambda call: call.add("softmax", axis=_axis(call, call.attrs["axis"])),
    "LogSoftmax": lambda call: call.add("log_softmax", axis=_axis(call, call.attrs["axis"])),
    "Concat": lambda call: call.add("concatenation", axis=_axis(call, call.attrs["axis"])),
    "Transpose": lambda call: call.add("transpose", call.inputs[:1], permutation=call.integers(1)),
}
