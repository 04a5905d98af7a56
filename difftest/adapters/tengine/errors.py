"""How to read the errors of Tengine."""

from difftest.adapters.error_rules import ErrorRules

DECLINES = (
    r"(Input|Output) (data type|softmax axis|slice axis) -?\d+ not to be supported",
    r"serializer: cannot find op loader",
    r"Case not support",  # the shapes that its elementwise kernel takes
    r"unsupported dim num",
    r"resize type \d+ not support",
    r"another mode dose not support",  # of padding
    r"dims num is not 4, not support",
)

RULES = ErrorRules(
    reason_is_printed=True,
    printed_after_reason=(
        r"\w+: failed to (reshape|prerun|run) node",
        r"run subgraph \d+ error",
        r"Tengine (FATAL: Infer node|Fatal: Pre-run subgraph)",
        r"Tengine: (Infer shape of graph|Scheduler\(\w+\) prerun) failed",
    ),
)
