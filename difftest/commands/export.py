"""`difftest export`: turns a finding into a test for the runtime's own repository."""

from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np
from msgspec import structs

from difftest.adapters.titles import stored_titles
from difftest.artifacts.exports import FORMS
from difftest.artifacts.folder import Evidence
from difftest.artifacts.sharing import Redactor
from difftest.edit.anonymous import refilled, renamed
from difftest.execution.pool import TesterPool
from difftest.execution.prepared import PreparedCase
from difftest.execution.result import RunResult
from difftest.execution.tester import Tester
from difftest.graph import OPAQUE
from difftest.ops.evaluate import stays_in_domain
from difftest.results.errors import TargetUnavailable, UsageError, unknown
from difftest.results.status import Kind, Status
from difftest.store import entries, findings
from difftest.store.finding import Finding
from difftest.store.findings import StoredFinding
from difftest.store.folders import as_usage_error, write_whole
from difftest.triage import disagreement, evidence
from difftest.triage.identity import signature_of
from difftest.triage.intermittent import replay
from difftest.triage.replay import difference_on

_TRIES = 200
"""How many sets of random values --scrub tries."""


@dataclass(frozen=True)
class Exported:
    """The result of an export: the `files` written, whether the case still `fails`, and whether it may be `private`."""

    files: list[str]
    fails: bool
    private: bool


def export(workspace: Path, folder: Path, form: str, out: Path, scrub: bool, target: str | None = None) -> Exported:
    """Run a finding or an entry of the corpus again, and write it to `out` in another form.

    With `scrub` its names and values are replaced, and nothing is written unless it still fails.
    """
    if form not in FORMS:
        raise UsageError(unknown("form", form, FORMS))
    is_entry = entries.is_entry(folder)
    stored = _entry_as_finding(folder, target) if is_entry else findings.load_unlinked(folder)
    finding = structs.replace(Redactor(workspace).finding(stored), target=target or stored.finding.target)
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise _exists_already(out)
    _require_exportable(folder, finding, form, scrub)
    with closing(TesterPool(workspace=workspace, named=[target] if target else [])) as testers:
        tester = testers.get(finding.target)
        result = replay(tester, PreparedCase(stored.case, stored.models), stored.finding)
        if result.outcome.status == Status.UNSUPPORTED and not result.prepared.has_form_for(tester.target):
            raise UsageError(f"{finding.target} cannot take {folder}: {result.outcome.message}")
        fails = result.kind == finding.kind and finding.title in ("", *stored_titles(result.outcome))
        is_disagreement = finding.kind == Kind.DISAGREEMENT
        if is_disagreement:
            proof = _evidence_of_disagreement(tester, result, folder, scrub)
        elif scrub:
            if not fails:
                raise UsageError(f"{folder} does not fail here as it did, so a scrubbed copy cannot be confirmed")
            result = _scrubbed(tester, stored, result)
            proof = evidence.gather(tester, result)
        else:
            proof = evidence.gather(tester, result)

        def described(origin: str) -> Finding:
            signature = signature_of(tester.target, result)
            return evidence.describe(tester, result, proof, signature, origin, finding.reduced)

        if scrub:
            fresh = described("a model whose names and values were replaced")
            finding = structs.replace(fresh, id=finding.id, private=False, hits=1, notes=[])
        elif fails and not finding.rate and (is_entry or finding.target != stored.finding.target):
            fresh = described(finding.origin)  # no stored record describes this run
            finding = structs.replace(fresh, id=finding.id if is_entry else fresh.id, private=finding.private, hits=1)
    # The board has run other models, and its log can show them.
    files = FORMS[form](finding, replace(proof, outcome=replace(proof.outcome, board_log="")))
    with as_usage_error(out):
        out.parent.mkdir(parents=True, exist_ok=True)
        if not write_whole(out, files, out.parent):
            raise _exists_already(out)
    return Exported(list(files), fails or is_disagreement, finding.private)


def _exists_already(out: Path) -> UsageError:
    return UsageError(f"{out} is there already. Name a new folder with --out")


def _require_exportable(folder: Path, finding: Finding, form: str, scrub: bool) -> None:
    if finding.target == "outputs":
        raise UsageError(f"{folder} was judged from captured outputs: say with --target what is to run it")
    if finding.rate and scrub:
        raise UsageError(f"{folder} is intermittent, so a scrubbed copy cannot be confirmed")
    if finding.rate and form not in ("pytest", "finding"):
        raise UsageError(f"{folder} is intermittent, and --as {form} holds a single run. Use --as pytest or finding")


def _evidence_of_disagreement(tester: Tester, result: RunResult, folder: Path, scrub: bool) -> Evidence:
    """Compare the targets again. A disagreement can be exported only if it still shows, and never scrubbed."""
    difference = difference_on(tester, result.prepared)
    if scrub or not difference:
        cause = "cannot be written without the user's file" if scrub else "does not show here"
        raise UsageError(f"{folder} is a disagreement on an unknown operator, which {cause}")
    return disagreement.gather(tester, difference)


def _entry_as_finding(folder: Path, target: str | None) -> StoredFinding:
    """Describe the first failure that an entry expects, if possible of `target`."""
    entry = entries.load(folder)
    finding = entries.as_finding(entry, target) or entries.as_finding(entry)
    if finding is None:
        raise UsageError(f"{folder} expects no failure. If it fails now, `difftest check {folder}` files a finding")
    return StoredFinding(finding, entry.case, entry.models, {})


def _scrubbed(tester: Tester, stored: StoredFinding, original: RunResult) -> RunResult:
    """Find new names and values with which the case fails in the same way, and return that run.

    The model is written from the graph, so nothing else of the user's file comes along. The run is that of a fresh
    worker, which cannot print anything of the original. A board outlives its worker, so what it printed is dropped.
    """
    if OPAQUE in stored.case.graph.ops:
        raise UsageError("it holds an operator that difftest does not know, which cannot be written without the file")
    for case in islice(refilled(renamed(stored.case), np.random.default_rng(0)), _TRIES):
        if not stays_in_domain(case):
            continue
        result = tester.run_and_judge(PreparedCase(case))
        if not result.fails_like(original):
            continue
        tester.restart()
        is_as_clear = result.excess >= min(original.excess, 2)
        if is_as_clear and (fresh := tester.run_and_judge(result.prepared)).fails_like(original):
            return replace(fresh, outcome=replace(fresh.outcome, log="")) if tester.target.device else fresh
    raise TargetUnavailable(f"the failure did not survive any of {_TRIES} other sets of values. Nothing was written")
