"""How well failures are told apart, reduced and replayed.

python benchmarks/triage.py agree OUT OUT     the ids and sizes of two runs' findings
python benchmarks/triage.py reduce            seconds from an alarm to its folder, on the fast targets
python benchmarks/triage.py corpus            500 cases, each on every fast target
"""

import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from itertools import count, islice
from math import prod
from pathlib import Path
from statistics import median

from difftest.adapters.selection import select
from difftest.execution.pool import TesterPool
from difftest.execution.prepared import PreparedCase
from difftest.fuzzing.feedback import Feedback
from difftest.fuzzing.guide import Guide
from difftest.fuzzing.profiles import load_profile
from difftest.fuzzing.target_limits import TargetLimits
from difftest.runs.stats import RunStats
from difftest.store import entries
from difftest.store.finding import Finding
from difftest.store.findings import FindingStore
from difftest.triage.filer import Filer
from difftest.triage.modes import MinimizeNew
from difftest.triage.pipeline import Triage
from difftest.triage.registry import FindingRegistry

FAST = ("ort", "ort-int8", "ort-noopt", "litert-ref", "litert-builtin", "litert-xnnpack", "npu")


def difftest(workspace: Path, *words: str) -> dict:
    command = [sys.executable, "-m", "difftest", *words, "--json"]
    return json.loads(subprocess.run(command, cwd=workspace, capture_output=True, check=False).stdout)


def drawn(workspace: Path, format: str):
    guide = Guide(load_profile(workspace, "default"), seed=1, feedback=False)
    return (guide.draw(number, TargetLimits(format), Feedback()).case for number in count())


def likeness(finding: Finding) -> tuple:
    """Coarser than an id: two findings that share it may be one bug."""
    return finding.target, finding.kind, finding.title, frozenset(finding.ops), finding.defect


def agree(_: Path, *outs: str) -> None:
    runs = [[each for each in FindingStore(Path(out)).everything()[0] if each.finding.reduced] for out in outs]
    a, b = ({each.finding.id: likeness(each.finding) for each in run} for run in runs)
    alike = {*a.values()} & {*b.values()}
    shared = {a[id] for id in a.keys() & b.keys()} & alike
    print(f"{len(a)} and {len(b)} ids, {len(a.keys() & b.keys())} in both")
    print(f"{len(shared)} of the {len(alike)} groups that both runs have, by target, text and operators, share an id")
    graphs = [each.case.graph for run in runs for each in run]
    elements = [sum(prod(graph.tensors[name].shape) for name in graph.inputs) for graph in graphs]
    print(f"median: {median(len(graph.nodes) for graph in graphs)} nodes, {median(elements)} input elements")


def reduce(workspace: Path) -> None:
    """The job and its workers take turns, so the time that passes is their CPU time. Each alarm is treated as new."""
    seconds = []
    with closing(TesterPool(select(workspace, ("ort", "litert-ref", "litert-xnnpack")), report_accepted=False)) as pool:
        for name, tester in pool.testers.items():
            examined = (tester.test(PreparedCase(case), False) for case in drawn(workspace, tester.target.format))
            for number, case_result in enumerate(islice((each for each in examined if each.failure), 20)):
                store, began = FindingStore(workspace / f"{name}{number}"), time.monotonic()
                triage = Triage(
                    Filer(FindingRegistry(store), RunStats.empty([name]), private=False), pool, MinimizeNew()
                )
                triage.handle(tester, case_result.failure, "a benchmark", case_result.layers)
                seconds.append(time.monotonic() - began)
    print(f"{len(seconds)} alarms: median {median(seconds):.2f} s, longest {max(seconds):.2f} s")


def corpus(workspace: Path) -> None:
    for number, case in enumerate(islice(drawn(workspace, "tflite"), 500)):
        entries.create(workspace / "corpus" / f"case{number}", None, case.sample(0), {}, {})
    difftest(workspace, "corpus", "accept", "--targets", ",".join(FAST))
    began = time.monotonic()
    result = difftest(workspace, "corpus", "run")
    states = Counter(row["state"] for row in result["results"])
    print(
        f"{result['cases']} cases on {len(result['targets'])} targets in {time.monotonic() - began:.1f} s", dict(states)
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (agree, reduce, corpus)}
    if len(sys.argv) < 2 or sys.argv[1] not in parts:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        parts[sys.argv[1]](Path(scratch), *sys.argv[2:])
