"""What `check`, `lint` and `verify` print for people."""

import textwrap
from collections.abc import Iterator

from rich.console import RenderableType

from difftest.graph.validity import Problem
from difftest.reports.terminal import Text, counted, finding_count, finding_lines, table, warnings
from difftest.results.tally import Coverage, Summary
from difftest.results.verification import LintResult, Verification

_LISTED = 4
_STYLES = {"passed": "green", "failed": "bold red", "error": "bold red", "warning": "yellow"}


def _name(name: str) -> str:
    """Converters join the names of all that they fused. --json has them in full."""
    return repr(name if len(name) <= 70 else f"{name[:67]}...")


def _some(names: list[str]) -> str:
    return ", ".join(names[:_LISTED]) + (f" and {len(names) - _LISTED} more" if len(names) > _LISTED else "")


def _preamble(notes: list[str], problems: list[Problem]) -> Iterator[Text]:
    yield from (Text().append(f"{p.severity}: ", _STYLES[p.severity]).append(str(p)) for p in problems)
    yield from (Text(f"note: {note}") for note in notes)


def answer(coverage: Coverage) -> str:
    reason = textwrap.shorten(coverage.reason, 240, placeholder=" ...")
    if coverage.invalid:
        return reason
    if coverage.wrong:
        (node, op, kind), later = coverage.wrong[0], [f"{_name(name)} ({op})" for name, op, _ in coverage.wrong[1:]]
        return f"first wrong node: {_name(node)} ({op}), {kind}" + (f". Also {_some(later)}" if later else "")
    if coverage.status == "failed":
        return "fails in a way that no single node or edge does: see its finding"
    if coverage.status != "passed":
        loose = f"not judged tightly: {_some(list(map(_name, coverage.loose)))}" if coverage.loose else ""
        return "; ".join(filter(None, (loose, reason))) or "nothing could be judged"
    if coverage.captured:
        return "every captured tensor is legal"
    if reason:
        return f"legal piece by piece, but it does not run the whole model: {reason}"
    if coverage.grows_from is None:
        return "legal, and every layer is exactly rounded"
    start = _name(coverage.grows_from)
    return f"legal rounding, which grows from node {start}. The outputs differ by at most {coverage.difference:.4g}"


def check_parts(summary: Summary) -> Iterator[RenderableType]:
    covered = {name: (target, target.coverage) for name, target in summary.tally.targets.items() if target.coverage}
    yield from _preamble(summary.notes, summary.problems)
    if summary.invalid:
        yield from (Text(f"{name}: {answer(coverage)}") for name, (_, coverage) in covered.items())
        yield Text("The model is invalid, so no runtime is blamed.", "bold")
        return
    rows = table("target", "version", "verdict", "tight nodes", "tight edges", numbers_from=3)
    for name, (target, c) in covered.items():
        edges = "" if c.captured else f"{c.tight_edges}/{c.edges}"
        rows.add_row(
            Text(name),
            Text(target.version),
            Text(c.status, _STYLES.get(c.status, "")),
            f"{c.tight_nodes}/{c.nodes}",
            edges,
        )
    yield from (Text(), rows, Text())
    for name, (_, coverage) in covered.items():
        yield Text().append(f"{name}: ", "bold").append(answer(coverage))
        yield from (Text("  " + textwrap.shorten(note, 400, placeholder=" ...")) for note in coverage.notes[:_LISTED])
        if len(coverage.notes) > _LISTED:
            yield Text(f"  And {len(coverage.notes) - _LISTED} more, which `difftest lower` and --json give.")
    if opaque := max((coverage.opaque for _, coverage in covered.values()), default=0):
        yield Text(f"Not judged anywhere: {counted(opaque, 'opaque node')}.", "yellow")
    yield Text()
    yield from finding_lines(summary.findings)
    yield from (Text(warning, "yellow") for warning in warnings(summary))
    closing = (
        finding_count(summary.findings, bool(summary.tally.baseline))
        if summary.exit_code != 3 or summary.findings
        else "No target was judged in full"
    )
    yield Text(f"{closing}, in {summary.seconds:.1f} s.", "bold")


def lint_parts(result: LintResult) -> Iterator[RenderableType]:
    yield from _preamble(result.notes, result.problems)
    errors, others = len(result.errors), len(result.problems) - len(result.errors)
    yield Text(
        f"{counted(errors, 'error')} and {counted(others, 'warning')} in {counted(result.nodes, 'node')}.", "bold"
    )


def verify_parts(result: Verification) -> Iterator[RenderableType]:
    yield from _preamble(result.notes, [])
    rows = table("max", "mean", "SQNR dB", "clipped", "", "operator", "tensor")
    for column in rows.columns[:4]:
        column.justify = "right"
    rows.columns[-1].overflow = "ellipsis"
    widest = max([result.tolerance, 1e-9, *(layer.max_error for layer in result.layers)])
    for layer in result.layers:
        style, ratio = (
            "red" * (layer.max_error > result.tolerance),
            "" if layer.sqnr_db is None else f"{layer.sqnr_db:.1f}",
        )
        bar = Text("#" * round(8 * layer.max_error / widest), style)
        rows.add_row(
            Text(f"{layer.max_error:.2f}", style),
            f"{layer.mean_error:.2f}",
            ratio,
            f"{layer.saturated:.1%}" * (layer.saturated > 0),
            bar,
            layer.op,
            Text(_name(layer.tensor)[1:-1], no_wrap=True),
        )
    yield rows
    if result.not_verified:
        yield Text(f"Not verified: {_some(result.not_verified)}", "yellow")
    scope = "with drift from the input on" if result.whole_model else "each on its own inputs"
    over = f"{len(result.over_tolerance)} of {counted(len(result.layers), 'layer')} over {result.tolerance:g} steps"
    yield Text(f"{over}, {scope}." if result.layers else "No layer could be verified.", "bold")
