"""The version that LiteRT's converter gives each operator, as its tools/versioning/op_version.cc decides.

Runtimes refuse a version that they do not know, and delegates choose their nodes by it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from difftest.graph import Tensor

_BY_TYPE = {"int16": 3, "int8": 2}

VERSIONS: dict[str, dict[str, int]] = {
    "conv_2d": {"grouped": 6, "int8 by int8": 3, "int8 by int4": 7, "int16": 3},
    "depthwise_conv_2d": {"int8 by int8": 3, "int8 by int4": 7, "int16": 3, "dilated": 2},
    "transpose_conv": {"activation": 4, "bias": 3, "int8 weights": 2},
    "fully_connected": {"int16 by int4": 13, "keep_dims": 5, "int8 by int8": 4, "int8 by int4": 10, "int16": 4},
    "batch_matmul": _BY_TYPE,
    "average_pool_2d": _BY_TYPE,
    "max_pool_2d": _BY_TYPE,
    "add": _BY_TYPE,
    "sub": {"int16": 5, "broadcast at rank 5": 3, "int8": 2},
    "mul": {"int16": 4, "multiplier of 1 or more": 3, "int8": 2},
    "div": {"broadcast at rank 5": 2},
    "maximum": {"int16": 4, "broadcast at rank 5": 3, "int8": 2},
    "minimum": {"int16": 4, "broadcast at rank 5": 3, "int8": 2},
    "squared_difference": {"int8": 2},
    "pow": {},
    "prelu": {},
    "select": {"rank 5": 3},
    "select_v2": {},
    "quantize": {"to int16": 2},
    "dequantize": _BY_TYPE,
    "cast": {"float16": 5, "to float16": 5, "int8": 3, "to int8": 3},
    "abs": {"int16": 3, "int8": 2, "uint8": 2},
    "relu": {"int16": 3, "int8": 2, "uint8": 2},
    "relu6": _BY_TYPE,
    "relu_n1_to_1": {},
    "relu_0_to_1": {},
    "leaky_relu": {"int16": 2},
    "logistic": _BY_TYPE,
    "tanh": _BY_TYPE,
    "hard_swish": {},
    "gelu": {"int8": 2, "uint8": 2},
    "exp": {"int16": 2, "int8": 2},
    "sqrt": {"int16": 2, "int8": 2},
    "rsqrt": _BY_TYPE,
    "neg": {},
    "ceil": {},
    "floor": {},
    "softmax": _BY_TYPE,
    "log_softmax": {"int8": 2},
    "mean": _BY_TYPE,
    "sum": {"int8": 2},
    "reduce_max": _BY_TYPE,
    "reduce_min": _BY_TYPE,
    "arg_max": {"int8": 2},
    "resize_bilinear": {"int16": 4, "half_pixel": 3, "int8": 2},
    "resize_nearest_neighbor": {"int16": 4, "half_pixel": 3, "align_corners": 3, "int8": 2},
    "concatenation": _BY_TYPE,
    "split": {"int16": 4, "int8": 2},
    "split_v": {"int8": 2},
    "reshape": {},
    "transpose": {"int16": 5, "rank 5": 4, "int8": 2},
    "pad": {"rank 5": 4, "int16": 3, "int8": 2},
    "mirror_pad": _BY_TYPE,
    "slice": {"rank 5": 5, "int16": 4, "int8": 2},
    "strided_slice": {"rank 5": 4, "int8": 2},
    "gather": {"int16": 4, "int8": 2},
    "pack": _BY_TYPE,
    "unpack": {"int16": 4, "int8": 2, "uint8": 2},
    "tile": {"int8": 3},
    "depth_to_space": {"int8": 2},
    "space_to_depth": {"int8": 2},
}
"""The first condition that holds gives the version, and otherwise it is 1. Only what the constraints allow is here.

op_version.cc has no rule for a 16-bit convolution or fully_connected with 8-bit weights. These get the version to which
the converter's quantizer raises them, in tools/optimize/operator_property.cc.
"""

_DATA_OPERAND = {"split": 1, "select": 1, "select_v2": 1, "transpose_conv": 2}
_OPTIONS = {
    "activation": "fusedActivationFunction",
    "keep_dims": "keepNumDims",
    "half_pixel": "halfPixelCenters",
    "align_corners": "alignCorners",
}


def version_of(op: str, inputs: Sequence[Tensor | None], y: Tensor, options: Any) -> int:
    """The version of an operator with these operands, in TFLite's order, this first output and these options."""
    conditions = _conditions(op, [tensor for tensor in inputs if tensor], y, options)
    return next((version for condition, version in VERSIONS[op].items() if condition in conditions), 1)


def _conditions(op: str, inputs: Sequence[Tensor], y: Tensor, options: Any) -> set[str]:
    """The names of the conditions in VERSIONS that hold for an operator."""
    x = inputs[_DATA_OPERAND.get(op, 0)]
    holds = {x.dtype: True, f"to {y.dtype}": True, "rank 5": len(x.shape) == 5}
    holds |= {condition: getattr(options, field, False) for condition, field in _OPTIONS.items()}
    if len(inputs) > 1:
        second = inputs[1]
        holds[f"{x.dtype} by {second.dtype}"] = holds[f"{second.dtype} weights"] = True
        holds["broadcast at rank 5"] = x.shape != second.shape and len(y.shape) == 5
    if op == "conv_2d":
        holds["grouped"] = x.shape[3] != second.shape[3]
    elif op == "depthwise_conv_2d":
        holds["dilated"] = (options.dilationHFactor, options.dilationWFactor) != (1, 1)
    elif op == "transpose_conv":
        holds["bias"] = len(inputs) == 4
    elif op == "mul" and y.quantization:
        with np.errstate(all="ignore"):
            multiplier = np.float32(x.scale) * np.float32(second.scale) / np.float32(y.scale)
        holds["multiplier of 1 or more"] = bool(multiplier >= 1)
    return {condition for condition, true in holds.items() if true}
