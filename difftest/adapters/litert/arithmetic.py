"""The legal errors of LiteRT's integer kernels. `oracle/slack.py` has each rule, with its reason."""

from difftest.ops import operators_where
from difftest.oracle import slack
from difftest.oracle.arithmetic import Arithmetic, Kernels

FIXED_POINT: Kernels = {
    **dict.fromkeys(("add", "sub"), (slack.shifted_add,)),
    "squared_difference": (slack.shifted_difference,),
    "log_softmax": (slack.summed_powers, slack.tabled_logarithm),
}


REFERENCE: Kernels = {
    **dict.fromkeys(operators_where(lambda op: op.rescaling), (slack.double_rounding,)),  # unless a row below has it
    **FIXED_POINT,
    **dict.fromkeys(
        operators_where(lambda op: op.sums_products),
        (slack.double_rounding, slack.wide_only(slack.short_multiplier(16))),
    ),
    **dict.fromkeys(("logistic", "tanh"), tuple(map(slack.wide_only, (slack.wide_sigmoid_table, slack.snapped_scale)))),
    **dict.fromkeys(("exp", "gelu"), (slack.wide_only(slack.wide_interpolated_table),)),
    "rsqrt": (slack.twenty_bit_root, slack.wide_only(slack.wide_interpolated_table)),
    "softmax": (slack.summed_powers, slack.wide_only(slack.wide_softmax_table)),
    "mean": (slack.folded_count,),
    "hard_swish": (slack.two_stage_hard_swish,),
    "resize_bilinear": (slack.ten_bit_coordinates,),
}


_OPTIMIZED: Kernels = {"mean": (slack.folded_count, slack.rounded_offset)}


_XNNPACK: Kernels = {
    **dict.fromkeys(("quantize", "leaky_relu"), (slack.eight_bit_multiplier,)),
    **dict.fromkeys(("add", "sub"), (slack.twenty_bit_multipliers,)),
    "resize_bilinear": (slack.eleven_bit_weights,),
}


_OPTIMIZED_ARM: Kernels = {"softmax": (slack.sixteen_bit_powers,)}


_XNNPACK_ARM: Kernels = dict.fromkeys(operators_where(lambda op: op.has_weights), (slack.sixteen_bit_requantization,))


ALL_KERNELS = (REFERENCE, _OPTIMIZED, _XNNPACK, _OPTIMIZED_ARM, _XNNPACK_ARM)

ARITHMETICS = {
    "litert": Arithmetic((REFERENCE,)),
    "litert-optimized": Arithmetic((REFERENCE, _OPTIMIZED)),
    "xnnpack": Arithmetic((REFERENCE, _OPTIMIZED, _XNNPACK)),
    "litert-optimized-arm": Arithmetic((REFERENCE, _OPTIMIZED, _OPTIMIZED_ARM)),
    "xnnpack-arm": Arithmetic(ALL_KERNELS),
}
