"""Runs the corpus, adds to it, and records today's results in it."""

import multiprocessing
import os
import textwrap
import threading
import time
import traceback
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from msgspec import structs

from difftest import formats
from difftest.adapters.redaction import without_secrets
from difftest.adapters.selection import available, require_trusted, select
from difftest.artifacts.describe import symptom
from difftest.artifacts.sharing import Redactor
from difftest.commands.corpus_result import CorpusRun, Replayed, State
from difftest.execution.batching import BATCH_SIZE
from difftest.execution.pool import TesterPool
from difftest.execution.prepared import PreparedCase
from difftest.execution.tester import PlannedTest, Tester
from difftest.fuzzing.plan import cores
from difftest.graph import Graph
from difftest.results.errors import TargetUnavailable, Unsupported, UsageError, unknown
from difftest.results.status import Kind
from difftest.store import entries, findings
from difftest.store.entries import Entry, Expectation, Found
from difftest.store.finding import RANKS, Finding
from difftest.store.observation import PASS, Observation
from difftest.triage import evidence
from difftest.triage.identity import signature_of
from difftest.triage.replay import observe


def state_of(expected: Expectation | None, observed: Observation) -> State:
    """Whatever is neither expected nor a pass has regressed, so a known case hides no other failure."""
    if observed.result == PASS:
        return State.FIXED if expected and expected.result in tuple(Kind) else State.PASSING
    if expected and observed.shows(expected.result, expected.error if observed.failed else None):
        return State.KNOWN if observed.failed else State.SKIPPED
    if expected and observed.is_rid_of(expected.result):
        return State.FIXED
    if observed.unknown_ops:
        return State.SKIPPED
    is_wrong = observed.failed and observed.result != Kind.ACCEPTED_INVALID
    return (
        State.REGRESSED
        if is_wrong or (expected and expected.result not in ("unsupported", "undecided"))
        else State.SKIPPED
    )


def replay(tester: Tester, entry: Entry, prepared: PreparedCase | None = None) -> Replayed:
    """A surprise must happen again in a fresh worker, since an earlier case may have damaged this one."""
    name, prepared = tester.target.name, prepared or PreparedCase(entry.case, entry.models)
    expected = entry.expected.of(name, tester.version)
    if expected and expected.error:  # the target's own words are redacted too
        expected = structs.replace(expected, error=without_secrets(expected.error, tester.target))
    observed, result = observe(tester, prepared)
    first = observed
    if state_of(expected, observed) in (State.REGRESSED, State.FIXED):
        tester.restart()
        observed, result = observe(tester, prepared)
    if observed.result == "undecided" and observed.detail:
        raise TargetUnavailable(f"the device is down: {observed.detail}")
    state, wanted = state_of(expected, observed), expected.result if expected else None
    row = Replayed(entry.folder.name, name, state, wanted, observed, entry.expected.ticket)
    if state == State.KNOWN and expected and expected.error not in (None, observed.error):
        row = replace(row, has_former_title=True)
    if first.failed and state_of(expected, first) == State.REGRESSED and state != State.REGRESSED:
        row = replace(row, unconfirmed=first)
    if result is None or state != State.REGRESSED:
        return row
    signature = signature_of(tester.target, result)
    finding = evidence.describe(tester, result, evidence.gather(tester, result), signature, "the corpus", reduced=True)
    return replace(row, finding=structs.replace(finding, hits=1, path=str(entry.folder)))


def chosen(workspace: Path, names: Sequence[str]) -> list[Path]:
    """By name or path. Without any, all."""
    known = {folder.name: folder for folder in entries.folders(workspace / "corpus")}
    if not (workspace / "corpus").is_dir():
        raise UsageError("there is no corpus/ here. Start one with `difftest init` or `difftest corpus add FINDING`")
    for name in names:
        if Path(name).name not in known:
            raise UsageError(unknown("entry", Path(name).name, known))
    return [known[name] for name in dict.fromkeys(Path(name).name for name in names) or known]


def run(workspace: Path, names: Sequence[str], targets: Sequence[str], installed: bool = False) -> CorpusRun:
    """Each entry on the `targets`, or else on those for which it expects something, perhaps only if they are
    `installed`. Targets run side by side.
    """
    started = time.monotonic()
    if targets:
        select(workspace, targets)  # refuses a wrong name before anything runs
    loaded, damaged = entries.load_all(chosen(workspace, names))
    total = CorpusRun(
        len(loaded), sum(len(entry.case.graph.nodes) for entry in loaded), damaged=damaged, named=tuple(targets)
    )
    work: dict[str, list[Entry]] = {}
    for entry in loaded:
        if not (wanted := targets or entry.expected.targets):
            total.damaged.append(f"{entry.folder / entries.EXPECTED}: expects nothing of any target")
        for target in wanted:
            work.setdefault(target, []).append(entry)
    total.left_out = [name for name in work if installed and _is_not_installed(workspace, name)]
    work = {name: own for name, own in work.items() if name not in total.left_out}
    context = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(max(1, min(len(work), 2 * cores())), context, _start_process) as pool:
        for part in pool.map(partial(_on_target, workspace, targets), work, work.values()):
            total.rows += part.rows
            total.harness_errors += part.harness_errors
            total.unavailable |= part.unavailable
    total.rows.sort(key=lambda row: row.entry)
    total.seconds = time.monotonic() - started
    return total


def _start_process() -> None:
    """Prepare a process of the pool. It leaves standard output to the summary, and ends when its parent does."""
    os.dup2(2, 1)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)  # its workers notice, and end too


def _is_not_installed(workspace: Path, name: str) -> bool:
    known = available(workspace)
    try:
        require_trusted(workspace, [name])
    except UsageError:
        return True
    return name in known and known[name].target.missing() is not None


def _on_target(workspace: Path, named: Sequence[str], target: str, work: list[Entry]) -> CorpusRun:
    part = CorpusRun()
    with closing(TesterPool(workspace=workspace, named=named)) as testers:
        prepared_cases: list[PreparedCase] = []
        for position, entry in enumerate(work):
            try:
                tester = testers.get(target)
                if not prepared_cases:
                    ahead = work[position : position + (BATCH_SIZE if tester.is_quick else 1)]
                    prepared_cases = [PreparedCase(each.case, each.models) for each in ahead]
                    tester.run_ahead([PlannedTest(prepared) for prepared in prepared_cases])
                part.rows.append(replay(tester, entry, prepared_cases.pop(0)))
            except TargetUnavailable as error:
                part.unavailable[target] = str(error)
                break
            except Exception:
                testers.close()
                part.harness_errors.append(f"{traceback.format_exc()}({entry.folder}, on {target})")
    return part


def accept(workspace: Path, result: CorpusRun, per_version: bool) -> list[Replayed]:
    """The rows that were news."""
    news = [
        row for row in result.rows if row.has_changed or row.expected != row.observed.result or row.has_former_title
    ]
    for row in news:
        entries.update(workspace / "corpus" / row.entry, {row.target: row.observed}, per_version)
    return news


def add(
    workspace: Path, folders: Sequence[Path], targets: Sequence[str], ticket: str, cause: str = ""
) -> Iterator[str]:
    """Says what it did. What is expected is what the finding's target, and the `targets`, do with the case today."""
    loaded, redactor = [findings.load_unlinked(folder) for folder in folders], Redactor(workspace)
    _refuse_intermittent([stored.finding for stored in loaded])
    if targets:
        select(workspace, targets)  # refuses a wrong name before anything runs
    with closing(TesterPool(workspace=workspace, named=targets)) as testers:
        for stored in loaded:
            finding, prepared = redactor.finding(stored), PreparedCase(stored.case, stored.models)
            folder = workspace / "corpus" / Path(finding.path).resolve().name
            names = dict.fromkeys([finding.target] * (finding.target != "outputs") + [*targets])
            if not names:
                raise UsageError(
                    f"{finding.path} was judged from captured outputs: say with --targets what is to run it"
                )
            seen = {name: observe(testers.get(name), prepared)[0] for name in names}
            own = {f: model for f, model in stored.models.items() if model != _exported(stored.case.graph, f)}
            if entries.create(folder, finding.id, stored.case, own, seen, _found(finding)):
                results = ", ".join(f"{observed.word} on {name}" for name, observed in seen.items())
                yield f"Added {folder}: {results}." + " It may hold a private model's weights." * finding.private
            else:
                yield f"{folder} is there already, and keeps its case and what it expects."
            if ticket or cause:
                entries.update(folder, {}, ticket=ticket, cause=cause)


def _refuse_intermittent(chosen: Sequence[Finding]) -> None:
    if paths := [finding.path for finding in chosen if finding.rate]:
        raise UsageError(
            f"{', '.join(paths)}: an intermittent finding cannot be added. One lucky pass would count as a fix, and "
            "its id would hide the target's other intermittent failures. Keep it with `difftest export --as pytest`. "
            "Nothing was added"
        )


def _found(finding: Finding) -> Found:
    remedies = finding.diagnosis.vanishes if finding.diagnosis else []
    shown = textwrap.shorten(symptom(finding), 1000, placeholder=entries.CUT_SHORT)
    return Found(finding.target, finding.version, RANKS[finding.rank], shown, ", or ".join(remedies))


def _exported(graph: Graph, format: str) -> bytes | None:
    with suppress(Unsupported):
        return formats.encode(graph, format)
    return None
