"""Explains each wrong result of the corpus, and prints that beside the entry's `cause`, for a reader to compare.

python benchmarks/explanations.py
"""

import time
from collections import Counter
from contextlib import closing
from pathlib import Path

from difftest.execution.pool import TesterPool
from difftest.execution.prepared import PreparedCase
from difftest.reduce.reducer import TIME_BUDGET
from difftest.results.errors import TargetUnavailable
from difftest.results.status import Kind
from difftest.store import entries
from difftest.store.entries import Entry
from difftest.triage.examine import evidence_of, studied


def explained(pool: TesterPool, entry: Entry, target: str) -> tuple[str, str]:
    """Return what became of the entry, and its explanation if it got one."""
    try:
        tester = pool.get(target)
    except TargetUnavailable:
        return "not installed", ""
    failure = tester.test(PreparedCase(entry.case, entry.models), by_layers=False).failure
    if failure is None:
        return "does not fail here", ""
    study = studied(tester, failure, TIME_BUDGET) if evidence_of(failure) else None
    return ("explained", str(study.hypotheses[0])) if study and study.hypotheses else ("not explained", "")


def main() -> None:
    counts = Counter[str]()
    with closing(TesterPool(workspace=Path.cwd())) as pool:
        for entry in entries.load_all(entries.folders(Path("corpus")))[0]:
            failures = entry.expected.failures
            if failures and failures[0].result == Kind.MISMATCH:
                began = time.monotonic()
                result, text = explained(pool, entry, failures[0].target)
                counts[result] += 1
                print(f"{entry.folder.name}: {result}, in {time.monotonic() - began:.2f} s")
                print(f"    cause: {entry.expected.cause}\n    as if: {text or '-'}", flush=True)
    print(f"{counts.total()} wrong results:", ", ".join(f"{count} {result}" for result, count in counts.most_common()))


if __name__ == "__main__":
    main()
