"""The arithmetics that a target's key `arithmetic`, or `--arithmetic`, can name."""

from difftest.adapters.litert.arithmetic import ALL_KERNELS
from difftest.adapters.onnxruntime.arithmetic import OPTIMIZED
from difftest.adapters.openvino import arithmetic as openvino
from difftest.adapters.runtime import runtimes
from difftest.oracle.arithmetic import Arithmetic
from difftest.oracle.shortcuts import limited

_WIDEST = Arithmetic(
    ALL_KERNELS,
    (
        *OPTIMIZED.optimizers,
        limited(openvino.fused_post_ops),
        openvino.unrounded_requantizes,
        openvino.near_identities,
        openvino.integer_averages,
        limited(openvino.stripped_wide_pairs),
    ),
)
"""For a runtime that is not known. It may lose a rounding only where that hardly changes what the model computes."""

ARITHMETICS = {
    "float32": Arithmetic(),
    **{name: arithmetic for runtime in runtimes() for name, arithmetic in runtime.arithmetics.items()},
    "widest": _WIDEST,
}


def on_processor(name: str, machine: str | None) -> Arithmetic:
    """Return the arithmetic `name` for a processor that `platform.machine()` calls `machine`.

    None is a processor that is not known, as for a board or a dump. It gets the slack of the Arm kernels too.
    """
    if machine is None or machine.lower().startswith(("arm", "aarch")):
        return ARITHMETICS.get(f"{name}-arm", ARITHMETICS[name])
    return ARITHMETICS[name]
