"""What `check` prints for people: the answer first, then what it rests on."""

import textwrap
from collections.abc import Iterator, Mapping

from rich.console import RenderableType

from difftest.oracle.difference import Distance
from difftest.oracle.verdict import UsedShortcut
from difftest.reports.models import LISTED, STYLES, preamble, short_name, some
from difftest.reports.terminal import Text, counted, finding_count, finding_lines, table, warnings
from difftest.results.status import Status
from difftest.runs.coverage import Coverage
from difftest.runs.summary import Summary

_NO_RESULT = {"declined": "declines the untouched file", "not run": "cannot be given the file", "down": "is down"}


def _shortened(text: str, width: int = 240) -> str:
    """Keep both ends: a runtime names its places first, and the cause last."""
    text = " ".join(text.split())
    return text if len(text) <= width else f"{text[: width // 3]} ... {text[-2 * width // 3 :]}"


def operator_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{op} ({number})" if number > 1 else op for op, number in counts.items())


def answer(coverage: Coverage) -> str:
    """One target's verdict in a sentence or two."""
    if coverage.invalid:
        return _shortened(coverage.reason)
    file, verdict = coverage.untouched, _verdict(coverage)
    if coverage.copy and verdict and (coverage.wrong or not coverage.disagreements):
        verdict = f"on {coverage.copy}: {verdict}"
    if file and file.result not in (Status.RAN, "not given"):
        did = _NO_RESULT.get(file.result)
        lead = f"{did or f'fails on the untouched file, {file.result}'}: {_shortened(file.detail)}"
        return f"{lead.rstrip('.')}. Apart from that, {verdict}" if verdict else lead
    if coverage.variant:
        lead = "the untouched file compiles and runs. What" if coverage.ran_the_file else "what"
        return f"{lead} fails is a variant that difftest made, {coverage.variant}: {verdict}"
    return verdict or "nothing could be judged"


def _verdict(coverage: Coverage) -> str:
    file = coverage.untouched
    reason = "" if file and " ".join(coverage.reason.split()) == file.detail else _shortened(coverage.reason)
    parts = []
    if coverage.wrong:
        (node, op, kind), *rest = coverage.wrong
        later = [f"{short_name(name)} ({op})" for name, op, _ in rest]
        parts.append(
            f"first wrong node: {short_name(node)} ({op}), {kind}" + (f". Also {some(later)}" if later else "")
        )
    if coverage.disagreements:
        first, *others = coverage.disagreements
        later = [f"{short_name(each.node)} ({each.op})" for each in others]
        where = f"disagreement with {first.other} at node {short_name(first.node)} ({first.op}), on equal inputs"
        parts.append(f"{where}: {first.values}" + (f". Also {some(later)}" if later else ""))
    if parts:
        return "; ".join(parts)
    if coverage.status == Status.FAILED:
        is_the_files = file is not None and file.result not in (Status.RAN, "not given")
        return reason or ("" if is_the_files else "fails in a way that no single node or edge does: see its finding")
    if coverage.status != Status.PASSED:
        if coverage.unjudged:
            parts.append(f"difftest has no bounds for {operator_counts(coverage.unjudged)}")
        if coverage.loose:
            parts.append(f"not judged tightly: {some(list(map(short_name, coverage.loose)))}")
        return "; ".join(filter(None, (*parts, reason)))
    if coverage.captured:
        return "every captured tensor is legal"
    if coverage.reason:
        return "legal piece by piece" + (f". {reason}" if reason else "")
    if coverage.grows_from is None:
        is_exact = coverage.layers and not (coverage.opaque or coverage.shortcuts)
        return "legal, and every quantized layer is exactly rounded" if is_exact else "legal"
    start = short_name(coverage.grows_from)
    return (
        f"legal rounding, which grows from node {start}. "
        f"The outputs differ from exact rounding by at most {coverage.difference:.4g}"
    )


def _table(summary: Summary, covered: Mapping[str, Coverage]) -> RenderableType:
    headers = ("target", "version", "untouched file", "verdict", "weight layers judged", "tight nodes", "tight edges")
    rows = table(*headers, numbers_from=4)
    for name, coverage in covered.items():
        is_copy = coverage.copy and coverage.status == Status.PASSED
        rows.add_row(
            Text(name),
            Text(summary.targets[name].version),
            coverage.untouched.result if coverage.untouched else "",
            Text("copy passed" if is_copy else coverage.status, STYLES.get(coverage.status, "")),
            f"{coverage.judged_weight_layers} of {coverage.weight_layers}",
            f"{coverage.tight_nodes}/{coverage.nodes}",
            "" if coverage.captured else f"{coverage.tight_edges}/{coverage.edges}",
        )
    return rows


def _shortcut_lines(shortcuts: list[UsedShortcut]) -> Iterator[str]:
    for kind in dict.fromkeys(each.shortcut for each in shortcuts):
        own = [each for each in shortcuts if each.shortcut == kind]
        worst, tensors = max(own, key=lambda each: each.distance), len({each.tensor for each in own})
        yield (
            f"Legal only by a shortcut, in {counted(tensors, 'tensor')}: {kind}. "
            f"It excuses up to {worst.distance:.4g}, in {short_name(worst.tensor)}."
        )


def _details(coverage: Coverage) -> Iterator[str]:
    if coverage.compared and not coverage.disagreements:
        yield f"No clear difference from other targets on {counted(coverage.compared, 'unknown node')}, each run alone."
    yield from coverage.settings
    yield from _shortcut_lines(coverage.shortcuts)
    yield from (textwrap.shorten(note, 400, placeholder=" ...") for note in coverage.notes[:LISTED])
    if len(coverage.notes) > LISTED:
        yield f"And {len(coverage.notes) - LISTED} more, which `difftest lower` and --json give."


def _distance_lines(distances: list[Distance]) -> Iterator[Text]:
    """Each side against the first, and the farthest pair if that is another. --json has all pairs."""
    if not distances:
        yield Text("Outputs: no two targets gave any that could be compared.")
        return
    seconds = {each.second for each in distances}
    shown = [each for each in distances if each.first not in seconds]
    farthest = max(distances, key=lambda each: each.order)
    if farthest.order > max(each.order for each in shown):
        shown.append(farthest)
    yield Text("Outputs on equal inputs:", "bold")
    yield from (Text(f"  {each.second} and {each.first}: {each}") for each in shown)


def _unjudged_lines(covered: Mapping[str, Coverage]) -> Iterator[Text]:
    groups = {
        "unjudged": "Not judged, and quantized: {}. --waive NAME lets a target pass without one of these.",
        "waived": "Not judged, and waived: {}.",
        "unjudged_float": "Not judged, and not quantized: {}.",
    }
    for field, sentence in groups.items():
        counts = {op: number for coverage in covered.values() for op, number in getattr(coverage, field).items()}
        if counts:
            yield Text(sentence.format(operator_counts(counts)), "yellow")


def _closing(summary: Summary) -> str:
    lacking = summary.without_verdict or [name for name, target in summary.targets.items() if not target.judged]
    found = finding_count(summary.findings, bool(summary.stats.baseline))
    if summary.exit_code == 3 and lacking:
        found = f"No verdict on {some(lacking)}, so this is not a pass. {found}"
    return f"{found}, in {summary.seconds:.1f} s."


def check_parts(summary: Summary) -> Iterator[RenderableType]:
    covered = {name: target.coverage for name, target in summary.targets.items() if target.coverage}
    if summary.invalid:
        yield from preamble(summary.notes, summary.problems)
        yield from (Text(f"{name}: {answer(coverage)}") for name, coverage in covered.items())
        yield Text("The model is invalid, so no runtime is blamed.", "bold")
        return
    yield from (_table(summary, covered), Text())
    for name, coverage in covered.items():
        yield Text().append(f"{name}: ", "bold").append(answer(coverage))
        yield from (Text(f"  {line}") for line in _details(coverage))
    yield Text()
    if not any(coverage.invalid for coverage in covered.values()):
        yield from _distance_lines(summary.distances)
    yield from _unjudged_lines(covered)
    yield from preamble(summary.notes, summary.problems)
    yield Text()
    yield from finding_lines(summary.findings)
    yield from (Text(warning, "yellow") for warning in warnings(summary))
    yield Text(_closing(summary), "bold")
