"""How to read the errors of LiteRT."""

from dataclasses import replace

from difftest.adapters.error_rules import ErrorRules

TFLITE_DECLINES = (
    r"(?i)not (currently |yet )?supported",
    r"(?i)unsupported (by op|(data )?type|op)",
    r"(?i)only (currently )?supports",
    r"(?i)only [\w ,/]+? supported",  # a kernel's own statement of what it takes
    r"type == kTfLite\w+[^.]*? was not true",  # the list of a kernel's types
    r"->type != (kTfLite|input->type \(INT4)",  # the type that it wants in an operand
    r"Didn't find op for builtin opcode",
)

DECLINES = (*TFLITE_DECLINES, r"Encountered unresolved custom op")

RULES = ErrorRules(
    # A delegate declines a node by leaving it to the CPU, so its failure on one that it took is no refusal. Its name
    # has small letters, as otherwise only a missing custom or TensorFlow operator's has.
    never_declines=(r"(?s)^(?!.*unresolved custom op).*Node number \d+ \((?!Flex)[^)]*[a-z][^)]*\) failed to",),
    # Only a delegate prints, and also about nodes that it merely leaves to the CPU.
    printed_reason_may_decline=False,
    shared_checks=("no_integer_overflow_from_quantization", "output_multiplier_exponent <= "),
)

DELEGATE_RULES = replace(RULES, reason_is_printed=True)
