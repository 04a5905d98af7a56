"""Former names of what `PORTABLE` and constraints.py now provide."""

from difftest.formats import PORTABLE
from difftest.formats.constraints import BIAS_LIMIT, activations, bias_scales, has_accumulator_scale
from difftest.formats.tflite.constraints import FLOAT_ONLY
from difftest.ops import operators_where

__all__ = ["BIAS_LIMIT", "FLOAT_ONLY", "KEEPS_PARAMETERS", "activations", "bias_scales", "has_accumulator_scale"]

KEEPS_PARAMETERS = frozenset(operators_where(lambda op: op.keeps_parameters))
NEAREST_ROUNDING = PORTABLE.nearest_rounding
bias_type = PORTABLE.bias_type
fixed_parameters = PORTABLE.fixed_parameters
has_kernel = PORTABLE.has_kernel
is_portable = PORTABLE.allows
