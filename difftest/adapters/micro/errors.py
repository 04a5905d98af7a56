"""How to read the errors of TensorFlow Lite Micro."""

from difftest.adapters.error_rules import ErrorRules
from difftest.adapters.litert import errors as litert
from difftest.graph import Graph


def _mirrors_another_type(graph: Graph) -> bool:
    """Whether a MIRROR_PAD has a type for which TFLite Micro has no branch."""
    types = {graph.tensors[node.name].dtype for node in graph.nodes if node.label.lower() == "mirror_pad"}
    return bool(types - {"float32", "int8"})


DECLINES = (
    *litert.TFLITE_DECLINES,
    r"Failed to get registration from op code",
    r"Output type is \w+, requires float",
    r"input dim should not exceed",
)

RULES = ErrorRules(
    declines_if={
        r":\sNode MIRROR_PAD \(number \w+\) failed to invoke": _mirrors_another_type,
    },
    reason_is_printed=True,
    printed_after_reason=(r"Node \w+ \(number \w+\) failed to", r"Failed to get registration from op code"),
    shared_checks=litert.RULES.shared_checks,
)
