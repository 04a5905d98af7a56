"""What makes two failures the same."""

from dataclasses import replace

import numpy as np

from difftest.adapters.target import Target
from difftest.execution.result import RunResult
from difftest.execution.tester import Tester
from difftest.features import required_features
from difftest.graph import INTEGER_RANGE, Case, Node
from difftest.models.samples import random_values
from difftest.ops.evaluate import limits_of
from difftest.oracle.patterns import TRUNCATES, WrongValues
from difftest.results.status import Kind
from difftest.store.finding import Signature
from difftest.triage.diagnosis import remedies

RESULT_OVERFLOWS = "a result of 2^30 steps or more does not saturate"
LIMIT_OVERFLOWS = "an activation's limit lies 2^31 steps or more from zero"
NOT_CLAMPED = "a {}-bit tensor between two nodes is not clamped"
DOES_NOT_SATURATE = "a result beyond the range does not saturate"
_INCIDENTAL = {"contrib", "old-opset", "new-opset", "long-axis"}


def signature_of(target: Target, result: RunResult) -> Signature:
    """Without another run. An invalid case is known by its defect, and an overflow of int32 is one cause everywhere."""
    assert result.kind
    graph = result.case.graph
    if result.kind in (Kind.COMPILE_ERROR, Kind.RUN_ERROR) and target.definition.errors_name_their_cause:
        return Signature(target.name, result.kind, result.title, ())
    if shared := next((text for text in target.definition.shared_checks if text in result.title), None):
        return Signature(target.name, result.kind, shared, ())
    if overflow := _overflow(result):
        return Signature(target.name, result.kind, overflow, ())
    ops = () if result.prepared.defect else tuple(_form(node, target.format) for node in graph.nodes)
    return Signature(target.name, result.kind, result.title, ops, required_features(graph), result.habit)


def cause_of(tester: Tester, result: RunResult) -> Signature:
    """Of a reduced case: with its habit put to the test, and the settings that make it vanish.

    A rewrite that goes wrong on certain needs does so whatever the operators around it, and their options, are.
    """
    signature = replace(signature_of(tester.target, result), remedies=remedies(tester, result))
    if signature.habit:
        signature = replace(signature, habit=_proven_habit(tester, result))
    rewrites = set(signature.remedies).intersection(tester.target.definition.rewrites)
    telling = set(signature.needs) - _INCIDENTAL - {name for node in result.case.graph.nodes for name in node.attrs}
    if rewrites and signature.ops and telling:
        guilty = min(rewrites, key=tester.target.definition.rewrites.index)
        return replace(
            signature, ops=(), needs=tuple(sorted(telling - {"16-bit", "uint8"} or telling)), habit="", guilty=guilty
        )
    return broadened(signature, result)


def broadened(signature: Signature, result: RunResult) -> Signature:
    """Some causes do not depend on the operators around them, and some not on what makes a result large."""
    errors, graph = result.errors, result.case.graph
    if not signature.ops or signature.habit:
        return signature
    if "negative-scale" in signature.needs:  # it is disputed as a whole
        return replace(signature, ops=(), needs=("negative-scale",))
    if errors and (tensor := errors.unclamped_tensor) and not tensor.dtype.endswith("8"):
        return replace(signature, title=NOT_CLAMPED.format(tensor.dtype.lstrip("uint")), ops=(), needs=())
    if errors and len(graph.nodes) == 1 and errors.fails_to_saturate:
        return replace(signature, title=DOES_NOT_SATURATE, needs=tuple(set(signature.needs) & {"16-bit"}))
    return signature


def _proven_habit(tester: Tester, result: RunResult) -> str:
    """On many inputs: random ones, and fractions of the failing ones, which are less likely to saturate.

    A limit is one value, which any error may miss by a step, so that habit counts only in a lone quantize.
    """
    case, rng = result.case, np.random.default_rng(0)
    count, inputs = 4 if tester.target.is_board else 32, {}
    for name, values in case.inputs.items():
        x = case.graph.tensors[name]
        nearby = x.store(x.real(values[-1:]) * rng.uniform(0, 1.5, (count, *x.shape)))
        inputs[name] = np.concatenate([values, nearby, random_values(rng, case.graph, x, count)])
    errors = tester.run_and_judge(result.prepared.like(Case(case.graph, inputs))).errors
    assert result.errors
    possible = [habit for habit in result.errors.kinds if habit == TRUNCATES or case.graph.ops == ["quantize"]]
    return next((habit for habit in possible if errors and errors.has_habit(habit)), "")


def _form(node: Node, format: str) -> str:
    """In some spellings a node is another ONNX operator."""
    return "_".join([*(sorted(node.spelling & {"qlinear", "integer"}) if format == "onnx" else []), node.plain_label])


def _overflow(result: RunResult) -> str | None:
    """The overflow of int32 that explains every wrong element of the first wrong tensor, if one does."""
    errors = result.errors
    if errors is None or errors.y.quantization is None:
        return None
    y, got = errors.y, errors.actual[errors.wrong].astype(np.int64)
    limits = [limit / np.max(y.step) for limit in limits_of(errors.node)]
    if any(2**31 <= abs(limit) < np.inf for limit in limits) and _clamped_to_overflow(errors):
        return LIMIT_OVERFLOWS
    is_huge = (np.abs(errors.unclamped / y.scale)[errors.wrong] >= 2**30).all()
    is_far_off = np.abs(got - errors.values[y.name][errors.wrong]).max() > 1  # a step short is no overflow
    return RESULT_OVERFLOWS if is_huge and is_far_off else None


def _clamped_to_overflow(errors: WrongValues) -> bool:
    """Whether each wrong element is what a clamp to a limit that has overflowed would store.

    Such a limit becomes an end of int32, to which the zero point is added. Saturated, that is an end of the output's
    type. Cut to its low bits, it is the zero point or the value below.
    """
    lowest, highest = INTEGER_RANGE[errors.y.dtype]
    got = errors.actual.astype(np.int64)
    fits = (got == lowest) | (got == highest) | np.isin(got - errors.y.zero_point, (0, -1))
    return bool(fits[errors.wrong].all())
