"""What more can be learnt of a reduced failure by running it in other ways."""

from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import replace

from msgspec import structs

from difftest.analysis.worked import worked_example
from difftest.campaign.bench import Bench
from difftest.campaign.trial import Trial
from difftest.results.errors import Stopped, TargetUnavailable
from difftest.results.finding import Diagnosis, Signature
from difftest.results.outcome import Kind

_REPEATS, _REPEAT_SECONDS = 5, 0.5


def remedies(bench: Bench, trial: Trial) -> tuple[str, ...]:
    """The settings, each changed alone, with which the case runs and is legal."""
    if trial.subject.defect or trial.kind == Kind.TIMEOUT:
        return ()
    found: list[str] = []
    for group in bench.target.definition.remedies():
        working = [
            label for label, options in group.items() if _is_legal(bench.attempt(trial.subject, options=options))
        ]
        if not working:
            break
        found = working
    return tuple(found)


def _is_legal(trial: Trial) -> bool:
    return trial.verdict is not None and not trial.kind


def diagnose(bench: Bench, trial: Trial, rough: Trial, signature: Signature, others: Iterable[Bench]) -> Diagnosis:
    """`rough` is the failure before its tensors were cropped, which is where patterns show. Time may cut this short."""
    diagnosis = Diagnosis(vanishes=list(signature.remedies), patterns=[signature.habit] * bool(signature.habit))
    diagnosis.patterns += rough.errors.patterns() if rough.errors else ()
    diagnosis.arithmetic = worked_example(trial.errors) if trial.errors else ""
    with suppress(Stopped):
        affordable = 0 if trial.kind == Kind.TIMEOUT else int(_REPEAT_SECONDS / max(bench.seconds_per_run, 0.01))
        for _ in range(min(_REPEATS - 1, affordable)):
            diagnosis.reproduced += bench.attempt(trial.subject).fails_like(trial)
            diagnosis.runs += 1
        for other in others:
            with suppress(TargetUnavailable):
                diagnosis.others[other.target.name] = _in_words(other.attempt(trial.subject), trial)
        for label, variables in bench.target.definition.instruction_sets.items() if trial.verdict else ():
            definition = structs.replace(bench.target.definition, env={**bench.target.definition.env, **variables})
            capped = replace(bench.selected, target=replace(bench.target, definition=definition))
            with closing(Bench(capped, bench.stopping)) as other, suppress(TargetUnavailable):
                diagnosis.instruction_sets[label] = _in_words(other.attempt(trial.subject), trial)
    return diagnosis


def _in_words(trial: Trial, failure: Trial) -> str:
    if trial.verdict is None:
        return str(trial.outcome.status)
    if not trial.kind:
        return "legal"
    theirs = failure.outcome.outputs
    same = theirs and all((values == theirs[name]).all() for name, values in trial.outcome.outputs.items())
    return "the same wrong values" if same else "wrong values"
