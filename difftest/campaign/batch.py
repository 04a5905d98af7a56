"""Writes a batch of cases, and judges the outputs that come back."""

import signal
import time
from contextlib import closing, suppress
from dataclasses import replace
from itertools import count, islice
from pathlib import Path

import msgspec

from difftest.adapters.boards import Command, layouts_of
from difftest.adapters.runners import command_runner
from difftest.adapters.supervisor import collected
from difftest.campaign.bench import Bench
from difftest.campaign.causes import signature_of
from difftest.campaign.desk import Desk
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
    fields = (batches.VERSION, target.name if plan.required else None, target.format, tensors, plan.seed, names)
    batch = msgspec.convert(dict(zip(Batch.__struct_fields__, fields)), Batch)
    script = templates().get_template("run.sh.j2")
    with naming(folder):
        timeout = round(max(1, target.definition.timeout if target.is_board else 60))
        (folder / "run.sh").write_text(script.render(format=target.format, raw=tensors == "raw", timeout=timeout))
        (folder / MANIFEST).write_bytes(msgspec.json.format(msgspec.json.encode(batch)))
    return batch


def check_batch(folder: Path, workspace: Path, arithmetic: str | None, out: Path) -> Summary:
    """Nothing can be run again, so nothing is reduced. A small failure stands for larger ones that have all it has."""
    started, batch = time.monotonic(), batches.load(folder)
    choice = capturing(workspace, arithmetic or batch.target, batch.format, batch.target)
    tally, failures = Tally.empty([choice.target.name]), list[tuple[Trial, str]]()
    target, absent = tally.targets[choice.target.name], 0
    with closing(Bench(choice)) as bench:
        for name in batch.cases:
            trial = _returned(bench, folder / Path(name).name, batch)
            tally.cases, tally.nodes = tally.cases + 1, tally.nodes + len(trial.case.graph.nodes)
            status = {"unsupported": "unsupported", "down": "undecided"}.get(trial.outcome.status, "failed")
            if trial.verdict and not trial.kind:
                status = "passed" if trial.verdict.tight else "undecided"
            target.counts[status] += 1
            absent += trial.outcome.status == "down"
            target.declined.update([trial.title] * (trial.outcome.status in ("unsupported", "down")))
            failures += [(_localized(bench, trial), name)] if trial.kind else []
        canary = _returned(bench, folder / CANARY, batch)
        if canary.kind and not (canary.kind == Kind.MISMATCH and target.counts["passed"]):
            cause = canary.outcome.message or "the result is wrong"
            target.error = f"failed a known-good case, so the set-up is at fault: {cause}"
            target.counts["undecided"] += target.counts.pop("failed", 0)
            failures = []
        triage = Triage(Desk(FindingStore(out)), tally, Peers(()), lambda: False, None, private=False)
        for trial, name in sorted(
            failures, key=lambda pair: (len(pair[0].case.graph.nodes), len(marks(pair[0].case.graph)))
        ):
            signature = replace(signature_of(bench.target, trial), ops=tuple(trial.case.graph.ops), needs=(), habit="")
            if not (known := triage.desk.claim(signature, rough=True)):
                origin = f"case {name} of a batch with seed {batch.seed}"
                tally.filed[signature] = triage.write(bench, trial, signature, origin, reduced=False)
            tally.hits[known or signature] += 1
    notes = [f"{absent:,} of the {tally.cases:,} cases came back without a result"] * bool(absent)
    return Summary(tally, time.monotonic() - started, (choice.target.name,), batch.seed, notes=notes)


def _returned(bench: Bench, folder: Path, batch: Batch) -> Trial:
    """A file that cannot be read may have been damaged on its way, so the board is not blamed for it."""
    (case, files), back = read_case(folder), batches.returned(folder)
    subject, graph = Subject(case, models_in(files)), case.graph
    if back.status:
        return Trial(subject, _failure(back.status, back.log))
    try:
        if (folder / "outputs.npz").exists():
            arrays = read_typed(folder / "outputs.npz")
            results = [arrays[name] for name in graph.outputs]
        elif any(folder.glob("outputs/*.bin")):
            results = command_runner.read_outputs(str(folder / "outputs"), list(graph.outputs), layouts_of(graph))
        else:
            return Trial(subject, Outcome("down", message="no outputs came back"))
    except (UsageError, KeyError, command_runner.CommandError):
        return Trial(subject, Outcome("down", message="its outputs are damaged, or some are missing"))
    trial = bench.judged(Trial(subject, collected(case, results)), layered=False)
    return trial if trial.verdict is None or (trial.verdict.tight and not trial.kind) else bench.judged(trial, True)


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


def _localized(bench: Bench, trial: Trial) -> Trial:
    """The nodes that lead to the first wrong tensor from those that the board gave, with its own values."""
    if trial.verdict is None:
        return trial
    graph, wrong = trial.case.graph, trial.verdict.violations[0].tensor
    values = {**trial.case.inputs, **trial.outcome.outputs}
    piece = replace(graph.window(graph.cone([graph.producers[wrong]], values)), outputs=(wrong,))
    if not piece.inputs or (piece.nodes, piece.outputs) == (graph.nodes, graph.outputs):
        return trial
    smaller = Trial(Subject(Case.fed(piece, values)), Outcome("ran", {wrong: values[wrong]}))
    return smaller if (smaller := bench.judged(smaller, layered=False)).kind else trial
