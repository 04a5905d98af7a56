"""Runs one entry of the corpus on one target, and compares the result with what the entry expects."""

from dataclasses import replace

from msgspec import structs

from difftest.adapters.redaction import without_secrets
from difftest.commands.corpus.result import Replayed, State
from difftest.execution.prepared import PreparedCase
from difftest.execution.tester import Tester
from difftest.results.errors import TargetUnavailable
from difftest.results.status import Kind, Standing, Status
from difftest.store.entries import Entry, Expectation, Expected
from difftest.store.observation import Observation
from difftest.triage import evidence
from difftest.triage.identity import signature_of
from difftest.triage.replay import observe, with_recorded_values


def state_of(recorded: Expected, expected: Expectation | None, observed: Observation) -> State:
    """Compare a result with the expected one.

    Any failure but the expected one is a regression, so that a known bug hides no other.
    """
    if observed.result == Status.PASSED:
        return State.FIXED if expected and expected.result in tuple(Kind) else State.PASSING
    if expected and observed.shows(expected.result, expected.error if observed.failed else None):
        if recorded.change_in(expected, observed):
            return State.CHANGED
        return State.KNOWN if observed.failed else State.SKIPPED
    if expected and observed.is_rid_of(expected.result):
        return State.FIXED
    if observed.unknown_ops:
        return State.SKIPPED
    is_wrong = observed.failed and observed.result != Kind.ACCEPTED_INVALID
    had_verdict = expected and expected.result not in (Status.UNSUPPORTED, Status.UNDECIDED)
    return State.REGRESSED if is_wrong or had_verdict else State.SKIPPED


def replay(tester: Tester, entry: Entry, prepared: PreparedCase | None = None, recording: bool = False) -> Replayed:
    """Run an entry on a target.

    A regression, a change or a fix must show again in a fresh worker, since an earlier case may have damaged this one.
    With `recording`, the result also has the wrong values that the entry is to record.
    """
    name = tester.target.name
    prepared = prepared or PreparedCase(entry.case, entry.models)
    expected = entry.expected.of(name, tester.version)
    if expected and expected.error:  # the target's own words are redacted too
        expected = structs.replace(expected, error=without_secrets(expected.error, tester.target))
    observed, result = observe(tester, prepared)
    first = observed
    if state_of(entry.expected, expected, observed) in (State.REGRESSED, State.CHANGED, State.FIXED):
        tester.restart()
        observed, result = observe(tester, prepared)
    if observed.result == Status.UNDECIDED and observed.detail:
        raise TargetUnavailable(f"the device is down: {observed.detail}")
    state = state_of(entry.expected, expected, observed)
    if recording:
        observed = with_recorded_values(tester, prepared, observed)
    wanted = expected.result if expected else None
    row = Replayed(entry.folder.name, name, state, wanted, observed, entry.expected.ticket)
    if state == State.KNOWN and expected and expected.error not in (None, observed.error):
        row = replace(row, has_former_title=True)
    if expected and observed.wrong and state == State.KNOWN:
        row = replace(row, lacks_values=not expected.values)
    if expected and state == State.CHANGED:
        row = replace(row, change=entry.expected.change_in(expected, observed))
    failing = (State.REGRESSED, State.CHANGED)
    if first.failed and state_of(entry.expected, expected, first) in failing and state not in failing:
        row = replace(row, unconfirmed=first)
    if result is None or state not in failing:
        return row
    signature = signature_of(tester.target, result)
    finding = evidence.describe(tester, result, evidence.gather(tester, result), signature, "the corpus", reduced=True)
    standing = Standing.CHANGED if state == State.CHANGED else Standing.NEW
    return replace(row, finding=structs.replace(finding, hits=1, path=str(entry.folder), standing=standing))
