"""Turns a failed trial into a finding and its evidence."""

from contextlib import suppress
from dataclasses import replace
from importlib import import_module

import numpy as np

from difftest.adapters.redaction import redacted
from difftest.adapters.titles import former_titles
from difftest.analysis.samples import made_up
from difftest.campaign import host
from difftest.campaign.bench import Bench
from difftest.campaign.trial import Trial
from difftest.features import needs
from difftest.formats.defects import DEFECTS, defect_of
from difftest.graph import Graph, Values
from difftest.ops import conv, evaluate
from difftest.reports.folder import Evidence
from difftest.results.errors import Unsupported
from difftest.results.finding import INTERMITTENT, Finding, Signature
from difftest.results.outcome import Bounds, Kind

_SATURATION_NOTE = (
    "This CPU runs without VNNI. x86 kernels then add pairs of 8-bit products in 16 bits, which saturates. That is a "
    "known cause of wrong convolutions and matrix products, and it makes results depend on the host's CPU."
)
_CAUSE_NOTE = "Here {}. This finding stands for all of this target's that come down to that."
_NEGATIVE_NOTE = "This needs a negative scale. ONNX does not forbid one, but whether runtimes must take it is disputed."


def gather(bench: Bench, trial: Trial) -> Evidence:
    """Samples after the failing one are left out."""
    case, graph = trial.case, trial.case.graph
    kept = trial.failing_case
    last = kept.samples - 1
    bounds = trial.subject.judge(bench.arithmetic).envelope()
    exact = evaluate(case, lambda y: made_up(np.random.default_rng(0), graph, y, case.samples))
    expected = {name: exact[name] for name in bounds}
    if bench.arithmetic.emulated:  # exact rounding need not be legal then
        expected = {name: np.clip(y, bounds[name].lo, bounds[name].hi).astype(y.dtype) for name, y in expected.items()}

    def failing(values: Values) -> Values:
        return {name: array[last, ...] for name, array in values.items()}

    return Evidence(
        bench.target,
        kept,
        _model(bench, trial),
        trial.outcome,
        failing(expected),
        {
            n: Bounds(*(np.broadcast_to(end, expected[n].shape)[last, ...] for end in (b.lo, b.hi)))
            for n, b in bounds.items()
        },
        failing(trial.outcome.outputs),
        trial.before,
    )


def _model(bench: Bench, trial: Trial) -> dict[str, bytes]:
    """The file that the target got. An emulator reads case.json, so it gets whichever format can say the same."""
    if bench.target.format == "graph":
        for format in ("tflite", "onnx"):
            with suppress(Unsupported):
                return {format: trial.subject.model(format)}
        return {}
    format, model = trial.subject.model_for(bench.target)
    if format == "onnx" and not trial.subject.defect:  # an invalid export is our mistake, and no finding
        import_module("difftest.formats.onnx.export").check(model)
    return {format: model}


def describe(
    bench: Bench, trial: Trial, evidence: Evidence, signature: Signature, origin: str, reduced: bool
) -> Finding:
    graph = trial.case.graph
    node = graph.nodes[0] if len(graph.nodes) == 1 else None
    if trial.verdict:
        node = graph.producers[trial.verdict.violations[0].tensor]
    node, defect = defect_of(graph) or (node, None)
    assert trial.kind
    return Finding(
        id=signature.id,
        target=bench.target.name,
        kind=trial.kind,
        ops=[each.plain_label for each in graph.nodes],
        max_error=_max_error(evidence),
        hits=0,
        reduced=reduced,
        node=node.name if node else None,
        message=trial.outcome.message or "wrong result",
        title=trial.title,
        stage=trial.outcome.stage,
        version=bench.supervisor.version,
        platform=bench.machine.platform,
        cpus=[bench.machine.cpu],
        origin=origin,
        notes=[redacted(note, bench.target) for note in trial.outcome.notes]
        + [_SATURATION_NOTE] * _may_saturate(bench, trial)
        + [_NEGATIVE_NOTE] * _has_negative_scale(graph)
        + [_CAUSE_NOTE.format(signature.title)] * bool(trial.verdict and signature.title),
        needs=[need for need in (needs(graph) if reduced else signature.needs) if need != INTERMITTENT],
        defect=DEFECTS[defect].meaning if defect else None,
        former=_former(bench, trial, signature),
    )


def _former(bench: Bench, trial: Trial, signature: Signature) -> Signature | None:
    """The signature with the error's former title. None if the id does not depend on an error's text."""
    if not trial.title or signature.title != trial.title:
        return None
    titles = former_titles(trial.outcome)
    title = titles[0] if bench.target.definition.complains_in_log else titles[-1]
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


def _may_saturate(bench: Bench, trial: Trial) -> bool:
    definition, flags = bench.target.definition, host.cpu_info()[1]
    capped = definition.env.get("ONEDNN_MAX_CPU_ISA") in ("SSE41", "AVX", "AVX2", "AVX512_CORE")
    return (
        trial.kind == Kind.MISMATCH
        and definition.adapter in ("onnxruntime", "openvino")
        and (capped or ("sse2" in flags and flags.isdisjoint(("avx_vnni", "avx512_vnni"))))
        and any(node.op in conv.OPERATORS or node.attrs.get("weights") for node in trial.case.graph.nodes)
    )


def _has_negative_scale(graph: Graph) -> bool:
    return any(tensor.quantization and min(tensor.quantization.scale) < 0 for tensor in graph.tensors.values())
