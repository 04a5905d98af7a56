"""What a run of many cases prints: its new bugs, a table of counts, and warnings. `check` and `merge` share parts."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from rich.console import RenderableType
from rich.table import Table

from difftest.artifacts.describe import headline
from difftest.bugs.bug import Bug
from difftest.bugs.titles import symptom
from difftest.reports.bugs import bug_count, news_lines
from difftest.reports.terminal import Text, counted, shortened, table
from difftest.results.status import STATUSES, Standing, Status
from difftest.runs.stats import Count, TargetStats
from difftest.runs.summary import Summary
from difftest.store.finding import Diagnosis, Finding


def counts_table(targets: Mapping[str, TargetStats], found: Counter[str], heading: str) -> Table:
    """Return a table with a row for each target: its cases by status, and the number of things `found`."""
    rows = table("target", "version", *STATUSES, heading, numbers_from=2)
    for name, target in targets.items():
        numbers = [*(target.counts[status] for status in STATUSES), found[name]]
        rows.add_row(Text(name), Text(target.version), *(f"{number:,}" for number in numbers))
    return rows


def styled_headline(finding: Finding) -> Text:
    """Return a finding's headline, in red if it is a new or changed failure on a valid model."""
    is_new = finding.standing == Standing.NEW
    style = "bold red" if finding.standing.fails_the_run and not finding.defect else "yellow"
    where, _, what = headline(finding).partition(" in ")
    return Text("" if is_new else f"{finding.standing}: ").append(where, style).append(f" in {what}")


def warnings(summary: Summary) -> Iterator[str]:
    """Yield what a reader must know besides the findings, such as a target that judged nothing."""
    for name, target in summary.stats.targets.items():
        yield from _target_warnings(name, target)
    if unfiled := summary.stats.unfiled:
        failures = counted(unfiled, "failure")
        yield f"{failures} got no folder: --max-findings was reached, or the run was cut short"
    if summary.failure and summary.failure not in summary.notes:
        yield f"The run stopped early: {summary.failure}"
    for trace, number in summary.stats.harness_errors.most_common(3):
        yield f"difftest itself failed on {counted(number, 'case')}. This is no finding; please report it:\n{trace}"


def _target_warnings(name: str, target: TargetStats) -> Iterator[str]:
    if target.error:
        yield f"{name} {target.error}"
    elif not (target.judged or target.coverage):
        yield f"{name} judged nothing: {_why_nothing_was_judged(target)}"
    if unconfirmed := target.counts[Count.UNCONFIRMED]:
        yield (
            f"{name} raised {counted(unconfirmed, 'alarm')} that no case showed by itself, counted as undecided: "
            "such an alarm needs intermediate values exposed, or its rerun was cut short"
        )
    if down := target.counts[Status.DOWN]:
        verdict = ": too many for the run to pass" if target.was_often_down else ""
        yield f"{name} was down for {counted(down, 'case')}, counted as undecided{verdict}"
    if recoveries := target.counts[Count.RECOVERIES]:
        yield f"{name} failed its canary {counted(recoveries, 'time')}, and came back"
    for shortcut, use in target.excused.items():
        yield f"{name} needed a shortcut in {counted(use.cases, 'case')}: {shortcut}, for up to {use.distance:.4g}"
    if target.on_cpu:
        cases = ", ".join(f"{op} in {counted(number, 'case')}" for op, number in target.on_cpu.most_common(8))
        more = " ..." if len(target.on_cpu) > 8 else ""
        yield f"{name} fell back to the CPU for {cases}{more}"


def _why_nothing_was_judged(target: TargetStats) -> str:
    if target.declined:
        return target.declined.most_common(1)[0][0]
    return "no check was tight enough" if target.counts.total() else "it had no time to finish a case"


def finding_lines(findings: Iterable[Finding]) -> Iterator[Text]:
    """Yield three lines for each finding: its headline, its symptom with the diagnosis, and its folder."""
    for finding in findings:
        hits = f"  ({counted(finding.hits, 'hit')}{'' if finding.reduced else ', not reduced'})"
        yield styled_headline(finding).append(hits)
        diagnosis = finding.diagnosis or Diagnosis()
        details = [shortened(symptom(finding), 220), *diagnosis.patterns]
        if diagnosis.explanation:
            details.append(f"as if {diagnosis.explanation.text}")
        if diagnosis.vanishes:
            details.append(f"vanishes {diagnosis.vanishes[0]}")
        if finding.also_in:
            details.append(f"also in {', '.join(finding.also_in)}")
        if finding.rate:
            details.append(f"failed in {finding.rate.failures} of {counted(finding.rate.runs, 'run')}")
        yield Text("  " + "; ".join(details))
        yield Text(f"  {finding.path}", "dim")


def bugs_and_counts(targets: Mapping[str, TargetStats], bugs: Sequence[Bug]) -> Iterator[RenderableType]:
    """Yield a line for each bug that is news, and the table of counts."""
    if lines := list(news_lines(bugs)):
        yield from (*lines, Text())
    yield counts_table(targets, Counter(target for bug in bugs for target in bug.targets), "bugs")
    yield Text()


def summary_parts(summary: Summary) -> Iterator[RenderableType]:
    """Yield the summary of a fuzzing run, or of a batch."""
    yield from bugs_and_counts(summary.stats.targets, summary.bugs)
    for warning in (*summary.notes, *warnings(summary)):
        yield Text(warning, "yellow")
    yield Text(_closing_line(summary), "bold")


def _closing_line(summary: Summary) -> str:
    stats = summary.stats
    if any(target.judged for target in stats.targets.values()):
        found = bug_count(summary.bugs, has_baseline=bool(stats.baseline))
        line = f"{found} from {counted(stats.cases, 'case')} in {summary.seconds:.1f} s"
    else:
        line = "Nothing could be judged"
    line += ", interrupted." if summary.interrupted else "."
    if summary.seed is not None:
        line += f" Seed {summary.seed}."
    if any(bug.status.fails_the_run for bug in summary.bugs):
        line += " `difftest bugs` lists their findings."
    if summary.resumable:
        line += " --resume goes on from here."
    return line
