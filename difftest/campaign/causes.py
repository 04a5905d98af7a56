"""What makes two failures the same."""

import numpy as np

from difftest.adapters.targets import Target
from difftest.campaign.bench import Trial
from difftest.features import needs
from difftest.graph import OPAQUE, Node
from difftest.ops import evaluate
from difftest.ops.evaluate import exact_of, limits_of
from difftest.results.finding import Signature
from difftest.results.outcome import Kind

RESULT_OVERFLOWS = "a result of 2^30 steps or more does not saturate"
LIMIT_OVERFLOWS = "an activation's limit lies 2^31 steps or more from zero"


def signature_of(target: Target, trial: Trial) -> Signature:
    """An invalid case is known by its defect, and an overflow of int32 is one cause in whatever operator."""
    assert trial.kind
    graph = trial.case.graph
    if trial.kind in (Kind.COMPILE_ERROR, Kind.RUN_ERROR) and target.definition.errors_name_their_cause:
        return Signature(target.name, trial.kind, trial.title, ())
    if overflow := _overflow(trial):
        return Signature(target.name, trial.kind, overflow, ())
    ops = () if trial.subject.defect else tuple(_form(node, target.format) for node in graph.nodes)
    return Signature(target.name, trial.kind, trial.title, ops, needs(graph))


def _form(node: Node, format: str) -> str:
    """In some spellings a node is another ONNX operator."""
    return "_".join([*(sorted(node.spelling & {"qlinear", "integer"}) if format == "onnx" else []), node.op])


def _overflow(trial: Trial) -> str | None:
    """If every wrong element of the first wrong tensor meets it."""
    graph = trial.case.graph
    if trial.verdict is None or trial.layered or OPAQUE in graph.ops:
        return None
    y = graph.tensors[trial.verdict.violations[0].tensor]
    if y.quantization is None:
        return None
    node = graph.producers[y.name]
    if any(2**31 <= abs(limit) / np.max(y.step) < np.inf for limit in limits_of(node)):
        return LIMIT_OVERFLOWS
    unclamped = node.with_attrs(activation="none") if "activation" in node.attrs else node
    steps = np.abs(exact_of(graph, unclamped, evaluate(trial.case))[node.outputs.index(y.name)] / y.scale)
    right = trial.verdict.bounds[y.name].admit(trial.outcome.outputs[y.name])
    return RESULT_OVERFLOWS if (right | (steps >= 2**30)).all() else None
