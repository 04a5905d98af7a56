"""How to read the errors of Arm NN."""

from difftest.adapters.error_rules import ErrorRules
from difftest.graph import Graph


def _has_rank_0(graph: Graph) -> bool:
    return any(not tensor.shape for tensor in graph.tensors.values())


DECLINES = (
    r"error: Operator not supported\.",
    r"error: Unsupported data type",
    r"is not supported on any preferred backend",  # after the back end's reason
    r"Input tensors with rank greater than 4 are not supported",
    r"parser only supports 1 subgraph",
    r"doesn't supp+ort fused activation",  # its parser spells it with three p's
    r"Unexpected datatype when creating const tensor: QSymm16",  # its parser reads no 16-bit constant
    r"Operator code . is out of range",  # an operator that is newer than its schema
    r"inputs.size\(\) = 4 is not valid, not in \{3\}\. +at function ParseTransposeConv",  # and so is its bias
    r"Input tensor must have 2 or 4 dimensions",  # a stated limit of its fully connected layer
)

RULES = ErrorRules(
    declines_if={
        r"numDimensions must be greater than 0": _has_rank_0,
        r"Unspecified dimension while using": _has_rank_0,
    },
    text_names_the_cause=True,
)
