"""The settings of a target that runs on TensorFlow Lite Micro, and how to read its errors."""

from collections.abc import Callable
from typing import ClassVar, Literal

from difftest.adapters.base import Definition
from difftest.adapters.litert.definition import TFLITE_DECLINES, LiteRT
from difftest.graph import Graph


def _mirrors_another_type(graph: Graph) -> bool:
    """Whether a MIRROR_PAD has a type for which TFLite Micro has no branch."""
    types = {graph.tensors[node.name].dtype for node in graph.nodes if node.label.lower() == "mirror_pad"}
    return bool(types - {"float32", "int8"})


class Micro(Definition, tag="micro", kw_only=True, frozen=True):
    packages = ("tflite-micro",)
    declines = (
        *TFLITE_DECLINES,
        r"Failed to get registration from op code",
        r"Output type is \w+, requires float",
        r"input dim should not exceed",
    )
    declines_if: ClassVar[dict[str, Callable[[Graph], bool]]] = {
        r":\sNode MIRROR_PAD \(number \w+\) failed to invoke": _mirrors_another_type,
    }
    passes_on = (r"Node \w+ \(number \w+\) failed to", r"Failed to get registration from op code")
    shared_checks = LiteRT.shared_checks
    lacks = ("uint8",)
    complains_in_log = True

    format: Literal["tflite"] = "tflite"

    def default_arithmetic(self) -> str:
        return "litert"
