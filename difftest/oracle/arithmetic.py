"""The arithmetic that each kind of target declares. Nothing else widens a bound."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from difftest.graph import Graph
from difftest.npu.hardware import Hardware
from difftest.ops import OPERATORS, conv
from difftest.oracle import shortcuts, slack
from difftest.oracle.shortcuts import Shortcut
from difftest.oracle.slack import Rule, Site

Kernels = Mapping[str, tuple[Rule, ...]]
"""A family of integer kernels: for each operator, the errors that add up in it."""


@dataclass(frozen=True, eq=False)
class Arithmetic:
    """Float32, or any of the families in `kernels`: a runtime chooses per node."""

    kernels: tuple[Kernels, ...] = ()
    optimizers: tuple[Callable[[Graph], Iterable[Shortcut]], ...] = ()

    def slack(self, site: Site) -> Any:
        widest = 0.0
        if self.kernels and site.is_integer:
            for family in self.kernels:
                widest = np.maximum(widest, sum(rule(site) for rule in family.get(site.node.op, ())))
        return slack.float32(site) + widest

    def shortcuts(self, graph: Graph) -> list[Shortcut]:
        return list(dict.fromkeys(shortcut for optimizer in self.optimizers for shortcut in optimizer(graph)))


_RESCALING = (*conv.OPERATORS, "mul", "prelu", "quantize", "relu", "relu6")

_LITERT: Kernels = {
    **dict.fromkeys(_RESCALING, (slack.double_rounding,)),
    **dict.fromkeys(("add", "sub"), (slack.shifted_add,)),
    "softmax": (slack.summed_powers,),
}
_XNNPACK: Kernels = {
    "quantize": (slack.eight_bit_multiplier,),
    **dict.fromkeys(("add", "sub"), (slack.twenty_bit_multipliers,)),
}
_ONNXRUNTIME = (shortcuts.merged_pairs, shortcuts.quantized_weights)
_OPENVINO = (shortcuts.fused_post_ops, shortcuts.near_identities)

ARITHMETICS = {
    "float32": Arithmetic(),
    "onnxruntime": Arithmetic(optimizers=_ONNXRUNTIME),
    "litert": Arithmetic((_LITERT,)),
    "xnnpack": Arithmetic((_LITERT, _XNNPACK)),
    "openvino": Arithmetic(optimizers=_OPENVINO),
    "widest": Arithmetic((_LITERT, _XNNPACK), (*_ONNXRUNTIME, *_OPENVINO)),
}


def of_hardware(hardware: Hardware) -> Arithmetic:
    """Follows from the profile alone: a planted fault never widens it."""
    family: dict[str, tuple[Rule, ...]] = {"softmax": (slack.summed_powers,)}
    for op in OPERATORS.keys() - {"softmax", "logistic", "average_pool_2d"}:
        rounding, adds = hardware.rounding_of(op), op in ("add", "sub")
        rules: list[Rule] = [slack.shifted_add] if adds else [slack.double_rounding] if rounding == "double" else []
        rules += [slack.truncation] if rounding == "truncate" else []
        rules += [slack.short_multiplier(hardware.multiplier_bits)] if hardware.multiplier_bits < 32 else []
        family[op] = tuple(rules)
    return Arithmetic((family,))
