"""How to read the errors of Vela, and of the emulator that runs its output."""

from difftest.adapters.error_rules import ErrorRules

DECLINES = (r"^Unsupported",)

RULES = ErrorRules(
    target_errors=(r"^VelaError", r"^StreamFault"),
    shared_checks=(
        "a DMA goes out of bounds",
        "no operator of the compiled model writes",
        "shape must match the OFM's shape",
    ),
)
