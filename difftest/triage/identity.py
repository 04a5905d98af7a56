"""Derives a failure's signature, which decides whether it is minimized again. `bugs/` decides what it belongs to."""

import numpy as np
from msgspec.structs import replace

from difftest.adapters.target import Target
from difftest.execution.result import RunResult
from difftest.execution.tester import Tester
from difftest.features import required_features
from difftest.formats import FORMATS
from difftest.graph import Case, Node
from difftest.models.samples import random_values
from difftest.oracle.patterns import TRUNCATES
from difftest.results.status import Kind
from difftest.store.finding import Signature


def signature_of(target: Target, failure: RunResult) -> Signature:
    """Return the signature that a failure has as it is. An invalid case is known by its defect."""
    assert failure.kind
    graph, rules = failure.case.graph, target.definition.error_rules
    if failure.kind in (Kind.COMPILE_ERROR, Kind.RUN_ERROR) and rules.text_names_the_cause:
        return Signature(target.name, failure.kind, failure.title, ())
    if shared := next((text for text in rules.shared_checks if text in failure.title), None):
        return Signature(target.name, failure.kind, shared, ())
    ops = () if failure.prepared.defect else tuple(_operator_name(node, target.format) for node in graph.nodes)
    return Signature(target.name, failure.kind, failure.title, ops, required_features(graph), failure.error_pattern)


def final_signature(tester: Tester, failure: RunResult) -> Signature:
    """Return the signature under which a minimized failure is filed. Its error pattern must hold on more inputs."""
    signature = signature_of(tester.target, failure)
    return replace(signature, error_pattern=_proven_pattern(tester, failure)) if signature.error_pattern else signature


def _proven_pattern(tester: Tester, failure: RunResult) -> str:
    """Return the error pattern that also explains the target's results on many more inputs, or else "".

    Those are random inputs, and fractions of the failing ones, which are less likely to saturate. A wrong limit is
    one value, which any error may miss by a step, so that pattern counts only in a lone quantize.
    """
    case, rng = failure.case, np.random.default_rng(0)
    count = 4 if tester.target.device else 32
    inputs = {}
    for name, values in case.inputs.items():
        x = case.graph.tensors[name]
        nearby = x.store(x.real(values[-1:]) * rng.uniform(0, 1.5, (count, *x.shape)))
        inputs[name] = np.concatenate([values, nearby, random_values(rng, case.graph, x, count)])
    wrong = tester.run_and_judge(failure.prepared.like(Case(case.graph, inputs))).wrong_values
    assert failure.wrong_values
    for pattern in failure.wrong_values.kinds:
        if (pattern == TRUNCATES or case.graph.ops == ["quantize"]) and wrong and wrong.has_pattern(pattern):
            return pattern
    return ""


def _operator_name(node: Node, format: str) -> str:
    """The node's operator, with a prefix if its spelling makes it another one in this format, such as QLinearConv."""
    prefixes = [
        flag for flag in ("integer", "qlinear") if flag in node.spelling and flag in FORMATS[format].spelling_flags
    ]
    return "_".join([*prefixes, node.plain_label])
