"""How to read the errors of TVM."""

from difftest.adapters.error_rules import ErrorRules

DECLINES = (
    r"^Op(NotImplemented|AttributeUnImplemented)",  # its classes for a missing operator, and a missing option
    r"^NotImplementedError",
    r"is not supported yet",  # a stated limit, as on blocked scales
    r"Unsupported \w+ datatype[\w :]*'u?int4",  # and on 4-bit tensors
)

RULES = ErrorRules(text_names_the_cause=True)
