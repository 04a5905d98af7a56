"""Looks for refusals that are really errors.

    python benchmarks/refusals.py CASES TARGET...

A refusal is suspect if the target runs the same case in its plainest spelling, or with one of its ablations, such as
optimizations off. This prints each suspect title with its count and one message, to be held against the runtime's docs.
"""

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from difftest.execution.pool import TesterPool
from difftest.execution.prepared import PreparedCase
from difftest.execution.tester import Tester
from difftest.generators import CaseStream, cases
from difftest.graph import Case, Spelling


def plain(case: Case) -> Case:
    nodes = tuple(replace(node, spelling=frozenset()) for node in case.graph.nodes)
    return Case(replace(case.graph, nodes=nodes, spelling=Spelling()), case.inputs)


def ways_to_run(tester: Tester, prepared: PreparedCase) -> Iterator[str]:
    if tester.run(PreparedCase(plain(prepared.case))).outcome.status == "ran":
        yield "in its plainest spelling"
    for ablations in tester.target.definition.ablations()[:1]:
        for label, options in ablations.items():
            if tester.run(prepared, options=options).outcome.status == "ran":
                yield label


def audit(tester: Tester, count: int) -> None:
    portable = 1 if tester.target.format == "tflite" else 0.3
    stream = CaseStream(cases((1, 3), None, portable, ("int8", "uint8", "int16"), exotic=0.5, extreme=0.1), 1)
    refused, suspects, examples = 0, Counter[tuple[str, str]](), dict[str, str]()
    for prepared in (PreparedCase(stream.case(number)) for number in range(count)):
        if prepared.has_form_for(tester.target) and (result := tester.run(prepared)).outcome.status == "unsupported":
            refused += 1
            examples.setdefault(result.title, " ".join(result.outcome.message.split()))
            if ways := ", and ".join(ways_to_run(tester, prepared)):
                suspects[result.title, ways] += 1
    print(f"{tester.target.name}: {refused} of {count} cases refused, {suspects.total()} of them suspect", flush=True)
    for (title, ways), times in suspects.most_common():
        print(f"  {times} run {ways}: {examples[title]}")


if __name__ == "__main__":
    with closing(TesterPool(workspace=Path.cwd())) as testers:
        for name in sys.argv[2:]:
            audit(testers.get(name), int(sys.argv[1]))
