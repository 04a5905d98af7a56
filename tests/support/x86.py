"""Keeps tests independent of this CPU's instruction set."""

from dataclasses import replace

from difftest.ops import operator_of


def for_any_x86(case):
    """Make 8-bit weights small and even. Without VNNI, kernels add pairs of products in 16 bits, or halve weights."""
    graph = case.graph
    weights = [graph.inputs_of(node)[1] for node in graph.nodes if operator_of(node).has_weights]
    offsets = {"int8": 0, "uint8": 64}
    small = [replace(w, data=w.data // 4 * 2 + offsets[w.dtype]) for w in weights if w.dtype in offsets]
    return replace(case, graph=graph.with_tensors(*small))
