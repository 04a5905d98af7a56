"""The arithmetic of an NPU, derived from its hardware profile."""

from difftest.adapters.litert.arithmetic import FIXED_POINT, REFERENCE
from difftest.npu.activation import NEVER_RESCALED, TABLES
from difftest.npu.hardware import Hardware
from difftest.ops import OPERATORS
from difftest.oracle import slack
from difftest.oracle.arithmetic import Arithmetic


def of_hardware(hardware: Hardware, exact: bool = False) -> Arithmetic:
    """Return what is legal on this hardware. Only the profile counts, so a planted fault never widens a bound.

    With `exact`, a node that runs on the NPU must give the emulator's very bits.
    """
    own = {**FIXED_POINT, "resize_bilinear": (slack.eleven_bit_weights,), "softmax": (slack.summed_powers,)}
    if hardware.methods == "litert":
        own |= {op: REFERENCE[op] for op in ("resize_bilinear", "hard_swish", "abs")}
        own["rsqrt"] = (slack.twenty_bit_root,)
    family = {}
    for op in OPERATORS:
        rounding, rules = hardware.rounding_of(op), list(own.get(op, ()))
        if op in TABLES:
            rules.append(slack.interpolated_table(hardware))
        if op not in NEVER_RESCALED or (op, hardware.methods) == ("abs", "litert"):
            if rounding == "double" and op not in own:
                rules.append(slack.folded_count if op == "mean" else slack.double_rounding)
            if rounding == "truncate":
                rules.append(slack.truncation)
            if hardware.multiplier_bits < 32:
                rules.append(slack.short_multiplier(hardware.multiplier_bits))
        family[op] = tuple(rules)
    return Arithmetic((family,), emulated=hardware if exact else None)
