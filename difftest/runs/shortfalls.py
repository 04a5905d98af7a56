"""Lists what runs left undone or cut short, in the words that both `merge` and `report` use."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from difftest.runs.records import Run
from difftest.store.finding import Mention

_MISSING_RESULTS = "came back without a result"
"""Words from the note on an incomplete batch. In a record without an exit code, nothing else shows the gap."""

_MOST_SHARDS_NAMED = 20


class Shortfall(NamedTuple):
    """One thing that a run left undone.

    `status` is the exit status that it calls for: 3 for a gap in what was judged, 1 for a failure that has no finding,
    and 0 for a mere note.
    """

    text: str
    status: int


def of_run(run: Run) -> list[Shortfall]:
    """All that a run left undone. If the run exited with 2 or 3, at least one of them has status 3."""
    name = _name_of(run)
    found = [*_of_whole_run(run, name), *_of_targets(run, name)]
    if run.exit_code not in (None, 0, 1) and all(each.status != 3 for each in found):
        found.append(Shortfall(f"{name} exited with status {run.exit_code}: not all of it was judged", 3))
    has_new_finding = any(mention.standing.fails_the_run for mention in run.findings)
    if run.exit_code == 1 and not has_new_finding and all(each.status != 1 for each in found):
        found.append(Shortfall(f"{name} exited with status 1, and has no finding to show for it", 1))
    return found


def missing_shards(runs: Sequence[Run]) -> list[Shortfall]:
    """The shards that are missing from runs with --shard I/N. Beyond a limit they are counted, not named."""
    shards = {run.shard for run in runs if run.shard}
    found = []
    for count in sorted({count for _, count in shards}):
        missing = count - sum(1 <= number <= count for number, total in shards if total == count)
        if missing > _MOST_SHARDS_NAMED:
            found.append(Shortfall(f"{missing:,} of {count:,} shards are missing", 3))
        else:
            numbers = [number for number in range(1, count + 1) if (number, count) not in shards]
            found += [Shortfall(f"shard {number}/{count} is missing", 3) for number in numbers]
    return found


def of_absent_findings(absent: Sequence[Mention]) -> list[Shortfall]:
    """A shortfall for the findings that a run met, but whose folders are not there."""
    if not absent:
        return []
    new = sum(mention.standing.fails_the_run for mention in absent)
    text = f"findings without a folder here: {len(absent)}, of which {new} new"
    return [Shortfall(f"{text}. They were private and not merged, or have been removed", int(new > 0))]


def _name_of(run: Run) -> str:
    """How a message refers to the run."""
    if run.shard:
        return "shard {}/{}".format(*run.shard)
    model = f" on {run.subject}" if run.subject else ""
    return f"the {run.command} run of {run.ended}{model}"


def _of_whole_run(run: Run, name: str) -> Iterator[Shortfall]:
    """The shortfalls that concern no single target."""
    if run.killed:
        yield Shortfall(f"{name} was killed, or still goes on. It had done {run.cases:,} cases", 3)
    if run.interrupted:
        yield Shortfall(f"{name} was interrupted after {run.cases:,} cases in {run.seconds:.0f} s", 3)
    if run.failure:
        yield Shortfall(f"{name} is incomplete: {run.failure}", 3)
    if run.harness_errors:
        yield Shortfall(f"in {name}, difftest itself failed on {run.harness_errors} cases", 3)
    if any(problem.severity == "error" for problem in run.problems):
        yield Shortfall(f"{name} was given an invalid model", 3)
    if run.unfiled:
        cause = "--max-findings was reached, or the run was cut short"
        yield Shortfall(f"in {name}, {run.unfiled:,} failures got no folder: {cause}", 1)
    if not run.is_of_model:  # a model's notes say how it was read, not what was left undone
        for note in run.notes:
            if note == run.failure:
                continue
            is_gap = run.command == "merge" or (run.exit_code != 0 and _MISSING_RESULTS in note)
            yield Shortfall(f"in {name}: {note}", 3 if is_gap else 0)


def _of_targets(run: Run, name: str) -> Iterator[Shortfall]:
    """The shortfalls of each target: it could not run, judged nothing, was down, or failed without a finding."""
    has_judged = any(target.judged for key, target in run.targets.items() if key != run.baseline)
    explained = {mention.target for mention in run.findings} | {run.baseline}
    for key, target in run.targets.items():
        if target.error:
            yield Shortfall(f"in {name}, {key} {target.error}", 3)
        elif not target.judged or (key in run.without_verdict and not target.down):
            counts = f"{target.unsupported:,} unsupported, {target.undecided:,} undecided"
            verb = "gave no verdict" if run.is_of_model else "judged nothing"
            is_gap = key in (*run.required, *run.without_verdict) or not has_judged
            yield Shortfall(f"in {name}, {key} {verb}: {counts}", 3 if is_gap else 0)
        if target.down:
            is_gap = key in run.without_verdict
            yield Shortfall(f"in {name}, {key} was down for {target.down:,} cases, which are lost", 3 if is_gap else 0)
        if target.unconfirmed:
            yield Shortfall(f"in {name}, {key} raised {target.unconfirmed:,} unconfirmed alarms: no rerun failed", 0)
        if target.failed and key not in explained and not (run.unfiled or run.killed):
            yield Shortfall(f"in {name}, {key} failed on {target.failed:,} cases, and no finding was filed", 1)
