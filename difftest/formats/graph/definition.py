"""Declares difftest's own form of a graph as a format."""

from collections.abc import Collection

from difftest.formats.base import Format
from difftest.graph import Graph, stored
from difftest.ops import OPERATORS


class OwnGraph(Format):
    """The JSON of case.json. It has no `files`, since every finding holds case.json anyway."""

    name = "graph"
    title = "case.json"
    description = "a stored case"
    is_readable = False

    @property
    def operators(self) -> Collection[str]:
        return OPERATORS.keys()

    def write(self, graph: Graph) -> bytes:
        return stored.encode(graph)


FORMAT = OwnGraph()
