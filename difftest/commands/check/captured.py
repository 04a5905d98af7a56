"""`check --outputs`: judges tensors that were captured on a device. Nothing is run."""

from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import closing
from dataclasses import replace
from typing import get_args

import numpy as np

from difftest.adapters.outcome import Outcome
from difftest.adapters.selection import capturing
from difftest.commands.check.counts import node_counts
from difftest.commands.check.request import CheckRequest
from difftest.execution.prepared import PreparedCase
from difftest.execution.result import RunResult
from difftest.execution.tester import Tester
from difftest.formats import FileFormat
from difftest.graph import OPAQUE, Array, Case, Graph, Values
from difftest.models import scope, user_tensors
from difftest.models.opening import OpenedModel
from difftest.npu.compiler import compile_graph
from difftest.npu.hardware import Hardware
from difftest.oracle.judge import Judge
from difftest.oracle.pieces import judge_piece, pieces
from difftest.oracle.verdict import UsedShortcut
from difftest.results.errors import Unsupported, UsageError
from difftest.results.status import Status
from difftest.runs.coverage import Coverage
from difftest.runs.stats import TargetStats
from difftest.triage.filer import Filer
from difftest.triage.harness_errors import guarded
from difftest.triage.identity import signature_of


def check_captured(request: CheckRequest, opened: OpenedModel, filer: Filer, origin: str) -> Values:
    """Judge the request's `outputs` as the target "outputs". Return them with their inputs, or {} if there are none."""
    if request.outputs is None:
        return {}
    model = opened.model
    outputs = user_tensors.captured(request.outputs, model, request.dump_names, request.dump_layout, model.notes)
    recorded = {**outputs, **opened.inputs}
    if len({len(values) for values in recorded.values()}) > 1:
        raise UsageError("the inputs and the outputs hold different numbers of samples")
    if recorded.keys() <= {*model.graph.outputs}:
        raise UsageError("--outputs needs the inputs that gave them: add --inputs")
    format = model.format if model.format in get_args(FileFormat) else "onnx"
    choice = capturing(request.workspace, request.arithmetic, format)
    filer.stats.targets[choice.target.name] = TargetStats()
    with closing(Tester(choice)) as tester, guarded(tester, filer.stats, origin) as target:
        prepared = PreparedCase(Case(model.graph, {}), source=model.source)
        target.record(_judge(tester, prepared, recorded, filer, origin, request.waived))
    return recorded


def _judge(
    tester: Tester, prepared: PreparedCase, recorded: Values, filer: Filer, origin: str, waived: Collection[str]
) -> Coverage:
    """Judge each piece of the graph that lies between `recorded` tensors, which include the inputs that are known.

    The verdict covers only those tensors: nothing is claimed of the nodes behind the last one.
    """
    graph = prepared.case.graph
    waived_nodes = [node for node in graph.nodes if scope.is_waived(node, waived)]
    skipped = {each.name for node in waived_nodes for each in scope.with_conversions(graph, node)}
    unknown = [node for node in graph.nodes if node.op == OPAQUE and node.name not in skipped]
    loose = [node.name for node in unknown if any(name in recorded for name in node.outputs)]
    tight: set[str] = set()  # the last node of each tight piece
    judged: set[str] = set()
    wrong = []
    shortcuts: list[UsedShortcut] = []
    for nodes in pieces(graph, recorded):
        last, window = nodes[-1], graph.window(nodes)
        if skipped.issuperset(node.name for node in nodes):
            continue
        if not all(name in recorded for name in window.inputs):
            loose.append(last.name)
            continue
        piece = judge_piece(graph, nodes, recorded, tester.arithmetic)
        outputs = {name: recorded[name] for name in last.outputs if name in recorded}
        case = Case.fed(replace(window, outputs=tuple(outputs)), recorded)
        if piece.violations:
            wrong.append((last.name, last.op, f"mismatch by {max(v.excess for v in piece.violations):.4g}"))
            _file(tester, prepared.like(case), outputs, filer, origin)
            judged.add(last.name)
        elif piece.tight or (OPAQUE not in window.ops and _emulator_agrees(tester, case, outputs)):
            tight.add(last.name)
            judged.update(node.name for node in nodes)
            shortcuts += piece.excused
        else:
            loose.append(last.name)
    upstream = graph.cone([graph.producers[name] for name in recorded if name in graph.producers], ())
    unjudged = Counter(node.label for node in scope.unjudged(graph, waived) if node in upstream)
    status = Status.PASSED if tight and not (loose or unjudged) else Status.UNDECIDED
    reason = "their bounds are loose: capture more of the layers before them, and the inputs" if loose else ""
    if wrong:
        status = Status.FAILED
    elif constants := _changed_constants(graph, recorded):
        status, reason = Status.UNDECIDED, f"the constant output {constants[-1]!r} is not as difftest computed it"
    return replace(
        node_counts(graph, judged, waived),
        status=status,
        tight_nodes=len(tight),
        wrong=wrong,
        loose=loose,
        reason=reason,
        captured=True,
        unjudged=dict(unjudged.most_common()),
        shortcuts=shortcuts,
    )


def _changed_constants(graph: Graph, recorded: Values) -> list[str]:
    """Return the captured tensors that difftest folded to constants, and that have other values."""
    constants = {name: graph.tensors[name].data for name in recorded}
    return [name for name, data in constants.items() if data is not None and not (recorded[name] == data).all()]


def _emulator_agrees(tester: Tester, case: Case, outputs: Mapping[str, Array]) -> bool:
    """Whether the emulator gives exactly these outputs, in a run that is legal layer by layer.

    That shows that they are legal, also where the bounds over several nodes are loose.
    """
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


def _file(tester: Tester, piece: PreparedCase, outputs: Values, filer: Filer, origin: str) -> None:
    """File a wrong piece as it is. It cannot be run again, so it cannot be minimized."""
    result = RunResult(piece, Outcome(Status.RAN, outputs), piece.oracle(tester.arithmetic).whole(outputs))
    filer.file_as_it_is(tester, result, signature_of(tester.target, result), origin)
