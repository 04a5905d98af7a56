"""Reads QuantizeLinear and DequantizeLinear, and the QLinear and integer operators."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from difftest.formats.onnx import float_readers
from difftest.formats.onnx.call import Call
from difftest.formats.onnx.integer_writers import CONTRIB
from difftest.formats.onnx.writer import DTYPES_BY_CODE
from difftest.graph import OTHER, Quantization, Tensor, dtype_named
from difftest.ops.operator import require


def _linear_parameters(call: Call) -> Quantization:
    """The scale and zero point of a QuantizeLinear or DequantizeLinear. Notes the graph's spelling flags too."""
    x, flags = call.tensor(0), call.context.flags
    axis = call.attrs.get("axis", 1)
    quantization = call.parameters(1, 2, axis + len(x.shape) if axis < 0 else axis, call.attrs.get("block_size", 0))
    if not call.has(2) and x.dtype != "int32":
        flags.add("omit_zero_points")
    if quantization.axis is None and call.has(1) and call.tensor(1).shape == (1,) and x.data is None:
        flags.add("vector_scales")
    if call.node.domain:
        flags.add("contrib")
    return quantization


def _quantize(call: Call) -> None:
    code = call.attrs.get("output_dtype")
    dtype = "uint8"
    if code:
        call.context.flags.add("output_dtype")
        dtype = DTYPES_BY_CODE.get(code, OTHER)
    if call.has(2):
        dtype = call.tensor(2).dtype
    require(
        dtype_named(dtype).is_integer and not call.attrs.get("precision"),
        "it gives float8 or float4, or sets a precision",
    )
    call.compute("quantize", [call.tensor(0)], Tensor("", dtype, (), _linear_parameters(call)))


def _dequantize(call: Call) -> None:
    x = call.tensor(0)
    require(x.type.is_integer, "it reads float8 or float4")
    quantization = _linear_parameters(call)
    dtype = "float16" if quantization.half else "float32"
    if code := call.attrs.get("output_dtype"):
        dtype = DTYPES_BY_CODE[code]
    call.compute("dequantize", [call.context.view(x, quantization)], Tensor("", dtype, ()))


def _operand(call: Call, position: int, axis: int | None = None) -> Tensor:
    """The input at `position`, under the scale and zero point that follow it."""
    return call.context.view(call.tensor(position), call.parameters(position + 1, position + 2, axis))


def _result(call: Call, position: int) -> Tensor:
    """A template for the output of a QLinear operator, whose scale is the input at `position`."""
    call.spelling.add("qlinear")
    if call.has(position + 1):
        dtype = call.tensor(position + 1).dtype
    else:  # with no zero point, it has the type of the first input that holds data
        dtype = call.tensor(2 if call.node.op_type == "QLinearConcat" else 0).dtype
    return Tensor("", dtype, (), call.parameters(position, position + 1))


def _bias(call: Call, position: int, x: Tensor, weights: Tensor) -> list[Tensor]:
    """The bias at `position` under the accumulator's scale, in a list that is empty if there is no bias."""
    assert weights.quantization
    scales = tuple(x.scale * scale for scale in weights.quantization.scale)
    if not call.has(position):
        return []
    bias = call.tensor(position)
    axis = None if len(scales) == 1 else len(bias.shape) - 1
    return [call.context.view(bias, Quantization(scales, (0,) * len(scales), axis))]


def _qlinear_conv(call: Call) -> None:
    require(not call.attrs.get("channels_last"), "its channels come last")
    x, weights = _operand(call, 0), _operand(call, 3, 0)
    float_readers.conv(call, [x, weights, *_bias(call, 8, x, weights)], _result(call, 6))


def _qlinear_matmul(call: Call) -> None:
    float_readers.matmul(call, [_operand(call, 0), _operand(call, 3, len(call.tensor(3).shape) - 1)], _result(call, 6))


def _qgemm(call: Call) -> None:
    x, weights = _operand(call, 0), _operand(call, 3, 0 if call.attrs.get("transB") else 1)
    call.attrs["beta"] = call.attrs.get("alpha", 1.0)  # the bias has the scale alpha * x scale * weight scale
    like = _result(call, 7) if call.has(7) else Tensor("", "float32", ())
    float_readers.gemm(call, [x, weights, *_bias(call, 6, x, weights)], like)


def _integer(read: Callable[..., None], call: Call) -> None:
    """Read a ConvInteger or a MatMulInteger.

    The weights get the scale 1, so the int32 result has the scale of the input, if that has one.
    """
    x, wanted = call.tensor(0), call.parameters(None, 2)
    own = x.quantization
    x = x if own and own.axis is None and own.zero_point == wanted.zero_point else call.context.view(x, wanted)
    axis = 0 if read is float_readers.conv else len(call.tensor(1).shape) - 1
    weights = call.context.view(call.tensor(1), call.parameters(None, 3, axis))
    read(call, [x, weights], Tensor("", "int32", (), Quantization((x.scale,), (0,))))


def _add(call: Call) -> None:
    """Read an Add. One that adds a constant to an integer operator's result is a bias, and gets the result's scale."""
    a, b = call.tensors()
    total, bias = (a, b) if a.data is None else (b, a)
    if total.dtype == "int32" and total.quantization and bias.data is not None:
        call.compute("add", [total, call.context.view(bias, total.quantization)], total)
    else:
        call.compute("add", [a, b])


def _cast(call: Call) -> None:
    x = call.tensor(0)
    require(x.data is None, "casts a dequantized constant")
    call.compute("cast", [x], Tensor("", DTYPES_BY_CODE.get(call.attrs["to"], OTHER), ()))


def _contrib(op: str, call: Call) -> None:
    """Read a QLinear operator of com.microsoft."""
    count = 2 if op in ("add", "mul") else 1
    inputs, like = [_operand(call, 3 * i) for i in range(count)], _result(call, 3 * count)
    require(not call.attrs.get("channels_last"), "its channels come last")
    if op == "softmax":
        float_readers.softmax(call, inputs, like, call.attrs["opset"])
    elif op == "average_pool_2d":
        float_readers.pool(call, inputs, like)
    elif op == "mean":
        call.compute(op, inputs, like, axes=tuple(range(2, len(inputs[0].shape))), keep_dims=True)
    else:
        call.compute(op, inputs, like, **({"alpha": call.get("alpha", 0.01)} if op == "leaky_relu" else {}))


def _qlinear_concat(call: Call) -> None:
    parts = [_operand(call, position) for position in range(2, len(call.node.input), 3)]
    like = replace(_result(call, 0), dtype=parts[0].dtype)
    call.compute("concatenation", parts, like, axis=call.axis(call.attrs["axis"], len(parts[0].shape)))


READERS: dict[str, Callable[[Call], None]] = {
    "QuantizeLinear": _quantize,
    "DequantizeLinear": _dequantize,
    "QLinearConv": _qlinear_conv,
    "QLinearMatMul": _qlinear_matmul,
    "ConvInteger": partial(_integer, float_readers.conv),
    "MatMulInteger": partial(_integer, float_readers.matmul),
    "Add": _add,
    "Cast": _cast,
}
CONTRIB_READERS: dict[str, Callable[[Call], None]] = {
    **{op_type: partial(_contrib, op) for op, op_type in {**CONTRIB, "mean": "QLinearGlobalAveragePool"}.items()},
    **{op_type: READERS[op_type] for op_type in ("QuantizeLinear", "DequantizeLinear", "QLinearConv")},
    "QGemm": _qgemm,
    "QLinearConcat": _qlinear_concat,
}
