"""How to read the errors of OpenVINO."""

from difftest.adapters.error_rules import ErrorRules

DECLINES = (
    r"No conversion rule found",
    r"No translator found",
    r"doesn't support case when",  # stated limits on blocks
    r"must be divisible by the block size",
    r"dtype is supported only for",  # and on 4-bit tensors
)

RULES = ErrorRules(text_names_the_cause=True)
