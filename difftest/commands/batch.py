"""Writes a batch of cases, and judges the outputs that come back."""

import signal
import time
from contextlib import closing, suppress
from dataclasses import replace
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple

import msgspec

from difftest.adapters.command import runner as command_runner
from difftest.adapters.command.definition import layouts_of
from difftest.adapters.outcome import Outcome, outcome_of
from difftest.adapters.redaction import redacted
from difftest.adapters.registry import known_targets
from difftest.adapters.selection import SelectedTarget, capturing
from difftest.adapters.target import Target
from difftest.artifacts.rendering import templates
from difftest.execution.history import History, Preceding
from difftest.execution.prepared import PreparedCase
from difftest.execution.probe_cases import canaries
from difftest.execution.result import RunResult
from difftest.execution.tester import Tester
from difftest.features import removable_features
from difftest.formats.tensors import read_typed
from difftest.fuzzing.feedback import Feedback
from difftest.fuzzing.guide import Guide
from difftest.fuzzing.job import taker_of
from difftest.fuzzing.plan import Plan
from difftest.graph import Case, stored
from difftest.results.errors import UsageError
from difftest.results.status import Kind, Status
from difftest.runs.stats import RunStats
from difftest.runs.summary import Summary
from difftest.store import batches
from difftest.store.batches import CANARY, MANIFEST, Batch
from difftest.store.finding import Rate
from difftest.store.findings import FindingStore
from difftest.store.folders import files_of, models_in, naming, read_case
from difftest.triage.filer import Filer
from difftest.triage.identity import signature_of
from difftest.triage.intermittent import localized
from difftest.triage.registry import FindingRegistry

MOST_CASES = 100_000
_TIMED_OUT = 124


def emit(plan: Plan, choice: SelectedTarget, folder: Path) -> Batch:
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
    tensors = target.options.get("tensors", "npz")
    guide = Guide(msgspec.structs.replace(plan.profile, invalid=0), plan.seed, False, plan.around)
    taker, names = taker_of(choice), list[str]()

    def write(name: str, prepared: PreparedCase) -> None:
        case, (format, model) = prepared.case, prepared.model_for(target)
        with naming(folder):
            (folder / name).mkdir(parents=True)
            for file, data in {"case.json": stored.dumps(case), **files_of({format: model})}.items():
                (folder / name / file).write_bytes(data)
            inputs = {key: case.inputs[key][0, ...] for key in case.graph.inputs}
            command_runner.write_inputs(
                str(folder / name), inputs, layouts_of(case.graph) if tensors == "raw" else None
            )

    for number in map(plan.number, range(share)):
        drawn = (guide.draw(number + attempt * MOST_CASES * 1024, taker, Feedback()).case for attempt in count())
        prepared_cases = (PreparedCase(case.sample(number % case.samples)) for case in islice(drawn, 200))
        if not (prepared := next((each for each in prepared_cases if each.has_form_for(target)), None)):
            raise UsageError(f"the cases that these options give have no {target.format} form")
        if prepared.oracle(arithmetic).is_loose:
            prepared = exposed if (exposed := prepared.exposed_for(target)).has_form_for(target) else prepared
        write(f"{number:06}", prepared)
        names.append(f"{number:06}")
    fitting = [each for each in map(PreparedCase, canaries()) if each.has_form_for(target)]
    write(CANARY, next((s for s in fitting if s.case.graph.tensors["x"].dtype in plan.profile.types), fitting[0]))
    name = target.name if plan.required else None
    fields = (batches.VERSION, name, target.format, tensors, plan.seed, names, plan.private)
    batch = msgspec.convert(dict(zip(Batch.__struct_fields__, fields)), Batch)
    script = templates().get_template("run.sh.j2")
    with naming(folder):
        timeout = round(max(1, target.definition.timeout if target.device else 60))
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
    """What came back for a case. An intermittent `result` is a first attempt whose failure the second did not show."""

    name: str
    result: RunResult
    is_intermittent: bool = False


def check_batch(folder: Path, workspace: Path, arithmetic: str | None, out: Path) -> Summary:
    """Nothing can be run again, so nothing is reduced. A small failure stands for larger ones that have all it has."""
    started, batch = time.monotonic(), batches.load(folder)
    # The name in batch.json is data. It chooses the arithmetic, and labels findings only if the user has that target.
    named = known_targets(workspace).get((batch.target or "").partition("@")[0])
    choice = capturing(workspace, arithmetic or batch.target, batch.format, named.name if named else None)
    stats, failures, history = RunStats.empty([choice.target.name]), list[_Result](), History()
    target, absent, loose = stats.targets[choice.target.name], 0, 0
    with closing(Tester(choice)) as tester:
        for name in dict.fromkeys(batch.cases):
            stats.cases += 1
            result = _result(tester, folder / name, named or choice.target, history)
            if isinstance(result, str):
                absent += 1
                target.declined[result] += 1
                continue
            run_result = result.result
            stats.nodes += len(run_result.case.graph.nodes)
            target.excuse_case(run_result.verdict.excused if run_result.verdict else ())
            if run_result.kind:
                target.counts[Status.FAILED] += 1
                failures.append(result)
            elif run_result.verdict is None:
                target.counts[Status.UNSUPPORTED] += 1
                target.declined[run_result.title] += 1
            elif run_result.verdict.tight:
                target.counts[Status.PASSED] += 1
            else:
                loose += 1
        target.counts[Status.UNDECIDED] += absent + loose
        canary = _result(tester, folder / CANARY, named or choice.target, History())
        if not isinstance(canary, str) and canary.result.kind == Kind.MISMATCH and target.counts[Status.PASSED]:
            failures.append(canary)  # the set-up works, so this is a wrong result like any other
        elif not isinstance(canary, str) and canary.result.kind:
            cause = canary.result.outcome.message or "the result is wrong"
            target.error = f"failed a known-good case, so the set-up is at fault: {cause}"
            target.counts[Status.UNDECIDED] += target.counts.pop(Status.FAILED, 0)
            failures = []
        filer = Filer(FindingRegistry(FindingStore(out)), stats, batch.private)
        _file(tester, filer, failures, batch.seed)
    failure = f"{absent:,} of the {stats.cases:,} cases came back without a result" if absent else ""
    notes = [failure] if absent else []
    if loose:
        notes.append(f"{loose:,} of the {stats.cases:,} cases are undecided: their results lie within loose bounds")
    seconds = time.monotonic() - started
    return _BatchSummary(stats, seconds, (choice.target.name,), batch.seed, notes=notes, failure=failure)


def _file(tester: Tester, filer: Filer, failures: list[_Result], seed: int) -> None:
    def size(result: _Result) -> tuple[int, int]:
        return len(result.result.case.graph.nodes), len(removable_features(result.result.case.graph))

    for name, run_result, is_intermittent in sorted(failures, key=size):
        origin = f"case {name} of a batch with seed {seed}"
        if is_intermittent:
            filer.file_intermittent(tester, run_result, origin, lambda failure: (failure.before, Rate(1, 2)))
            continue
        ops = tuple(run_result.case.graph.ops)
        signature = msgspec.structs.replace(
            signature_of(tester.target, run_result), ops=ops, needs=(), error_pattern=""
        )
        filer.file_as_it_is(tester, run_result, signature, origin, provisional=True)


def _result(tester: Tester, folder: Path, board: Target, history: History) -> _Result | str:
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
    prepared = PreparedCase(case, models_in(files))
    if not prepared.has_form_for(tester.target):
        return "its folder is missing or damaged"
    before = history.add(Preceding(*prepared.model_for(tester.target), case))
    outcome = _failure(last.status, redacted(last.log, board)) if last.status else _outputs(folder, case)
    result = tester.judge(RunResult(prepared, outcome), layered=False)
    if result.verdict and (result.kind or not result.verdict.tight):
        result = tester.judge(result, layered=True)
    if result.verdict and result.kind:
        result = localized(tester, result, result.verdict.violations[0].tensor) or result
    if outcome.status == Status.DOWN:
        return result.title
    if first.status and not result.kind:
        failed = RunResult(prepared, _failure(first.status, redacted(first.log, board)), before=before)
        if failed.kind:
            return _Result(folder.name, failed, is_intermittent=True)
    return _Result(folder.name, result)


def _outputs(folder: Path, case: Case) -> Outcome:
    graph = case.graph
    try:
        if (folder / "outputs.npz").exists():
            arrays = read_typed(folder / "outputs.npz")
            results = [arrays[name] for name in graph.outputs]
        elif any(folder.glob("outputs/*.bin")):
            results = command_runner.read_outputs(str(folder / "outputs"), list(graph.outputs), layouts_of(graph))
        else:
            return Outcome(Status.DOWN, message="no outputs came back")
    except (UsageError, KeyError, command_runner.CommandError):
        return Outcome(Status.DOWN, message="its outputs are damaged, or some are missing")
    outcome = outcome_of(case, results)
    return (
        replace(outcome, status=Status.DOWN) if outcome.status == Status.UNSUPPORTED else outcome
    )  # the board did not refuse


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
    if meaning in (Status.UNSUPPORTED, Status.DOWN):
        return Outcome(Status.DOWN if meaning == Status.DOWN else Status.UNSUPPORTED, message=message)
    return Outcome(Kind(meaning), message=message, stage="compile" if meaning == Kind.COMPILE_ERROR else "run", log=log)
