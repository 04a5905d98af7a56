"""Counts how much of a model was judged."""

from collections import Counter
from collections.abc import Collection

from difftest.graph import OPAQUE, Graph
from difftest.models.scope import is_waived, is_weight_layer, unjudged
from difftest.results.status import Status
from difftest.runs.coverage import Coverage


def node_counts(graph: Graph, judged: Collection[str], waived: Collection[str]) -> Coverage:
    """Return an undecided coverage with the counts of the graph's nodes. `judged` names those judged by bounds."""
    unknown = Counter(node.label for node in graph.nodes if node.op == OPAQUE)
    waived_ops = Counter(node.label for node in graph.nodes if is_waived(node, waived))
    quantized = Counter(node.label for node in unjudged(graph, waived))
    layers = [node.name for node in graph.nodes if is_weight_layer(graph, node)]
    return Coverage(
        Status.UNDECIDED,
        len(graph.nodes),
        unknown.total(),
        weight_layers=len(layers),
        judged_weight_layers=sum(name in judged for name in layers),
        unjudged=dict(quantized.most_common()),
        waived=dict(waived_ops.most_common()),
        unjudged_float=dict((unknown - quantized - waived_ops).most_common()),
    )
