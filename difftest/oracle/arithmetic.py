"""The arithmetic that each kind of target declares. Nothing else widens a bound."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from difftest.graph import Graph
from difftest.npu.activation import NEVER_RESCALED, TABLES
from difftest.npu.hardware import Hardware
from difftest.ops import OPERATORS, conv
from difftest.oracle import shortcuts, slack
from difftest.oracle.deviation import Shortcut
from difftest.oracle.floating import floating_point
from difftest.oracle.shortcuts import Optimizer
from difftest.oracle.site import Rule, Site

Kernels = Mapping[str, tuple[Rule, ...]]
"""A family of integer kernels: for each operator, the errors that add up in it."""


@dataclass(frozen=True, eq=False)
class Arithmetic:
    """Float32, or any of the families in `kernels`: a runtime chooses per node.

    With an `emulated` profile, a node that runs on that NPU must give the emulator's very bits.
    """

    kernels: tuple[Kernels, ...] = ()
    optimizers: tuple[Optimizer, ...] = ()
    emulated: Hardware | None = None

    def slack(self, site: Site) -> Any:
        widest = 0.0
        if self.kernels and site.is_integer:
            for family in self.kernels:
                widest = np.maximum(widest, sum(rule(site) for rule in family.get(site.node.op, ())))
        return floating_point(site) + widest

    def shortcuts(self, graph: Graph) -> list[Shortcut]:
        return list(dict.fromkeys(shortcut for optimizer in self.optimizers for shortcut in optimizer(graph)))


_RESCALING = ("batch_matmul", "mul", "prelu", "quantize", "relu", "relu6", "clip", "leaky_relu", "abs", "sum")

_FIXED_POINT: Kernels = {
    **dict.fromkeys(("add", "sub"), (slack.shifted_add,)),
    "squared_difference": (slack.shifted_difference,),
    "log_softmax": (slack.summed_powers, slack.tabled_logarithm),
}
_LITERT: Kernels = {
    **_FIXED_POINT,
    **dict.fromkeys(_RESCALING, (slack.double_rounding,)),
    **dict.fromkeys(conv.OPERATORS, (slack.double_rounding, slack.wide_only(slack.short_multiplier(16)))),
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
_XNNPACK_ARM: Kernels = dict.fromkeys(conv.WEIGHTED, (slack.sixteen_bit_requantization,))
_ONNXRUNTIME = (shortcuts.merged_pairs, shortcuts.quantized_weights)
_OPENVINO = (
    shortcuts.fused_post_ops,
    shortcuts.unrounded_requantizes,
    shortcuts.near_identities,
    shortcuts.integer_averages,
    shortcuts.stripped_wide_pairs,
)
_ANY_OPTIMIZER = (
    *_ONNXRUNTIME,
    shortcuts.limited(shortcuts.fused_post_ops),
    shortcuts.unrounded_requantizes,
    shortcuts.near_identities,
    shortcuts.integer_averages,
    shortcuts.limited(shortcuts.stripped_wide_pairs),
)
"""For a runtime that is not known. It may lose a rounding only where that hardly changes what the model computes."""

ARITHMETICS = {
    "float32": Arithmetic(),
    "onnxruntime": Arithmetic(optimizers=_ONNXRUNTIME),
    "litert": Arithmetic((_LITERT,)),
    "litert-optimized": Arithmetic((_LITERT, _OPTIMIZED)),
    "xnnpack": Arithmetic((_LITERT, _OPTIMIZED, _XNNPACK)),
    "litert-optimized-arm": Arithmetic((_LITERT, _OPTIMIZED, _OPTIMIZED_ARM)),
    "xnnpack-arm": Arithmetic((_LITERT, _OPTIMIZED, _XNNPACK, _OPTIMIZED_ARM, _XNNPACK_ARM)),
    "ethos-u": Arithmetic((_LITERT,)),
    "openvino": Arithmetic(optimizers=_OPENVINO),
    "widest": Arithmetic((_LITERT, _OPTIMIZED, _XNNPACK, _OPTIMIZED_ARM, _XNNPACK_ARM), _ANY_OPTIMIZER),
}


def on_processor(name: str, machine: str | None) -> Arithmetic:
    """The built-in arithmetic `name` on a processor that `platform.machine()` calls `machine`.

    None is a processor that is not known, as for a board or a dump. It gets the slack of the Arm kernels too.
    """
    if machine is None or machine.lower().startswith(("arm", "aarch")):
        return ARITHMETICS.get(f"{name}-arm", ARITHMETICS[name])
    return ARITHMETICS[name]


def of_hardware(hardware: Hardware, exact: bool = False) -> Arithmetic:
    """Follows from the profile alone: a planted fault never widens it."""
    own = {**_FIXED_POINT, "resize_bilinear": (slack.eleven_bit_weights,), "softmax": (slack.summed_powers,)}
    if hardware.methods == "litert":
        own |= {op: _LITERT[op] for op in ("resize_bilinear", "hard_swish", "abs")}
        own["rsqrt"] = (slack.twenty_bit_root,)
    family = {}
    for op in OPERATORS:
        rounding, rules = hardware.rounding_of(op), list(own.get(op, ()))
        if op in TABLES:
            rules.append(slack.interpolated_table(hardware))
        if op not in NEVER_RESCALED or (op, hardware.methods) == ("abs", "litert"):
            if rounding == "double" and op not in own:
                rules.append(slack.folded_count if op == "mean" else slack.double_rounding)
            rules += [slack.truncation] if rounding == "truncate" else []
            rules += [slack.short_multiplier(hardware.multiplier_bits)] if hardware.multiplier_bits < 32 else []
        family[op] = tuple(rules)
    return Arithmetic((family,), emulated=hardware if exact else None)
