"""`check` on a batch: counts the results that came back, and files the failures."""

import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import msgspec

from difftest.adapters.registry import known_targets
from difftest.adapters.selection import capturing
from difftest.bugs.bug import bugs_regardless_of_corpus
from difftest.commands.batch.returned import Missing, Returned, judge_returned
from difftest.execution.history import History
from difftest.execution.tester import Tester
from difftest.features import removable_features
from difftest.results.status import Kind, Status
from difftest.runs.stats import RunStats, TargetStats
from difftest.runs.summary import Summary
from difftest.store import batches
from difftest.store.batches import CANARY
from difftest.store.finding import Rate
from difftest.store.findings import FindingStore
from difftest.triage.filer import Filer
from difftest.triage.identity import signature_of
from difftest.triage.registry import FindingRegistry


class _BatchSummary(Summary):
    """A summary whose `failure` says that results are missing. That gives 3, unless the others show a new bug."""

    @property
    def exit_code(self) -> int:
        if self.failure and replace(self, failure="").exit_code == 1:
            return 1
        return super().exit_code


def check_batch(folder: Path, workspace: Path, arithmetic: str | None, out: Path) -> Summary:
    """Judge every case of a batch, and file the failures. Nothing can be run again, so nothing is reduced."""
    started = time.monotonic()
    batch = batches.load(folder)
    # The name in batch.json is data. It chooses the arithmetic, and labels findings only if the user has that target.
    named = known_targets(workspace).get((batch.target or "").partition("@")[0])
    choice = capturing(workspace, arithmetic or batch.target, batch.format, named.name if named else None)
    board = named or choice.target
    stats = RunStats.empty([choice.target.name])
    target = stats.targets[choice.target.name]
    failures = []
    missing = loose = 0
    history = History()
    with closing(Tester(choice)) as tester:
        for name in dict.fromkeys(batch.cases):
            stats.cases += 1
            returned = judge_returned(tester, folder / name, board, history)
            if isinstance(returned, Missing):
                missing += 1
                target.declined[returned.reason] += 1
                continue
            result = returned.result
            stats.nodes += len(result.case.graph.nodes)
            target.excuse_case(result.verdict.excused if result.verdict else ())
            if result.kind:
                target.counts[Status.FAILED] += 1
                failures.append(returned)
            elif result.verdict is None:
                target.counts[Status.UNSUPPORTED] += 1
                target.declined[result.title] += 1
            elif result.verdict.tight:
                target.counts[Status.PASSED] += 1
            else:
                loose += 1
        target.counts[Status.UNDECIDED] += missing + loose
        failures = _after_canary(judge_returned(tester, folder / CANARY, board, History()), failures, target)
        _file(tester, Filer(FindingRegistry(FindingStore(out)), stats, batch.private), failures, batch.seed)

    notes, failure = [], ""
    if missing:
        failure = f"{missing:,} of the {stats.cases:,} cases came back without a result"  # runs/shortfalls.py reads it
        notes.append(failure)
    if loose:
        notes.append(f"{loose:,} of the {stats.cases:,} cases are undecided: their results lie within loose bounds")
    seconds = time.monotonic() - started
    bugs = bugs_regardless_of_corpus(FindingStore(out), stats.findings)
    return _BatchSummary(stats, seconds, (choice.target.name,), batch.seed, notes=notes, failure=failure, bugs=bugs)


def _after_canary(canary: Returned | Missing, failures: list[Returned], target: TargetStats) -> list[Returned]:
    """Return the failures to file. If the canary shows a broken set-up there are none, and they count as undecided."""
    if isinstance(canary, Missing) or not canary.result.kind:
        return failures
    if canary.result.kind == Kind.MISMATCH and target.counts[Status.PASSED]:
        return [*failures, canary]  # the set-up works, so this is a wrong result like any other
    cause = canary.result.outcome.message or "the result is wrong"
    target.error = f"failed a known-good case, so the set-up is at fault: {cause}"
    target.counts[Status.UNDECIDED] += target.counts.pop(Status.FAILED, 0)
    return []


def _file(tester: Tester, filer: Filer, failures: list[Returned], seed: int) -> None:
    """File the failures, the smallest first. One that has all the operators of a filed one is its repeat."""

    def size(failure: Returned) -> tuple[int, int]:
        graph = failure.result.case.graph
        return len(graph.nodes), len(removable_features(graph))

    for name, result, is_intermittent in sorted(failures, key=size):
        origin = f"case {name} of a batch with seed {seed}"
        if is_intermittent:
            filer.file_intermittent(tester, result, origin, lambda failure: (failure.before, Rate(1, 2)))
            continue
        ops = tuple(result.case.graph.ops)
        signature = msgspec.structs.replace(signature_of(tester.target, result), ops=ops, needs=(), error_pattern="")
        filer.file_as_it_is(tester, result, signature, origin, provisional=True)
