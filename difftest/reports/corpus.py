"""What `corpus run`, `corpus accept` and `corpus list` print, for people and as JSON."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from rich.console import RenderableType

from difftest.commands.corpus.result import CorpusRun, Replayed, State
from difftest.reports.bugs import bug_objects
from difftest.reports.terminal import Text, counted, shortened, table
from difftest.results.status import Status
from difftest.store.entries import Entry

_STYLES = {State.REGRESSED: "bold red", State.CHANGED: "bold red", State.FIXED: "bold green", State.SKIPPED: "yellow"}


def explanation(row: Replayed) -> str:
    """Say in one line what an entry expected of a target, and what it got."""
    ticket = f" ({row.ticket})" if row.ticket else ""
    if row.state == State.CHANGED:
        return f"{row.state} on {row.target} {row.observed.version}: {shortened(row.change, 300)}{ticket}"
    expected = "nothing is recorded" if row.expected is None else f"expected {row.expected_word}"
    if row.state == State.REGRESSED and row.expected == row.observed.result:
        expected += " with another text"
    got = shortened(str(row.observed), 300)
    return f"{row.state} on {row.target} {row.observed.version}: {expected}, got {got}{ticket}"


def unconfirmed_failure(row: Replayed) -> str:
    return f"failed once on {row.target}, and not again in a fresh worker: {shortened(str(row.unconfirmed), 300)}"


def _by_target(run: CorpusRun) -> dict[str, list[Replayed]]:
    """Group the rows by target. A target that could not run has an empty list."""
    rows: dict[str, list[Replayed]] = {name: [] for name in run.unavailable}
    for row in run.rows:
        rows.setdefault(row.target, []).append(row)
    return dict(sorted(rows.items()))


def troubles(run: CorpusRun) -> Iterator[Text]:
    """Yield a line for each entry or target that could not be run."""
    for message in run.damaged:
        yield Text(f"damaged: {message}", "bold red")
    for name in run.left_out:
        yield Text(f"{name} is not installed, and was left out", "yellow")
    for name, reason in run.unavailable.items():
        yield Text(f"{name} did not run: {reason}", "yellow")
    for trace in run.harness_errors[:3]:
        yield Text(f"difftest itself failed; please report it:\n{trace}", "yellow")


def run_parts(run: CorpusRun) -> Iterator[RenderableType]:
    """Yield the entries that need attention, a table of counts, and the closing line."""
    judged = {row.entry for row in run.rows if row.state != State.SKIPPED}
    for row in run.rows:
        if row.has_changed or row.lacks_verdict or row.entry not in judged:
            yield from (Text(f"corpus/{row.entry}", _STYLES[row.state]), Text(f"  {explanation(row)}"))
        if row.unconfirmed:
            yield Text(f"corpus/{row.entry} {unconfirmed_failure(row)}", "yellow")
    rows = table("target", "version", *State, numbers_from=2)
    for name, own in _by_target(run).items():
        states = Counter(row.state for row in own)
        rows.add_row(
            Text(name), Text(own[0].observed.version if own else ""), *(f"{states[state]:,}" for state in State)
        )
    if run.cases:
        yield rows
    else:
        yield Text("corpus/ has no entries to run. Add one with `difftest corpus add FINDING`.", "yellow")
    yield from troubles(run)
    yield from (Text(f"{name} was named, but judged nothing", "yellow") for name in run.idle_targets)
    if lacking := sum(row.lacks_values for row in run.rows):
        results = counted(lacking, "known wrong result")
        yield Text(
            f"No values are recorded of {results}, so a change goes unnoticed. `corpus accept` records them.", "yellow"
        )
    yield Text(_closing_line(run), "bold")


def _closing_line(run: CorpusRun) -> str:
    regressed, fixed = run.states[State.REGRESSED], run.states[State.FIXED]
    unjudged = sum(row.lacks_verdict for row in run.rows)
    changes = f"{regressed} regressed, {fixed} fixed"
    if changed := run.states[State.CHANGED]:
        changes += f", {changed} changed"
    if unjudged:
        changes += f", {unjudged} without a verdict"
    hint = " `difftest corpus accept` records that." if regressed or fixed or changed or unjudged else ""
    return f"{counted(run.cases, 'case')} in {run.seconds:.1f} s: {changes}.{hint}"


def accept_parts(run: CorpusRun, changed: Sequence[Replayed]) -> Iterator[Text]:
    for row in changed:
        was = row.expected_word or "not recorded"
        if row.state == State.CHANGED:
            was = "the same, with other values"
        elif row.lacks_values:
            was = "the same, without its values"
        elif row.has_former_title:
            was = "the same, with a less exact error text"
        yield Text(f"corpus/{row.entry}: {row.observed.word} on {row.target}, was {was}")
    yield from troubles(run)
    yield Text(f"Recorded {counted(len(changed), 'change')}.", "bold")


def run_object(run: CorpusRun) -> dict[str, Any]:
    targets: dict[str, Any] = {}
    for name, own in _by_target(run).items():
        results = Counter(row.observed.result for row in own)
        states = Counter(row.state for row in own)
        targets[name] = {
            "version": own[0].observed.version if own else "",
            "passed": results[Status.PASSED],
            "failed": sum(row.observed.failed for row in own),
            **{result: results[result] for result in (Status.UNSUPPORTED, Status.UNDECIDED)},
            **{state: states[state] for state in State},
            "error": run.unavailable.get(name),
        }
    return {
        "cases": run.cases,
        "mean_ops": round(run.nodes / max(1, run.cases), 2),
        "harness_errors": len(run.harness_errors),
        "seconds": round(run.seconds, 2),
        "targets": targets,
        "bugs": bug_objects(run.bugs),
        "findings": msgspec.to_builtins([row.finding for row in run.rows if row.finding]),
        "results": [
            {
                "entry": row.entry,
                "target": row.target,
                "state": row.state,
                "expected": row.expected_word,
                "result": row.observed.word,
                "unconfirmed": row.unconfirmed.word if row.unconfirmed else None,
            }
            for row in run.rows
        ],
        "damaged": run.damaged,
        "left_out": run.left_out,
    }


def list_parts(entries: Sequence[Entry], damaged: Sequence[str]) -> Iterator[Text]:
    for entry in entries:
        expectations = []
        for row in entry.expected.expect:
            versions = f" {row.versions}" if row.versions else ""
            expectations.append(f"{row.word} on {row.target}{versions}")
        yield Text(entry.folder.name, "bold")
        yield Text(f"  {' > '.join(entry.case.graph.ops)}: {', '.join(expectations)}  {entry.expected.ticket}".rstrip())
    for message in damaged:
        yield Text(f"damaged: {message}", "bold red")
    yield Text(f"{counted(len(entries), 'case')}.")


def list_object(entries: Sequence[Entry], damaged: Sequence[str]) -> dict[str, Any]:
    rows = [
        {"name": entry.folder.name, "ops": entry.case.graph.ops, **msgspec.to_builtins(entry.expected)}
        for entry in entries
    ]
    return {"entries": rows, "damaged": damaged}
