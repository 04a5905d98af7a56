"""Applies edits that have explained earlier failures to a new one, to see whether they account for it too."""

from collections.abc import Collection, Iterator

import numpy as np

from difftest.explain.edits import edits_of
from difftest.explain.evidence import Evidence
from difftest.explain.fitted_edits import edit_with_number, refitted_edits
from difftest.explain.simulate import Edit, simulate, step_of
from difftest.graph import Array

_LEAST_PREDICTED = 0.9
_MOST_AT_ONCE = 3


def predicts(names: Collection[str], evidence: Evidence) -> bool:
    """Whether the edits of these names predict nearly all wrong values: one alone, or a few of them at once.

    Where there are gross errors, only those count.
    """
    wanted = evidence.gross if evidence.is_gross else evidence.wrong
    predicted = np.zeros(sum(mask.sum() for mask in wanted.values()), bool)

    def attempt(edits: dict[str, Edit]) -> Array | None:
        """The wrong values that these edits predict. None if they make no difference to this case."""
        values = simulate(evidence.case, edits, evidence.actual)
        if values is None or not evidence.is_illegal(values):
            return None
        return np.concatenate([evidence.matches(name, values)[mask] for name, mask in wanted.items()])

    candidates = list(edits_named(names, evidence))
    chosen: dict[str, Edit] = {}
    for _ in range(_MOST_AT_ONCE):
        results = []
        for node, edit in candidates:
            edits = {**chosen, node: chosen[node].and_also(edit) if node in chosen else edit}
            if (hits := attempt(edits)) is not None:
                results.append((hits, edits, (node, edit)))
        if not results:
            return False
        results.sort(key=lambda result: -(predicted | result[0]).sum())
        predicted, chosen = predicted | results[0][0], results[0][1]
        if predicted.mean() >= _LEAST_PREDICTED:
            return True
        candidates = [candidate for _, _, candidate in results[1:]]
    return False


def edits_named(names: Collection[str], evidence: Evidence) -> Iterator[tuple[str, Edit]]:
    """Each of the named edits, with the name of each node to which it applies."""
    graph = evidence.case.graph
    numbered = list(filter(None, map(edit_with_number, names)))
    for node in graph.nodes:
        step = step_of(graph, node, node.name, evidence.exact, evidence.actual)
        for edit in (*edits_of(step, is_inner=node.name not in graph.outputs), *refitted_edits(step), *numbered):
            if edit.name in names:
                yield node.name, edit
