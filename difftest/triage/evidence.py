"""Turns a failed trial into a finding and its evidence."""

from contextlib import suppress
from dataclasses import replace
from importlib import import_module

import numpy as np

from difftest.adapters.redaction import redacted
from difftest.adapters.titles import former_titles
from difftest.artifacts.folder import Evidence
from difftest.execution import host
from difftest.execution.result import RunResult
from difftest.execution.tester import Tester
from difftest.features import required_features
from difftest.formats.defects import DEFECTS, defect_of
from difftest.graph import Graph, Values
from difftest.models.samples import random_values
from difftest.ops import conv, evaluate
from difftest.oracle.verdict import Bounds
from difftest.results.errors import Unsupported
from difftest.results.status import Kind
from difftest.store.finding import INTERMITTENT, Finding, Signature

_SATURATION_NOTE = (
    "This CPU runs without VNNI. x86 kernels then add pairs of 8-bit products in 16 bits, which saturates. That is a "
    "known cause of wrong convolutions and matrix products, and it makes results depend on the host's CPU."
)
_CAUSE_NOTE = "Here {}. This finding stands for all of this target's that come down to that."
_NEGATIVE_NOTE = "This needs a negative scale. ONNX does not forbid one, but whether runtimes must take it is disputed."


def gather(tester: Tester, result: RunResult) -> Evidence:
    """Samples after the failing one are left out."""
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
    """The file that the target got. An emulator reads case.json, so it gets whichever format can say the same."""
    if tester.target.format == "graph":
        for format in ("tflite", "onnx"):
            with suppress(Unsupported):
                return {format: result.prepared.model(format)}
        return {}
    format, model = result.prepared.model_for(tester.target)
    if format == "onnx" and not result.prepared.defect:  # an invalid export is our mistake, and no finding
        import_module("difftest.formats.onnx.export").check(model)
    return {format: model}


def describe(
    tester: Tester, result: RunResult, evidence: Evidence, signature: Signature, origin: str, reduced: bool
) -> Finding:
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
        max_error=_max_error(evidence),
        hits=0,
        reduced=reduced,
        node=node.name if node else None,
        message=result.outcome.message or "wrong result",
        title=result.title,
        stage=result.outcome.stage,
        version=tester.supervisor.version,
        platform=tester.machine.platform,
        cpus=[tester.machine.cpu],
        origin=origin,
        notes=[redacted(note, tester.target) for note in result.outcome.notes]
        + [_SATURATION_NOTE] * _may_saturate(tester, result)
        + [_NEGATIVE_NOTE] * _has_negative_scale(graph)
        + [_CAUSE_NOTE.format(signature.title)] * bool(result.verdict and signature.title),
        needs=[need for need in (required_features(graph) if reduced else signature.needs) if need != INTERMITTENT],
        defect=DEFECTS[defect].meaning if defect else None,
        former=_former(tester, result, signature),
    )


def _former(tester: Tester, result: RunResult, signature: Signature) -> Signature | None:
    """The signature with the error's former title. None if the id does not depend on an error's text."""
    if not result.title or signature.title != result.title:
        return None
    titles = former_titles(result.outcome)
    title = titles[0] if tester.target.definition.complains_in_log else titles[-1]
    return replace(signature, title=title, differs=False, in_full=False, remedies=())


def _max_error(evidence: Evidence) -> int | float | None:
    """Among the wrong elements: in steps, or as a float for a float tensor. None where one is not finite."""
    errors: list[int | float] = []
    for name, legal in evidence.bounds.items() if evidence.actual else ():
        actual = evidence.actual[name]
        wrong = ~legal.admit(actual)
        if wrong.any():
            error = float(np.abs(actual[wrong].astype(np.float64) - evidence.expected[name][wrong]).max())
            errors.append(error if actual.dtype.kind == "f" else int(error))
    return max(errors) if errors and np.isfinite(errors).all() else None


def _may_saturate(tester: Tester, result: RunResult) -> bool:
    definition, flags = tester.target.definition, host.cpu_info()[1]
    capped = definition.env.get("ONEDNN_MAX_CPU_ISA") in ("SSE41", "AVX", "AVX2", "AVX512_CORE")
    return (
        result.kind == Kind.MISMATCH
        and definition.adapter in ("onnxruntime", "openvino")
        and (capped or ("sse2" in flags and flags.isdisjoint(("avx_vnni", "avx512_vnni"))))
        and any(node.op in conv.OPERATORS or node.attrs.get("weights") for node in result.case.graph.nodes)
    )


def _has_negative_scale(graph: Graph) -> bool:
    return any(tensor.quantization and min(tensor.quantization.scale) < 0 for tensor in graph.tensors.values())
