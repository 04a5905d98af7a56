"""Asks whether the findings of a run account for a wrong result, so that the fuzzer can judge past a known bug."""

from collections.abc import Iterable

from difftest.bugs.sameness import has_size_of
from difftest.execution.result import RunResult
from difftest.explain.replay import predicts
from difftest.explain.search import can_explain
from difftest.features import traits
from difftest.store.clues import Clues
from difftest.triage.examine import edits_in_reach, evidence_of


def accounts_for(own: Clues, others: Iterable[Clues], failure: RunResult) -> bool:
    """Whether a failure that looks like a repeat of one finding has values that its bug could give.

    An explanation must predict them, perhaps together with those of the target's `others` findings. Without one, the
    error must be of a like size, and the case must have the finding's traits. What cannot be told counts as yes.
    """
    evidence = evidence_of(failure)
    if evidence is None or not evidence.fails or not can_explain(failure.case):
        return True
    graph = failure.case.graph
    if not own.edits and has_size_of(own, evidence.relative_error) and set(own.traits) <= set(traits(graph)):
        return True
    if own.edits and predicts(own.edits, evidence):
        return True
    return predicts({*own.edits[:1], *edits_in_reach(others, graph)}, evidence)
