"""Judges tensors that were captured on a device."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from difftest.adapters.outcome import Outcome
from difftest.commands.check.extent import extent
from difftest.execution.prepared import PreparedCase
from difftest.execution.result import RunResult
from difftest.execution.tester import Tester
from difftest.graph import OPAQUE, Array, Case, Values
from difftest.models import scope
from difftest.npu.compiler import compile_graph
from difftest.npu.hardware import Hardware
from difftest.oracle.judge import Judge
from difftest.oracle.pieces import judge_piece, pieces
from difftest.oracle.verdict import UsedShortcut
from difftest.results.errors import Unsupported
from difftest.results.status import Status
from difftest.runs.coverage import Coverage
from difftest.triage.identity import signature_of
from difftest.triage.pipeline import Triage


def judge_captured(
    tester: Tester, prepared: PreparedCase, recorded: Values, triage: Triage, origin: str, waived: Collection[str]
) -> Coverage:
    """Vouches only for the tensors in `recorded`, which holds the inputs too, as far as they are known."""
    graph = prepared.case.graph
    waived_nodes = [node for node in graph.nodes if scope.is_waived(node, waived)]
    let_go = {each.name for node in waived_nodes for each in scope.with_conversions(graph, node)}
    unknown = [node for node in graph.nodes if node.op == OPAQUE and node.name not in let_go]
    tight, wrong, loose = (
        set[str](),
        [],
        [node.name for node in unknown if not recorded.keys().isdisjoint(node.outputs)],
    )
    judged, shortcuts = set[str](), list[UsedShortcut]()
    for nodes in pieces(graph, recorded):
        last, window = nodes[-1], graph.window(nodes)
        if let_go.issuperset(node.name for node in nodes):
            continue
        if not all(name in recorded for name in window.inputs):
            loose.append(last.name)
            continue
        piece = judge_piece(graph, nodes, recorded, tester.arithmetic)
        outputs = {name: recorded[name] for name in last.outputs if name in recorded}
        case = Case.fed(replace(window, outputs=tuple(outputs)), recorded)
        if piece.violations:
            wrong.append((last.name, last.op, f"mismatch by {max(v.excess for v in piece.violations):.4g}"))
            _file(tester, prepared.like(case), outputs, triage, origin)
            judged.add(last.name)
        elif piece.tight or (OPAQUE not in window.ops and _emulator_agrees(tester, case, outputs)):
            tight.add(last.name)
            judged.update(node.name for node in nodes)
            shortcuts += piece.excused
        else:
            loose.append(last.name)
    # Nothing is claimed of the nodes behind the last captured tensor.
    leading = graph.cone([graph.producers[name] for name in recorded if name in graph.producers], ())
    unjudged = Counter(node.label for node in scope.unjudged(graph, waived) if node in leading)
    status = Status.FAILED if wrong else Status.PASSED if tight and not (loose or unjudged) else Status.UNDECIDED
    reason = "their bounds are loose: capture more of the layers before them, and the inputs" if loose else ""
    for name, values in recorded.items():
        constant = graph.tensors[name].data
        if constant is not None and not wrong and not (values == constant).all():
            status, reason = Status.UNDECIDED, f"the constant output {name!r} is not as difftest computed it"
    return replace(
        extent(graph, judged, waived),
        status=status,
        tight_nodes=len(tight),
        wrong=wrong,
        loose=loose,
        reason=reason,
        captured=True,
        unjudged=dict(unjudged.most_common()),
        shortcuts=shortcuts,
    )


def _emulator_agrees(tester: Tester, case: Case, outputs: Mapping[str, Array]) -> bool:
    """Whether the emulator gives these very values, by a run that is legal layer by layer."""
    exposed = replace(case, graph=case.graph.exposed())
    try:
        program = compile_graph(exposed.graph, Hardware())
    except Unsupported:
        return False
    results = [program.run({name: x[i] for name, x in case.inputs.items()}) for i in range(case.samples)]
    run = {name: np.stack([result[name] for result in results]) for name in exposed.graph.outputs}
    if not all(np.array_equal(run[name], values) for name, values in outputs.items()):
        return False
    verdict = Judge(exposed, tester.arithmetic).layers(run)
    return verdict.tight and not verdict.violations


def _file(tester: Tester, piece: PreparedCase, outputs: Values, triage: Triage, origin: str) -> None:
    """Nothing can be run again, so the finding is the piece as it is."""
    result = RunResult(piece, Outcome(Status.RAN, outputs), piece.oracle(tester.arithmetic).whole(outputs))
    triage.filer.file_as_it_is(tester, result, signature_of(tester.target, result), origin)
