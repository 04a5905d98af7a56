"""Computes a case with one node changed."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from difftest.graph import Array, Case, Graph, Node, Tensor, Values
from difftest.ops import OPERATORS
from difftest.ops.evaluate import activate
from difftest.ops.operator import Invalid, require

Stage = Callable[["Step", Array], Array]


def _unchanged(step: "Step", values: Array) -> Array:
    return values


@dataclass(frozen=True)
class Step:
    """The computation of one node, in stages that an edit can replace. The defaults compute it exactly."""

    node: Node
    inputs: tuple[Tensor, ...]

    values: tuple[Array, ...]
    """The stored values of the inputs, constants too. Each has a leading axis of samples."""

    output: Tensor
    """The output that is being computed. A node with several has a step for each."""

    observed: Array | None = None
    """What the target stored in that output, if it is one of the graph's. An edit may fit a number to it."""

    compute: Callable[["Step"], Array] = lambda step: step.meaning(*step.reals)
    """Gives the real result, before any fused activation."""

    adjust: Stage = _unchanged
    """Changes that real result."""

    limit: Stage = lambda step, real: activate(step.node, real)
    """Applies the fused activation."""

    round: Stage = lambda step, steps: step.output.type.round(steps)
    """Rounds the result, which is in the output's steps and without its zero point."""

    fit: Stage = lambda step, steps: step.output.clamp(steps + step.output.zero_point)
    """Adds the zero point to the rounded result, and makes that fit the output's type."""

    @property
    def reals(self) -> list[Array]:
        return [x.real(values) for x, values in zip(self.inputs, self.values)]

    def meaning(self, *reals: Array) -> Array:
        """Apply the node's operator to these real inputs. Raises Invalid if its options do not fit their shapes."""
        operator = OPERATORS[self.node.op]
        if operator.on_stored_values:
            return self.output.real(self.inputs[0].steps(reals[0]))
        operator.shapes(self.node.attrs, *(real.shape[1:] for real in reals))
        return operator.meaning(self.node.attrs, *reals)[self.node.outputs.index(self.output.name)]

    def with_input(self, position: int, tensor: Tensor | None = None, values: Array | None = None) -> "Step":
        """Return the step with one input's parameters, or its stored values, replaced."""
        inputs, stored = list(self.inputs), list(self.values)
        if tensor is not None:
            inputs[position] = tensor
        if values is not None:
            stored[position] = values
        return replace(self, inputs=tuple(inputs), values=tuple(stored))

    def without_limits(self) -> "Step":
        """Return the step without its fused activation. For an operator that only clamps, nothing is left of it."""
        step = replace(self, limit=_unchanged)
        return replace(step, compute=lambda step: step.reals[0]) if OPERATORS[self.node.op].clamps else step

    def result(self) -> Array:
        """The stored result, as floats. A result of another shape but the same size is taken element by element."""
        y, real = self.output, self.compute(self)
        require(real[0].size == np.prod(y.shape), "the result has another size")
        real = self.limit(self, self.adjust(self, real.reshape(len(real), *y.shape)))
        if y.is_float:
            return real
        return self.fit(self, self.round(self, real / y.scale))


@dataclass(frozen=True)
class Edit:
    """A change to how a node is computed. It is a rule, so it also applies to the node with other parameters."""

    text: str
    """What the node does, as in "ignored the zero point of its input". It follows "as if OPERATOR"."""

    apply: Callable[[Step], Step]

    is_blunt: bool = False
    """Whether unrelated bugs would fit it alike, as they do "did nothing". It then ties no different operators."""

    is_refitted: bool = False
    """Whether it has a number that is fitted to each run anew. It says less than an edit without one."""

    is_pair: bool = False

    may_be_partial: bool = False
    """Whether it may hold for only some elements. A vector loop and its tail can differ in their arithmetic."""

    implies: str = ""
    """The name of a refitted edit of which this is a special case."""

    @property
    def name(self) -> str:
        """The text without what is particular to one case: "had beta = 1.0", for "had beta = 1.0 (not 0.125)"."""
        return re.sub(r" \(not [^)]*\)", "", self.text)

    def and_also(self, other: "Edit") -> "Edit":
        text = f"{self.text}, and {other.text}"
        return Edit(text, lambda step: other.apply(self.apply(step)), self.is_blunt or other.is_blunt, is_pair=True)


def step_of(graph: Graph, node: Node, output: str, values: Values, observed: Values) -> Step:
    """The exact computation of one of a node's outputs, given the stored `values` of the computed tensors."""
    inputs = tuple(graph.inputs_of(node))
    stored = tuple(np.asarray(values[x.name] if x.data is None else x.data[None], np.float64) for x in inputs)
    return Step(node, inputs, stored, graph.tensors[output], observed.get(output))


def simulate(case: Case, edits: Mapping[str, Edit], observed: Values) -> dict[str, Array] | None:
    """Return every tensor's stored values, with the `edits` applied to the nodes of those names.

    Return None if an edit does not apply to its node, as when it leaves shapes that do not fit together.
    """
    values = dict(case.inputs)
    try:
        with np.errstate(all="ignore"):
            for node in case.graph.nodes:
                for name in node.outputs:
                    step = step_of(case.graph, node, name, values, observed)
                    result = (edits[node.name].apply(step) if node.name in edits else step).result()
                    values[name] = np.broadcast_to(result, (case.samples, *step.output.shape))
    except (Invalid, ValueError):  # NumPy raises the second for shapes that do not broadcast
        return None
    return values
