"""Writes a batch of cases, and judges the outputs that come back."""

import signal
import time
from contextlib import closing, suppress
from dataclasses import replace
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple

import msgspec

from difftest.adapters.boards import Command, layouts_of
from difftest.adapters.redaction import redacted
from difftest.adapters.registry import known_targets
from difftest.adapters.runners import command_runner
from difftest.adapters.supervisor import collected
from difftest.adapters.targets import Target
from difftest.campaign.bench import Bench
from difftest.campaign.causes import signature_of
from difftest.campaign.desk import Desk
from difftest.campaign.history import History
from difftest.campaign.intermittent import localized
from difftest.campaign.job import taker_of
from difftest.campaign.peers import Peers
from difftest.campaign.plan import Plan
from difftest.campaign.selection import Selected, capturing
from difftest.campaign.specimens import canaries
from difftest.campaign.subject import Subject
from difftest.campaign.triage import Triage
from difftest.campaign.trial import Trial
from difftest.corpus import batches
from difftest.corpus.batches import CANARY, MANIFEST, Batch
from difftest.corpus.findings import FindingStore
from difftest.corpus.folders import files_of, models_in, naming, read_case
from difftest.features import marks
from difftest.formats.tensors import read_typed
from difftest.generators.guide import Guide
from difftest.graph import Case, stored
from difftest.reports.folder import templates
from difftest.results.errors import UsageError
from difftest.results.experience import Experience
from difftest.results.finding import Preceding, Rate
from difftest.results.outcome import Kind, Outcome
from difftest.results.tally import Summary, Tally

MOST_CASES = 100_000
_TIMED_OUT = 124


def emit(plan: Plan, choice: Selected, folder: Path) -> Batch:
    """One set of inputs for each case. A case whose bounds are loose gives all its tensors, to be judged by layers."""
    target, arithmetic, share = choice.target, choice.arithmetic(), plan.share
    assert share
    if target.format == "graph":
        raise UsageError(f"--emit writes model files, and {target.name} reads none")
    if share > MOST_CASES:
        raise UsageError(f"--emit writes up to {MOST_CASES:,} cases")
    with naming(folder):
        if folder.exists() and any(folder.iterdir()):
            raise ValueError("is not empty: --emit needs a new folder")
    tensors = target.definition.tensors if isinstance(target.definition, Command) else "npz"
    guide = Guide(msgspec.structs.replace(plan.profile, invalid=0), plan.seed, False, plan.around)
    taker, names = taker_of(choice), list[str]()

    def write(name: str, subject: Subject) -> None:
        case, (format, model) = subject.case, subject.model_for(target)
        with naming(folder):
            (folder / name).mkdir(parents=True)
            for file, data in {"case.json": stored.dumps(case), **files_of({format: model})}.items():
                (folder / name / file).write_bytes(data)
            inputs = {key: case.inputs[key][0, ...] for key in case.graph.inputs}
            command_runner.write_inputs(
                str(folder / name), inputs, layouts_of(case.graph) if tensors == "raw" else None
            )

    for number in map(plan.number, range(share)):
        drawn = (guide.draw(number + attempt * MOST_CASES * 1024, taker, Experience()).case for attempt in count())
        subjects = (Subject(case.sample(number % case.samples)) for case in islice(drawn, 200))
        if not (subject := next((each for each in subjects if each.has_form_for(target)), None)):
            raise UsageError(f"the cases that these options give have no {target.format} form")
        if subject.judge(arithmetic).is_loose:
            subject = exposed if (exposed := subject.exposed_for(target)).has_form_for(target) else subject
        write(f"{number:06}", subject)
        names.append(f"{number:06}")
    fitting = [each for each in map(Subject, canaries()) if each.has_form_for(target)]
    write(CANARY, next((s for s in fitting if s.case.graph.tensors["x"].dtype in plan.profile.types), fitting[0]))
    name = target.name if plan.required else None
    fields = (batches.VERSION, name, target.format, tensors, plan.seed, names, plan.private)
    batch = msgspec.convert(dict(zip(Batch.__struct_fields__, fields)), Batch)
    script = templates().get_template("run.sh.j2")
    with naming(folder):
        timeout = round(max(1, target.definition.timeout if target.is_board else 60))
        (folder / "run.sh").write_text(script.render(format=target.format, raw=tensors == "raw", timeout=timeout))
        (folder / MANIFEST).write_bytes(msgspec.json.format(msgspec.json.encode(batch)))
    return batch


class _BatchSummary(Summary):
    """Its `failure` says that results are missing. That gives 3, unless those that came back show a new bug."""

    @property
    def exit_code(self) -> int:
        if self.failure and replace(self, failure="").exit_code == 1:
            return 1
        return super().exit_code


class _Result(NamedTuple):
    """What came back for a case. An intermittent `trial` is a first attempt whose failure the second did not show."""

    name: str
    trial: Trial
    is_intermittent: bool = False


def check_batch(folder: Path, workspace: Path, arithmetic: str | None, out: Path) -> Summary:
    """Nothing can be run again, so nothing is reduced. A small failure stands for larger ones that have all it has."""
    started, batch = time.monotonic(), batches.load(folder)
    # The name in batch.json is data. It chooses the arithmetic, and labels findings only if the user has that target.
    named = known_targets(workspace).get((batch.target or "").partition("@")[0])
    choice = capturing(workspace, arithmetic or batch.target, batch.format, named.name if named else None)
    tally, failures, history = Tally.empty([choice.target.name]), list[_Result](), History()
    target, absent, loose = tally.targets[choice.target.name], 0, 0
    with closing(Bench(choice)) as bench:
        for name in dict.fromkeys(batch.cases):
            tally.cases += 1
            result = _result(bench, folder / name, named or choice.target, history)
            if isinstance(result, str):
                absent += 1
                target.declined[result] += 1
                continue
            trial = result.trial
            tally.nodes += len(trial.case.graph.nodes)
            target.excuse_case(trial.verdict.excused if trial.verdict else ())
            if trial.kind:
                target.counts["failed"] += 1
                failures.append(result)
            elif trial.verdict is None:
                target.counts["unsupported"] += 1
                target.declined[trial.title] += 1
            elif trial.verdict.tight:
                target.counts["passed"] += 1
            else:
                loose += 1
        target.counts["undecided"] += absent + loose
        canary = _result(bench, folder / CANARY, named or choice.target, History())
        if not isinstance(canary, str) and canary.trial.kind == Kind.MISMATCH and target.counts["passed"]:
            failures.append(canary)  # the set-up works, so this is a wrong result like any other
        elif not isinstance(canary, str) and canary.trial.kind:
            cause = canary.trial.outcome.message or "the result is wrong"
            target.error = f"failed a known-good case, so the set-up is at fault: {cause}"
            target.counts["undecided"] += target.counts.pop("failed", 0)
            failures = []
        triage = Triage(Desk(FindingStore(out)), tally, Peers(()), lambda: False, None, batch.private)
        _file(bench, triage, failures, batch.seed)
    failure = f"{absent:,} of the {tally.cases:,} cases came back without a result" if absent else ""
    notes = [failure] if absent else []
    if loose:
        notes.append(f"{loose:,} of the {tally.cases:,} cases are undecided: their results lie within loose bounds")
    seconds = time.monotonic() - started
    return _BatchSummary(tally, seconds, (choice.target.name,), batch.seed, notes=notes, failure=failure)


def _file(bench: Bench, triage: Triage, failures: list[_Result], seed: int) -> None:
    def size(result: _Result) -> tuple[int, int]:
        return len(result.trial.case.graph.nodes), len(marks(result.trial.case.graph))

    for name, trial, is_intermittent in sorted(failures, key=size):
        origin = f"case {name} of a batch with seed {seed}"
        if is_intermittent:
            triage.count_intermittent(bench, trial, origin, lambda failure: (failure.before, Rate(1, 2)))
            continue
        signature = replace(signature_of(bench.target, trial), ops=tuple(trial.case.graph.ops), needs=(), habit="")
        if not (known := triage.desk.claim(signature, rough=True)):
            triage.tally.filed[signature] = triage.write(bench, trial, signature, origin, reduced=False)
        triage.tally.hits[known or signature] += 1


def _result(bench: Bench, folder: Path, board: Target, history: History) -> _Result | str:
    """Judge what came back for a case, or say why it has no result. The secrets of `board` are removed from its log.

    A file that cannot be read may have been damaged on its way, so the board is not blamed for it.
    """
    if batches.holds_links(folder):
        return "its folder holds a symbolic link"
    try:
        case, files = read_case(folder)
        first, last = batches.returned(folder, batches.FIRST_ATTEMPT), batches.returned(folder)
    except UsageError:
        return "its folder is missing or damaged"
    subject = Subject(case, models_in(files))
    if not subject.has_form_for(bench.target):
        return "its folder is missing or damaged"
    before = history.add(Preceding(*subject.model_for(bench.target), case))
    outcome = _failure(last.status, redacted(last.log, board)) if last.status else _outputs(folder, case)
    trial = bench.judged(Trial(subject, outcome), layered=False)
    if trial.verdict and (trial.kind or not trial.verdict.tight):
        trial = bench.judged(trial, layered=True)
    if trial.verdict and trial.kind:
        trial = localized(bench, trial, trial.verdict.violations[0].tensor) or trial
    if outcome.status == "down":
        return trial.title
    if first.status and not trial.kind:
        failed = Trial(subject, _failure(first.status, redacted(first.log, board)), before=before)
        if failed.kind:
            return _Result(folder.name, failed, is_intermittent=True)
    return _Result(folder.name, trial)


def _outputs(folder: Path, case: Case) -> Outcome:
    graph = case.graph
    try:
        if (folder / "outputs.npz").exists():
            arrays = read_typed(folder / "outputs.npz")
            results = [arrays[name] for name in graph.outputs]
        elif any(folder.glob("outputs/*.bin")):
            results = command_runner.read_outputs(str(folder / "outputs"), list(graph.outputs), layouts_of(graph))
        else:
            return Outcome("down", message="no outputs came back")
    except (UsageError, KeyError, command_runner.CommandError):
        return Outcome("down", message="its outputs are damaged, or some are missing")
    outcome = collected(case, results)
    return replace(outcome, status="down") if outcome.status == "unsupported" else outcome  # the board did not refuse


def _failure(status: int, log: str) -> Outcome:
    """As a shell reports it."""
    if status == _TIMED_OUT:
        return Outcome(Kind.TIMEOUT, message="gave no answer in time", log=log)
    with suppress(ValueError):
        return Outcome(Kind.CRASH, message=f"killed by {signal.Signals(status - 128).name}", log=log)
    meaning, message = (
        command_runner.STATUSES.get(status, "run-error"),
        f"exit status {status}: " + log.rpartition("\n")[2],
    )
    if meaning in ("unsupported", "down"):
        return Outcome("down" if meaning == "down" else "unsupported", message=message)
    return Outcome(Kind(meaning), message=message, stage="compile" if meaning == Kind.COMPILE_ERROR else "run", log=log)
