"""What `check` prints: each target's verdict first, then what it rests on."""

from collections.abc import Iterator, Mapping

from rich.console import RenderableType

from difftest.oracle.difference import Distance
from difftest.oracle.verdict import UsedShortcut
from difftest.reports.bugs import bug_count
from difftest.reports.problems import problems_and_notes
from difftest.reports.runs import finding_lines, warnings
from difftest.reports.terminal import MOST_LISTED, STYLES, Text, counted, first_few, short_name, shortened, table
from difftest.results.status import Status
from difftest.runs.coverage import Coverage, Untouched
from difftest.runs.summary import Summary

_NO_RESULT = {
    Untouched.DECLINED: "declines the untouched file",
    Untouched.NOT_RUN: "cannot be given the file",
    Status.DOWN: "is down",
}


def _both_ends(text: str, width: int = 240) -> str:
    """Cut out the middle of a long error. A runtime names the place first, and the cause last."""
    text = " ".join(text.split())
    return text if len(text) <= width else f"{text[: width // 3]} ... {text[-2 * width // 3 :]}"


def operator_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{op} ({number})" if number > 1 else op for op, number in counts.items())


def answer(coverage: Coverage) -> str:
    """Return one target's verdict in a sentence or two, starting with any trouble on the untouched file."""
    if coverage.invalid:
        return _both_ends(coverage.reason)
    verdict = _verdict(coverage)
    if coverage.copy and verdict and (coverage.wrong or not coverage.disagreements):
        verdict = f"on {coverage.copy}: {verdict}"
    if file := _file_that_did_not_run(coverage):
        what = _NO_RESULT.get(file.result, f"fails on the untouched file, {file.result}")
        lead = f"{what}: {_both_ends(file.detail)}"
        return f"{lead.rstrip('.')}. Apart from that, {verdict}" if verdict else lead
    if coverage.variant:
        lead = "the untouched file compiles and runs. What" if coverage.ran_the_file else "what"
        return f"{lead} fails is a variant that difftest made, {coverage.variant}: {verdict}"
    return verdict or "nothing could be judged"


def _file_that_did_not_run(coverage: Coverage) -> Untouched | None:
    """Return what happened to the user's own file, if the target reads its format and gave no outputs for it."""
    return coverage.untouched if coverage.was_given_the_file and not coverage.ran_the_file else None


def _verdict(coverage: Coverage) -> str:
    """Return the verdict on the model that was judged. It is empty if there is only the untouched file to speak of."""
    if coverage.wrong or coverage.disagreements:
        return "; ".join(_wrong_nodes(coverage))
    reason = _both_ends(coverage.reason)
    if coverage.untouched and " ".join(coverage.reason.split()) == coverage.untouched.detail:
        reason = ""  # `answer` gives it already
    if coverage.status == Status.PASSED:
        return _passing_verdict(coverage, reason)
    if coverage.status == Status.FAILED:
        if reason or _file_that_did_not_run(coverage):
            return reason
        return "fails in a way that no single node or edge does: see its finding"
    parts = []
    if coverage.unjudged:
        parts.append(f"difftest has no bounds for {operator_counts(coverage.unjudged)}")
    if coverage.loose:
        parts.append(f"not judged tightly: {first_few([short_name(name) for name in coverage.loose])}")
    if reason:
        parts.append(reason)
    return "; ".join(parts)


def _wrong_nodes(coverage: Coverage) -> Iterator[str]:
    """Yield a sentence on the nodes that are wrong, and one on those where targets disagree."""

    def also(nodes: list[tuple[str, str]]) -> str:
        return f". Also {first_few([f'{short_name(name)} ({op})' for name, op in nodes])}" if nodes else ""

    if coverage.wrong:
        (node, op, symptom), *rest = coverage.wrong
        yield f"first wrong node: {short_name(node)} ({op}), {symptom}" + also([(name, op) for name, op, _ in rest])
    if coverage.disagreements:
        first, *others = coverage.disagreements
        where = f"disagreement with {first.other} at node {short_name(first.node)} ({first.op}), on equal inputs"
        yield f"{where}: {first.values}" + also([(each.node, each.op) for each in others])


def _passing_verdict(coverage: Coverage, reason: str) -> str:
    if coverage.captured:
        return "every captured tensor is legal"
    if coverage.reason:
        return f"legal piece by piece. {reason}" if reason else "legal piece by piece"
    if coverage.grows_from is None:
        is_exact = coverage.layers and not (coverage.opaque or coverage.shortcuts)
        return "legal, and every quantized layer is exactly rounded" if is_exact else "legal"
    return (
        f"legal rounding, which grows from node {short_name(coverage.grows_from)}. "
        f"The outputs differ from exact rounding by at most {coverage.difference:.4g}"
    )


def _table(summary: Summary, coverages: Mapping[str, Coverage]) -> RenderableType:
    headers = ("target", "version", "untouched file", "verdict", "weight layers judged", "tight nodes", "tight edges")
    rows = table(*headers, numbers_from=4)
    for name, coverage in coverages.items():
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
    """Yield a line for each kind of shortcut that the target needed, with the largest error that it excuses."""
    for kind in dict.fromkeys(each.shortcut for each in shortcuts):
        own = [each for each in shortcuts if each.shortcut == kind]
        worst = max(own, key=lambda each: each.distance)
        tensors = len({each.tensor for each in own})
        yield (
            f"Legal only by a shortcut, in {counted(tensors, 'tensor')}: {kind}. "
            f"It excuses up to {worst.distance:.4g}, in {short_name(worst.tensor)}."
        )


def _details(coverage: Coverage) -> Iterator[str]:
    """Yield the lines that go under a target's verdict."""
    if coverage.compared and not coverage.disagreements:
        yield f"No clear difference from other targets on {counted(coverage.compared, 'unknown node')}, each run alone."
    yield from coverage.settings
    yield from _shortcut_lines(coverage.shortcuts)
    yield from (shortened(note, 400) for note in coverage.notes[:MOST_LISTED])
    if len(coverage.notes) > MOST_LISTED:
        yield f"And {len(coverage.notes) - MOST_LISTED} more, which `difftest lower` and --json give."


def _distance_lines(distances: list[Distance]) -> Iterator[Text]:
    """Say how far each target's outputs are from the first target's, and name the farthest pair.

    --json has all pairs.
    """
    if not distances:
        yield Text("Outputs: no two targets gave any that could be compared.")
        return
    later_targets = {each.second for each in distances}
    shown = [each for each in distances if each.first not in later_targets]
    farthest = max(distances, key=lambda each: each.order)
    if farthest.order > max(each.order for each in shown):
        shown.append(farthest)
    yield Text("Outputs on equal inputs:", "bold")
    yield from (Text(f"  {each.second} and {each.first}: {each}") for each in shown)


def _unjudged_lines(coverages: Mapping[str, Coverage]) -> Iterator[Text]:
    """Name the operators that were not judged, over all targets."""
    groups = {
        "unjudged": "Not judged, and quantized: {}. --waive NAME lets a target pass without one of these.",
        "waived": "Not judged, and waived: {}.",
        "unjudged_float": "Not judged, and not quantized: {}.",
    }
    for field, sentence in groups.items():
        counts = {op: number for coverage in coverages.values() for op, number in getattr(coverage, field).items()}
        if counts:
            yield Text(sentence.format(operator_counts(counts)), "yellow")


def _closing_line(summary: Summary) -> str:
    lacking = summary.without_verdict or [name for name, target in summary.targets.items() if not target.judged]
    found = bug_count(summary.bugs, has_baseline=bool(summary.stats.baseline))
    if summary.exit_code == 3 and lacking:
        found = f"No verdict on {first_few(lacking)}, so this is not a pass. {found}"
    return f"{found}, in {summary.seconds:.1f} s."


def check_parts(summary: Summary) -> Iterator[RenderableType]:
    coverages = {name: target.coverage for name, target in summary.targets.items() if target.coverage}
    if summary.invalid:
        yield from problems_and_notes(summary.notes, summary.problems)
        yield from (Text(f"{name}: {answer(coverage)}") for name, coverage in coverages.items())
        yield Text("The model is invalid, so no runtime is blamed.", "bold")
        return
    yield from (_table(summary, coverages), Text())
    for name, coverage in coverages.items():
        yield Text().append(f"{name}: ", "bold").append(answer(coverage))
        yield from (Text(f"  {line}") for line in _details(coverage))
    yield Text()
    if not any(coverage.invalid for coverage in coverages.values()):
        yield from _distance_lines(summary.distances)
    yield from _unjudged_lines(coverages)
    yield from problems_and_notes(summary.notes, summary.problems)
    yield Text()
    yield from finding_lines(summary.findings)
    yield from (Text(warning, "yellow") for warning in warnings(summary))
    yield Text(_closing_line(summary), "bold")
