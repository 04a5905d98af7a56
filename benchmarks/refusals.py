"""Looks for refusals that are really errors.

    python benchmarks/refusals.py CASES TARGET...

A refusal is suspect if the target runs the same case in its plainest spelling, or with one of its remedies, such as
optimizations off. This prints each suspect title with its count and one message, to be held against the runtime's docs.
"""

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from difftest.campaign.bench import Bench
from difftest.campaign.replay import Benches
from difftest.campaign.subject import Subject
from difftest.generators import CaseStream, cases
from difftest.graph import Case, Spelling


def plain(case: Case) -> Case:
    nodes = tuple(replace(node, spelling=frozenset()) for node in case.graph.nodes)
    return Case(replace(case.graph, nodes=nodes, spelling=Spelling()), case.inputs)


def ways_to_run(bench: Bench, subject: Subject) -> Iterator[str]:
    if bench.run(Subject(plain(subject.case))).outcome.status == "ran":
        yield "in its plainest spelling"
    for remedies in bench.target.definition.remedies()[:1]:
        for label, options in remedies.items():
            if bench.run(subject, options=options).outcome.status == "ran":
                yield label


def audit(bench: Bench, count: int) -> None:
    portable = 1 if bench.target.format == "tflite" else 0.3
    stream = CaseStream(cases((1, 3), None, portable, ("int8", "uint8", "int16"), exotic=0.5, extreme=0.1), 1)
    refused, suspects, examples = 0, Counter[tuple[str, str]](), dict[str, str]()
    for subject in (Subject(stream.case(number)) for number in range(count)):
        if subject.has_form_for(bench.target) and (trial := bench.run(subject)).outcome.status == "unsupported":
            refused += 1
            examples.setdefault(trial.title, " ".join(trial.outcome.message.split()))
            if ways := ", and ".join(ways_to_run(bench, subject)):
                suspects[trial.title, ways] += 1
    print(f"{bench.target.name}: {refused} of {count} cases refused, {suspects.total()} of them suspect", flush=True)
    for (title, ways), times in suspects.most_common():
        print(f"  {times} run {ways}: {examples[title]}")


if __name__ == "__main__":
    with closing(Benches(Path.cwd())) as benches:
        for name in sys.argv[2:]:
            audit(benches.get(name), int(sys.argv[1]))
