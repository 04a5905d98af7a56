"""Turns a failed run into a finding, and into the evidence that its folder holds."""

from contextlib import suppress

import numpy as np
from msgspec.structs import replace

from difftest.adapters.redaction import redacted
from difftest.adapters.titles import former_titles
from difftest.artifacts.folder import Evidence
from difftest.execution import host
from difftest.execution.result import RunResult
from difftest.execution.tester import Tester
from difftest.features import required_features
from difftest.formats import FORMATS
from difftest.formats.defects import DEFECTS, defect_of
from difftest.graph import Graph, Values
from difftest.models.samples import random_values
from difftest.ops import evaluate, operator_of
from difftest.oracle.verdict import Bounds
from difftest.results.errors import Unsupported
from difftest.results.status import Kind
from difftest.store.finding import INTERMITTENT, Finding, Signature

SATURATION_NOTE = (
    "This CPU runs without VNNI. x86 kernels then add pairs of 8-bit products in 16 bits, which saturates. That is a "
    "known cause of wrong convolutions and matrix products, and it makes results depend on the host's CPU."
)
_NEGATIVE_NOTE = "This needs a negative scale. ONNX does not forbid one, but whether runtimes must take it is disputed."


def gather(tester: Tester, result: RunResult) -> Evidence:
    """Collect the model, and the expected, legal and actual values. Samples after the failing one are left out."""
    case, graph = result.case, result.case.graph
    kept = result.failing_case
    last = kept.samples - 1
    bounds = result.prepared.oracle(tester.arithmetic).envelope()
    exact = evaluate(case, lambda y: random_values(np.random.default_rng(0), graph, y, case.samples))
    expected = {name: exact[name] for name in bounds}
    if tester.arithmetic.emulated:  # exact rounding need not be legal then
        expected = {name: np.clip(y, bounds[name].lo, bounds[name].hi).astype(y.dtype) for name, y in expected.items()}

    def failing(values: Values) -> Values:
        return {name: array[last, ...] for name, array in values.items()}

    return Evidence(
        tester.target,
        kept,
        _model(tester, result),
        result.outcome,
        failing(expected),
        {
            n: Bounds(*(np.broadcast_to(end, expected[n].shape)[last, ...] for end in (b.lo, b.hi)))
            for n, b in bounds.items()
        },
        failing(result.outcome.outputs),
        result.before,
    )


def _model(tester: Tester, result: RunResult) -> dict[str, bytes]:
    """The file that the target got, by format. The emulator reads case.json, so its finding gets any that fits."""
    if tester.target.format == "graph":
        for format in ("tflite", "onnx"):
            with suppress(Unsupported):
                return {format: result.prepared.model(format)}
        return {}
    format, model = result.prepared.model_for(tester.target)
    if not result.prepared.defect:  # an invalid export is our mistake, and no finding
        FORMATS[format].validate(model)
    return {format: model}


def describe(
    tester: Tester, result: RunResult, evidence: Evidence, signature: Signature, origin: str, reduced: bool
) -> Finding:
    """Fill in a finding for a failed run. `origin` says in words where its case came from."""
    graph = result.case.graph
    node = graph.nodes[0] if len(graph.nodes) == 1 else None
    if result.verdict:
        node = graph.producers[result.verdict.violations[0].tensor]
    node, defect = defect_of(graph) or (node, None)
    assert result.kind
    return Finding(
        id=signature.id,
        target=tester.target.name,
        kind=result.kind,
        ops=[each.plain_label for each in graph.nodes],
        max_error=max_error(evidence),
        hits=0,
        reduced=reduced,
        node=node.name if node else None,
        message=result.outcome.message or "wrong result",
        title=result.title,
        stage=result.outcome.stage,
        version=tester.version,
        platform=tester.machine.platform,
        cpus=[tester.machine.cpu],
        origin=origin,
        notes=_notes(tester, result),
        needs=[need for need in (required_features(graph) if reduced else signature.needs) if need != INTERMITTENT],
        defect=DEFECTS[defect].meaning if defect else None,
        former=_former(tester, result, signature),
    )


def _notes(tester: Tester, result: RunResult) -> list[str]:
    notes = [redacted(note, tester.target) for note in result.outcome.notes]
    if _may_saturate(tester, result):
        notes.append(SATURATION_NOTE)
    if _has_negative_scale(result.case.graph):
        notes.append(_NEGATIVE_NOTE)
    return notes


def _former(tester: Tester, result: RunResult, signature: Signature) -> Signature | None:
    """The signature that older versions gave this error. None if the id does not depend on an error's text."""
    if not result.title or signature.title != result.title:
        return None
    titles = former_titles(result.outcome)
    title = titles[0] if tester.target.definition.error_rules.reason_is_printed else titles[-1]
    return replace(signature, title=title, differs=False, in_full=False)


def max_error(evidence: Evidence) -> int | float | None:
    """The largest error of a wrong element: in steps, or as a float for a float tensor. None if one is not finite."""
    if not evidence.actual:
        return None
    errors: list[int | float] = []
    for name, legal in evidence.bounds.items():
        actual = evidence.actual[name]
        wrong = ~legal.admit(actual)
        if wrong.any():
            error = float(np.abs(actual[wrong].astype(np.float64) - evidence.expected[name][wrong]).max())
            errors.append(error if actual.dtype.kind == "f" else int(error))
    return max(errors) if errors and np.isfinite(errors).all() else None


def _may_saturate(tester: Tester, result: RunResult) -> bool:
    """Whether the wrong values may come from x86 kernels that lack VNNI."""
    definition, flags = tester.target.definition, host.cpu_info()[1]
    capped = definition.env.get("ONEDNN_MAX_CPU_ISA") in ("SSE41", "AVX", "AVX2", "AVX512_CORE")
    return (
        result.kind == Kind.MISMATCH
        and definition.capabilities.saturates_without_vnni
        and (capped or ("sse2" in flags and flags.isdisjoint(("avx_vnni", "avx512_vnni"))))
        and any(operator_of(node).sums_products or node.attrs.get("weights") for node in result.case.graph.nodes)
    )


def _has_negative_scale(graph: Graph) -> bool:
    return any(tensor.quantization and min(tensor.quantization.scale) < 0 for tensor in graph.tensors.values())
