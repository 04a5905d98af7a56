"""What the commands about stored cases print: `corpus` and `bisect`."""

import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from rich.console import RenderableType

from difftest.commands.bisect import Bisection
from difftest.commands.corpus_result import STATES, CorpusRun, Replayed
from difftest.reports.terminal import Text, counted, table
from difftest.store.entries import Entry
from difftest.store.observation import PASS

_STYLES = {"regressed": "bold red", "fixed": "bold green", "skipped": "yellow"}


def explanation(row: Replayed) -> str:
    got, ticket = textwrap.shorten(str(row.observed), 300, placeholder=" ..."), f" ({row.ticket})" * bool(row.ticket)
    expected = "nothing is recorded" if row.expected is None else f"expected {row.expected}"
    expected += " with another text" * (row.state == "regressed" and row.expected == row.observed.result)
    return f"{row.state} on {row.target} {row.observed.version}: {expected}, got {got}{ticket}"


def unconfirmed_failure(row: Replayed) -> str:
    got = textwrap.shorten(str(row.unconfirmed), 300, placeholder=" ...")
    return f"failed once on {row.target}, and not again in a fresh worker: {got}"


def _by_target(run: CorpusRun) -> dict[str, list[Replayed]]:
    rows: dict[str, list[Replayed]] = {name: [] for name in run.unavailable}
    for row in run.rows:
        rows.setdefault(row.target, []).append(row)
    return dict(sorted(rows.items()))


def troubles(run: CorpusRun) -> Iterator[Text]:
    yield from (Text(f"damaged: {message}", "bold red") for message in run.damaged)
    yield from (Text(f"{name} is not installed, and was left out", "yellow") for name in run.left_out)
    yield from (Text(f"{name} did not run: {reason}", "yellow") for name, reason in run.unavailable.items())
    yield from (
        Text(f"difftest itself failed; please report it:\n{trace}", "yellow") for trace in run.harness_errors[:3]
    )


def run_parts(run: CorpusRun) -> Iterator[RenderableType]:
    judged = {row.entry for row in run.rows if row.state != "skipped"}
    for row in run.rows:
        if row.state in ("regressed", "fixed") or row.lacks_verdict or row.entry not in judged:
            yield from (Text(f"corpus/{row.entry}", _STYLES[row.state]), Text(f"  {explanation(row)}"))
        if row.unconfirmed:
            yield Text(f"corpus/{row.entry} {unconfirmed_failure(row)}", "yellow")
    rows = table("target", "version", *STATES, numbers_from=2)
    for name, own in _by_target(run).items():
        states = Counter(row.state for row in own)
        rows.add_row(
            Text(name), Text(own[0].observed.version if own else ""), *(f"{states[state]:,}" for state in STATES)
        )
    if run.cases:
        yield rows
    else:
        yield Text("corpus/ has no entries to run. Add one with `difftest corpus add FINDING`.", "yellow")
    yield from troubles(run)
    yield from (Text(f"{name} was named, but judged nothing", "yellow") for name in run.idle_targets)
    states, unjudged = run.states, sum(row.lacks_verdict for row in run.rows)
    hint = " `difftest corpus accept` records that." if states["regressed"] or states["fixed"] or unjudged else ""
    news = f"{states['regressed']} regressed, {states['fixed']} fixed"
    if unjudged:
        news += f", {unjudged} without a verdict"
    yield Text(f"{counted(run.cases, 'case')} in {run.seconds:.1f} s: {news}.{hint}", "bold")


def run_object(run: CorpusRun) -> dict[str, Any]:
    targets: dict[str, Any] = {}
    for name, own in _by_target(run).items():
        results, states = Counter(row.observed.result for row in own), Counter(row.state for row in own)
        targets[name] = {
            "version": own[0].observed.version if own else "",
            "passed": results[PASS],
            "failed": sum(row.observed.failed for row in own),
            **{result: results[result] for result in ("unsupported", "undecided")},
            **{state: states[state] for state in STATES},
            "error": run.unavailable.get(name),
        }
    return {
        "cases": run.cases,
        "mean_ops": round(run.nodes / max(1, run.cases), 2),
        "harness_errors": len(run.harness_errors),
        "seconds": round(run.seconds, 2),
        "targets": targets,
        "findings": msgspec.to_builtins([row.finding for row in run.rows if row.finding]),
        "results": [
            {
                "entry": r.entry,
                "target": r.target,
                "state": r.state,
                "expected": r.expected,
                "result": r.observed.result,
                "unconfirmed": r.unconfirmed.result if r.unconfirmed else None,
            }
            for r in run.rows
        ],
        "damaged": run.damaged,
        "left_out": run.left_out,
    }


def list_parts(entries: Iterable[Entry]) -> Iterator[Text]:
    for entry in entries:
        rows = (f"{r.result} on {r.target}{f' {r.versions}' if r.versions else ''}" for r in entry.expected.expect)
        yield Text(entry.folder.name, "bold")
        yield Text(f"  {' > '.join(entry.case.graph.ops)}: {', '.join(rows)}  {entry.expected.ticket}".rstrip())


def bisection_parts(result: Bisection) -> Iterator[Text]:
    if result.first_bad is None:
        yield Text(f"It fails on none of the {counted(len(result.tried), 'release')} tried.", "bold")
        return
    before = (
        f"The last good one before it is {result.last_good}" if result.last_good else "No earlier one is known good"
    )
    yield Text(f"First bad: {result.first_bad}. {before}.", "bold")
    fixed = f"First fixed: {result.first_fixed}" if result.first_fixed else "Not fixed"
    yield Text(f"{fixed}. The last bad one is {result.last_bad}.", "bold")
