"""The exactly rounded value of every tensor of a model, also behind nodes that difftest cannot compute."""

from functools import cached_property

import numpy as np

from difftest.graph import OPAQUE, Array, Case, Tensor, Values
from difftest.models.samples import random_values
from difftest.ops import evaluate


class ExactValues:
    """A case's exactly rounded values, which all its targets share.

    An opaque node has no exact value. Its outputs are those that a target gave earlier, or else random.
    """

    def __init__(self, case: Case) -> None:
        self._case = case
        self._opaque_outputs: dict[str, Array] = {}

    @cached_property
    def values(self) -> Values:
        case, rng = self._case, np.random.default_rng(0)

        def opaque_output(tensor: Tensor) -> Array:
            return self._opaque_outputs.get(tensor.name, random_values(rng, case.graph, tensor, case.samples))

        return evaluate(case, opaque_output)

    def following(self, recorded: Values) -> Values:
        """Return the exact values that follow from one target's `recorded` outputs of the opaque nodes.

        If it did not record all of those, return the shared values.
        """
        opaque = {name for node in self._case.graph.nodes if node.op == OPAQUE for name in node.outputs}
        if not opaque or not opaque <= recorded.keys():
            return self.values
        self._opaque_outputs.update((name, recorded[name]) for name in opaque)
        return evaluate(self._case, lambda tensor: recorded[tensor.name])
