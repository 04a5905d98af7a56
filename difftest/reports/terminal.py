"""Summaries for people. All text goes through `Text`, so none of it is read as markup."""

import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text as RichText

from difftest.adapters.target import Target
from difftest.artifacts.describe import headline, symptom
from difftest.commands.merge import Merged
from difftest.results.status import STANDINGS, STATUSES, Status
from difftest.results.text import printable
from difftest.runs.stats import TargetStats
from difftest.runs.summary import Summary
from difftest.store.finding import Diagnosis, Finding

_WHOLE = ("target", "findings", *STATUSES)
"""On a narrow terminal the other columns give way."""


class Text(RichText):
    """Names come from users' files, so control characters in them are shown, not obeyed."""

    def __init__(self, text: str = "", style: Any = "", **options: Any) -> None:
        super().__init__(printable(text), style, **options)

    def append(self, text: Any, style: Any = None) -> "Text":
        super().append(printable(text) if isinstance(text, str) else text, style)
        return self


def console(stderr: bool = False) -> Console:
    """A log has no right margin."""
    screen = Console(stderr=stderr)
    return screen if screen.is_terminal else Console(stderr=stderr, width=200)


def table(*headers: str, numbers_from: int = 99) -> Table:
    rows = Table(box=None, pad_edge=False, header_style="bold")
    for position, header in enumerate(headers):
        rows.add_column(header, justify="right" if position >= numbers_from else "left", no_wrap=header in _WHOLE)
    return rows


def counts_table(targets: Mapping[str, TargetStats], findings: Iterable[Finding]) -> Table:
    rows = table("target", "version", *STATUSES, "findings", numbers_from=2)
    found = Counter(finding.target for finding in findings)
    for name, target in targets.items():
        numbers = [*(target.counts[status] for status in STATUSES), found[name]]
        rows.add_row(Text(name), Text(target.version), *(f"{number:,}" for number in numbers))
    return rows


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def styled_headline(finding: Finding) -> Text:
    style = "bold red" if finding.standing == "new" and not finding.defect else "yellow"
    where, _, what = headline(finding).partition(" in ")
    return Text(f"{finding.standing}: " * (finding.standing != "new")).append(where, style).append(f" in {what}")


def warnings(summary: Summary) -> Iterator[str]:
    for name, target in summary.stats.targets.items():
        if target.error:
            yield f"{name} {target.error}"
        elif not (target.judged or target.coverage):
            cause = "it had no time to finish a case" if not target.counts.total() else "no check was tight enough"
            if target.declined:
                cause = target.declined.most_common(1)[0][0]
            yield f"{name} judged nothing: {cause}"
        if unconfirmed := target.counts["unconfirmed"]:
            yield (
                f"{name} raised {counted(unconfirmed, 'alarm')} that no case showed by itself, counted as undecided: "
                "such an alarm needs intermediate values exposed, or its rerun was cut short"
            )
        if down := target.counts[Status.DOWN]:
            verdict = ": too many for the run to pass" if target.was_often_down else ""
            yield f"{name} was down for {counted(down, 'case')}, counted as undecided{verdict}"
        if recoveries := target.counts["recoveries"]:
            yield f"{name} failed its canary {counted(recoveries, 'time')}, and came back"
        for shortcut, use in target.excused.items():
            yield f"{name} needed a shortcut in {counted(use.cases, 'case')}: {shortcut}, for up to {use.distance:.4g}"
        if target.on_cpu:
            cases = ", ".join(f"{op} in {counted(number, 'case')}" for op, number in target.on_cpu.most_common(8))
            yield f"{name} fell back to the CPU for {cases}" + " ..." * (len(target.on_cpu) > 8)
    if unfiled := summary.stats.unfiled:
        failures = counted(unfiled, "failure")
        yield f"{failures} got no folder: --max-findings was reached, or the run was cut short"
    if summary.failure and summary.failure not in summary.notes:
        yield f"The run stopped early: {summary.failure}"
    for trace, number in summary.stats.harness_errors.most_common(3):
        yield f"difftest itself failed on {counted(number, 'case')}. This is no finding; please report it:\n{trace}"


def finding_lines(findings: Iterable[Finding]) -> Iterator[Text]:
    for finding in findings:
        hits = f"  ({counted(finding.hits, 'hit')}{'' if finding.reduced else ', not reduced'})"
        yield styled_headline(finding).append(hits)
        found = finding.diagnosis or Diagnosis()
        clues = [*found.patterns, *(f"vanishes {remedy}" for remedy in found.vanishes[:1])]
        clues += [f"also in {', '.join(finding.also_in)}"] * bool(finding.also_in)
        if finding.rate:
            clues.append(f"failed in {finding.rate.failures} of {counted(finding.rate.runs, 'run')}")
        yield Text("  " + "; ".join([textwrap.shorten(symptom(finding), 220, placeholder=" ..."), *clues]))
        yield Text(f"  {finding.path}", "dim")


def finding_count(findings: Sequence[Finding], has_baseline: bool = False) -> str:
    standings = Counter(finding.standing for finding in findings)
    parts = [f"{standings[standing]} {standing}" for standing in STANDINGS if standings[standing] or standing == "new"]
    return counted(standings.total(), "finding") + f" ({', '.join(parts)})" * (len(parts) > 1 or has_baseline)


def _results(targets: Mapping[str, TargetStats], findings: Sequence[Finding]) -> Iterator[RenderableType]:
    yield from finding_lines(findings)
    if findings:
        yield Text()
    yield counts_table(targets, findings)
    yield Text()


def merged_parts(merged: Merged, out: Path) -> Iterator[RenderableType]:
    yield from _results(merged.targets, merged.findings)
    for warning in (*(f"Could not be read: {message}" for message in merged.damaged), *merged.gaps):
        yield Text(warning, "yellow")
    source = f"{counted(merged.cases, 'case')} of {counted(len(merged.runs), 'run')}"
    closing = f"Merged into {out}: {finding_count(merged.findings)} from {source}"
    if repeats := merged.read - len(merged.findings):
        closing += f", without {counted(repeats, 'repeat')}"
    yield Text(f"{closing}.", "bold")


def summary_parts(summary: Summary) -> Iterator[RenderableType]:
    stats, findings = summary.stats, summary.findings
    yield from _results(stats.targets, findings)
    for warning in (*summary.notes, *warnings(summary)):
        yield Text(warning, "yellow")
    closing = finding_count(findings, bool(stats.baseline))
    closing += f" from {counted(stats.cases, 'case')} in {summary.seconds:.1f} s"
    if not any(target.judged for target in stats.targets.values()):
        closing = "Nothing could be judged"
    closing += ", interrupted" * summary.interrupted + ("." if summary.seed is None else f". Seed {summary.seed}.")
    yield Text(closing + " --resume goes on from here." * summary.resumable, "bold")


def show(console: Console, parts: Iterable[RenderableType]) -> None:
    for part in parts:
        console.print(part, soft_wrap=isinstance(part, Text))


def print_targets(console: Console, targets: Iterable[Target]) -> None:
    rows = table("target", "format", "version", "status")
    for target in targets:
        missing = target.missing()
        ready = "ready" if target.runs_by_default else "runs when named"
        ready += f" ({target.source})" if target.source else ", and is installed then" * bool(target.definition.version)
        status = Text(f"missing: {missing}", "yellow") if missing else Text(ready)
        rows.add_row(Text(target.name), target.format, Text("" if missing else target.installed_version()), status)
    console.print(rows)
