"""Derives a failure's signature, which decides whether two failures are the same finding."""

from collections.abc import Collection

import numpy as np
from msgspec.structs import replace

from difftest.adapters.target import Target
from difftest.execution.result import RunResult
from difftest.execution.tester import Tester
from difftest.features import required_features
from difftest.formats import FORMATS
from difftest.graph import Case, Node
from difftest.models.samples import random_values
from difftest.ops.evaluate import limits_of
from difftest.oracle.patterns import TRUNCATES, WrongValues
from difftest.results.status import Kind
from difftest.store.finding import Signature

RESULT_OVERFLOWS = "a result of 2^30 steps or more does not saturate"
LIMIT_OVERFLOWS = "an activation's limit lies 2^31 steps or more from zero"
NOT_CLAMPED = "a {}-bit tensor between two nodes is not clamped"
DOES_NOT_SATURATE = "a result beyond the range does not saturate"

_INCIDENTAL = {"contrib", "old-opset", "new-opset", "long-axis"}
"""Features that only decide whether a rewrite is reached, and do not tell its bugs apart."""


def signature_of(target: Target, failure: RunResult) -> Signature:
    """Return the signature that a failure has as it is, without running anything.

    An invalid case is known by its defect, and an overflow of int32 is one cause in all operators.
    """
    assert failure.kind
    graph, rules = failure.case.graph, target.definition.error_rules
    if failure.kind in (Kind.COMPILE_ERROR, Kind.RUN_ERROR) and rules.text_names_the_cause:
        return Signature(target.name, failure.kind, failure.title, ())
    if shared := next((text for text in rules.shared_checks if text in failure.title), None):
        return Signature(target.name, failure.kind, shared, ())
    if overflow := _overflow(failure):
        return Signature(target.name, failure.kind, overflow, ())
    ops = () if failure.prepared.defect else tuple(_operator_name(node, target.format) for node in graph.nodes)
    return Signature(target.name, failure.kind, failure.title, ops, required_features(graph), failure.error_pattern)


def final_signature(tester: Tester, failure: RunResult, cures: Collection[str]) -> Signature:
    """Return the signature under which a fully minimized failure is filed. `cures` are the ablations that mend it.

    Its error pattern is first tested on more inputs. If switching off a graph rewrite mends it, it is named after that
    pass and the features that it needs, since such a bug does not depend on the operators around it or their options.
    """
    signature = signature_of(tester.target, failure)
    if signature.error_pattern:
        signature = replace(signature, error_pattern=_proven_pattern(tester, failure))
    guilty = next((rewrite for rewrite in tester.target.definition.rewrites if rewrite in cures), None)
    options = {name for node in failure.case.graph.nodes for name in node.attrs}
    needs = set(signature.needs) - _INCIDENTAL - options
    if guilty and signature.ops and needs:
        needs = needs - {"16-bit", "uint8"} or needs  # a type counts only if nothing else is needed
        return replace(signature, ops=(), needs=tuple(sorted(needs)), error_pattern="", guilty=guilty)
    return broadened(signature, failure)


def broadened(signature: Signature, failure: RunResult) -> Signature:
    """Drop from a signature what does not matter for three causes: a negative scale, no clamp, and no saturation."""
    wrong, graph = failure.wrong_values, failure.case.graph
    if not signature.ops or signature.error_pattern:
        return signature
    if "negative-scale" in signature.needs:  # it is disputed as a whole
        return replace(signature, ops=(), needs=("negative-scale",))
    if wrong and (tensor := wrong.unclamped_tensor) and tensor.type.bits != 8:
        return replace(signature, title=NOT_CLAMPED.format(tensor.type.bits), ops=(), needs=())
    if wrong and len(graph.nodes) == 1 and wrong.fails_to_saturate:
        return replace(signature, title=DOES_NOT_SATURATE, needs=tuple(set(signature.needs) & {"16-bit"}))
    return signature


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


def _overflow(failure: RunResult) -> str | None:
    """The overflow of int32 that explains every wrong element of the first wrong tensor, if one does."""
    errors = failure.wrong_values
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
    lowest, highest = errors.y.type.range
    got = errors.actual.astype(np.int64)
    fits = (got == lowest) | (got == highest) | np.isin(got - errors.y.zero_point, (0, -1))
    return bool(fits[errors.wrong].all())
