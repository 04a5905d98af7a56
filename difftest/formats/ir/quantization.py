"""Reads the two ways in which an IR quantizes: FakeQuantize, and integer weights that are converted and scaled."""

import numpy as np

from difftest.formats.ir.call import Call
from difftest.graph import Array, Quantization, Shape, Tensor
from difftest.ops.operator import require


def _along_one_axis(values: Array, shape: Shape) -> tuple[Array, int | None]:
    """Flatten values that broadcast to `shape`. Returns the vector, and the axis along which they vary or None."""
    padded = (1,) * (len(shape) - values.ndim) + values.shape
    axes = [axis for axis, length in enumerate(padded) if length > 1]
    require(len(axes) <= 1, "its ranges vary along several axes")
    return values.ravel(), axes[0] if axes else None


def fake_quantize(call: Call) -> None:
    """Read a FakeQuantize as a quantize and a dequantize, or as a quantized constant if its input is constant."""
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
        values, low, high = (np.asarray(each, np.float32) for each in (x.real_data[0], low, high))  # as OpenVINO does
        steps = np.rint((np.clip(values, low, high) - low) / (high - low) * np.float32(levels - 1)) + first
        call.define(like, data=steps.astype(like.dtype))
        return
    require(np.array_equal(low, out_low) and np.array_equal(high, out_high), "its input and output ranges differ")
    call.add("dequantize", [call.assembler.add("quantize", [x], [like])])


def convert(call: Call) -> None:
    """Read a Convert. An 8-bit constant that becomes float stays quantized, with the scale 1."""
    x = call.inputs[0]
    if x.data is not None and x.dtype in ("int8", "uint8") and call.outputs[0].is_float:
        call.define(x, quantization=x.quantization or Quantization((1.0,), (0,)))
    elif x.data is not None and (x.quantization or (x.is_float and call.outputs[0].is_float)):
        call.define(x)
    else:
        call.add("cast")


def decompress(op: str, call: Call) -> None:
    """Read a Subtract or a Multiply. One that gives integer weights their zero point or scale leaves them quantized."""
    if quantization := _decompressed(op, call):
        call.define(call.inputs[0], quantization=quantization)
    else:
        call.add(op)


def _decompressed(op: str, call: Call) -> Quantization | None:
    """The weights' quantization with the second operand as zero point or scale, or None if it is not such a layer."""
    x, other = call.inputs
    own = x.quantization
    if x.data is None or other.data is None or own is None:
        return None
    if set(own.scale) != {1.0} or call.outputs[0].shape != x.shape:
        return None
    values = call.constant(1)
    if sum(length > 1 for length in values.shape) > 1:
        return None
    vector, axis = _along_one_axis(values, x.shape)
    if None not in (axis, own.axis) and axis != own.axis:
        return None
    if op == "sub" and not any(own.zero_point) and np.array_equal(vector, x.clamp(np.rint(vector))):
        scales, zeros = np.broadcast_arrays(own.scale, vector)
    elif op == "mul" and vector.min() > 0:
        scales, zeros = np.broadcast_arrays(vector, own.zero_point)
    else:
        return None
    return Quantization(tuple(map(float, scales)), tuple(map(int, zeros)), own.axis if axis is None else axis)


def reshaped(call: Call, x: Tensor, shape: Shape) -> Tensor:
    """Reshape a constant. Per-axis scales move to the first new axis along which they still vary alone.

    If there is no such axis, the result is dequantized to float32.
    """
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
            return Tensor(
                name, "float32", shape, None, x.real_data.astype(np.float32).reshape(shape), from_quantized=True
            )
    return Tensor(name, x.dtype, shape, quantization, x.data.reshape(shape), x.from_quantized)
