"""Nodes, graphs and cases."""

import re
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple

from difftest.graph.dtype import OTHER, Array
from difftest.graph.tensor import Tensor

Values = Mapping[str, Array]
"""Stored values by tensor name. Each array has a leading axis with one entry per set of inputs, a *sample*."""

OPAQUE = "opaque"
"""The operator of a node whose meaning is not known. Its attribute `name` is the file's name for it.

It lists only its computed inputs. Three more attributes are there when they are true: it is `quantized` by its name or
its constants, it has `weights`, and the shapes of its outputs are `dynamic`.
"""


class Defect(StrEnum):
    """A way to make a model file invalid on purpose. `formats/defects.py` describes each."""

    MISSING_SCALE = "missing_scale"
    ZERO_SCALE = "zero_scale"
    NAN_SCALE = "nan_scale"
    WIDE_ZERO_POINT = "wide_zero_point"
    SCALE_COUNT = "scale_count"
    SCALE_AXIS = "scale_axis"
    SHORT_WEIGHTS = "short_weights"
    SHORT_BIAS = "short_bias"
    MISSING_OPERAND = "missing_operand"


@dataclass(frozen=True)
class Node:
    """One operator applied to tensors. It means `store(f(real inputs))`.

    `spelling` holds flags that change how a format writes the node, never its meaning. With a `defect`, the exporter
    spoils the node in the file that it writes. The graph itself stays valid.
    """

    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attrs: Mapping[str, Any] = field(default_factory=dict)
    spelling: frozenset[str] = frozenset()
    defect: Defect | None = None

    @property
    def name(self) -> str:
        """The name of its first output, which also identifies the node."""
        return self.outputs[0]

    @property
    def label(self) -> str:
        """The operator's name as users see it. For an opaque node that is the name in the model file."""
        return self.attrs["name"] if self.op == OPAQUE else self.op

    @property
    def plain_label(self) -> str:
        """The label, with each character that is unsafe in a file name or a heading replaced by `_`."""
        return re.sub(r"\W", "_", self.label, flags=re.ASCII)

    def with_attrs(self, **attrs: Any) -> "Node":
        """A copy of the node with these attributes changed."""
        return replace(self, attrs={**self.attrs, **attrs})


@dataclass(frozen=True)
class Spelling:
    """How the whole graph is written in a format. The default is the plainest."""

    opset: int = 19
    flags: frozenset[str] = frozenset()


class Setting(NamedTuple):
    """An option of a runtime's compiler, such as `codegen=quick`. A runtime ignores the settings of others."""

    key: str
    value: str

    def __str__(self) -> str:
        return f"{self.key}={self.value}"


@dataclass(frozen=True, eq=False)
class Graph:
    """Tensors, and nodes in execution order. `spelling` says how to write it, and `settings` how to compile it."""

    tensors: Mapping[str, Tensor]
    nodes: tuple[Node, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    spelling: Spelling = Spelling()
    settings: frozenset[Setting] = frozenset()

    @property
    def ops(self) -> list[str]:
        """The operator of each node, in execution order."""
        return [node.op for node in self.nodes]

    @cached_property
    def producers(self) -> Mapping[str, Node]:
        """The node that writes each computed tensor, by the tensor's name."""
        return {name: node for node in self.nodes for name in node.outputs}

    @cached_property
    def positions(self) -> Mapping[str, int]:
        """Each node's index in `nodes`, by the node's name."""
        return {node.name: position for position, node in enumerate(self.nodes)}

    @cached_property
    def consumers(self) -> Mapping[str, list[Node]]:
        """The nodes that read each tensor, in execution order, by the tensor's name."""
        readers: dict[str, list[Node]] = {name: [] for name in self.tensors}
        for node in self.nodes:
            for name in dict.fromkeys(node.inputs):
                readers.setdefault(name, []).append(node)
        return readers

    @cached_property
    def dynamic_tensors(self) -> frozenset[str]:
        """The tensors whose shapes may depend on the inputs' values."""
        found: set[str] = set()
        for node in self.nodes:
            if node.attrs.get("dynamic") or not found.isdisjoint(node.inputs):
                found.update(node.outputs)
        return frozenset(found)

    def inputs_of(self, node: Node) -> list[Tensor]:
        return [self.tensors[name] for name in node.inputs]

    def outputs_of(self, node: Node) -> list[Tensor]:
        return [self.tensors[name] for name in node.outputs]

    def with_tensors(self, *tensors: Tensor) -> "Graph":
        """A copy of the graph with these tensors added, or in place of those with the same names."""
        return replace(self, tensors={**self.tensors, **{tensor.name: tensor for tensor in tensors}})

    def with_node(self, old: Node, new: Node) -> "Graph":
        """A copy of the graph with `new` in place of `old`."""
        return replace(self, nodes=tuple(new if node is old else node for node in self.nodes))

    def exposed(self) -> "Graph":
        """The same graph with every computed tensor as an output, if NumPy has its type."""
        shown = []
        for name in self.producers:
            tensor = self.tensors[name]
            if name in self.outputs or not (tensor.type.is_sub_byte or tensor.dtype == OTHER):
                shown.append(name)
        return replace(self, outputs=tuple(shown))

    def cone(self, last: Iterable[Node], known: Container[str]) -> list[Node]:
        """Collect the nodes in `last` and all that they depend on, in execution order.

        The search goes no further back than the tensors in `known`.
        """
        found: dict[str, Node] = {}
        pending = list(last)
        while pending:
            node = pending.pop()
            if node.name not in found:
                found[node.name] = node
                pending += [
                    self.producers[name] for name in node.inputs if name in self.producers and name not in known
                ]
        return sorted(found.values(), key=lambda node: self.positions[node.name])

    def window(self, nodes: Iterable[Node]) -> "Graph":
        """Cut out the subgraph that has only `nodes`.

        What they read from the rest becomes an input. What none of them reads becomes an output, and outputs stay so.
        """
        kept = tuple(nodes)
        read = dict.fromkeys(name for node in kept for name in node.inputs)
        written = dict.fromkeys(name for node in kept for name in node.outputs)
        return Graph(
            {name: self.tensors[name] for name in (*read, *written)},
            kept,
            tuple(name for name in read if name not in written and self.tensors[name].data is None),
            tuple(name for name in written if name not in read or name in self.outputs),
            self.spelling,
            self.settings,
        )


@dataclass(frozen=True, eq=False)
class Case:
    """A graph and the samples to run it on, in order."""

    graph: Graph
    inputs: Values

    @property
    def samples(self) -> int:
        """The number of sets of inputs."""
        return len(next(iter(self.inputs.values())))

    @staticmethod
    def fed(graph: Graph, values: Values) -> "Case":
        """Make a case of `graph` with its inputs taken from `values`, which may hold other tensors too."""
        return Case(graph, {name: values[name] for name in graph.inputs})

    def sample(self, index: int) -> "Case":
        """The same case with only one of its sets of inputs."""
        return Case(self.graph, {name: values[index : index + 1] for name, values in self.inputs.items()})
