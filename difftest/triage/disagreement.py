"""Files a clear difference between two targets. Neither is blamed."""

from dataclasses import replace

from msgspec import structs

from difftest.artifacts.folder import Evidence, render
from difftest.bugs.clues import stated_clues
from difftest.execution.differential import Difference, both_values, worst_element
from difftest.execution.tester import Tester
from difftest.graph import OPAQUE, Case, Node
from difftest.oracle.difference import are_within
from difftest.oracle.verdict import Bounds, Verdict, Violation
from difftest.results.status import Kind
from difftest.runs.coverage import Disagreement
from difftest.store.finding import Signature
from difftest.triage import evidence
from difftest.triage.filer import Draft
from difftest.triage.pipeline import Triage


def report(tester: Tester, difference: Difference, node: Node | None, triage: Triage, origin: str) -> Disagreement:
    """File the difference, once for each operator. Without a `node`, the first unknown one or the last is named."""
    graph, target = difference.result.case.graph, tester.target.name
    node = node or next((each for each in graph.nodes if each.op == OPAQUE), graph.nodes[-1])
    found = Disagreement(node.name, node.label, difference.other, both_values(target, difference))
    counterpart = triage.state_of(tester).counterpart
    differs = False
    if counterpart:
        differs = are_within(difference.bounds, counterpart.tester.run(difference.result.prepared).outcome.outputs)
    signature = Signature(target, Kind.DISAGREEMENT, "", (node.plain_label,), differs=differs)
    if rechecked := triage.rechecked_finding(tester, Kind.DISAGREEMENT):
        triage.stats.filed[signature] = rechecked
    if signature not in triage.stats.filed:
        proof = gather(tester, difference)
        failed = replace(difference.result, verdict=Verdict({}, [Violation(node.name, 0, (), 0, 0)], tight=False))
        finding = structs.replace(
            evidence.describe(tester, failed, proof, signature, origin, reduced=True),
            kind=Kind.DISAGREEMENT,
            message=found.values,
            needs=[],
            private=triage.filer.private,
        )
        finding = structs.replace(finding, clues=stated_clues(finding, graph))
        triage.stats.filed[signature] = triage.filer.write(Draft(finding, proof.case, render(finding, proof)))
    triage.stats.hits[signature] += 1
    return found


def gather(tester: Tester, difference: Difference) -> Evidence:
    """Collect the evidence of the worst sample. The other target's values stand in for the expected ones."""
    result, worst = difference.result, worst_element(difference)
    last = worst.sample if worst else 0
    return replace(
        evidence.gather(tester, result),
        case=Case(result.case.graph, {name: values[: last + 1] for name, values in result.case.inputs.items()}),
        expected={name: values[last, ...] for name, values in difference.expected.items()},
        bounds={name: Bounds(b.lo[last, ...], b.hi[last, ...]) for name, b in difference.bounds.items()},
        actual={name: values[last, ...] for name, values in result.outcome.outputs.items()} if worst else {},
    )
