"""What more can be learnt of a reduced failure by running it in other ways."""

from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import replace

from msgspec import structs

from difftest.execution.result import RunResult
from difftest.execution.tester import Tester
from difftest.results.errors import Stopped, TargetUnavailable
from difftest.results.status import Kind
from difftest.store.finding import Diagnosis, Signature
from difftest.triage.worked_example import worked_example

_REPEATS, _REPEAT_SECONDS = 5, 0.5


def remedies(tester: Tester, result: RunResult) -> tuple[str, ...]:
    """The settings, each changed alone, with which the case runs and is legal."""
    if result.prepared.defect or result.kind == Kind.TIMEOUT:
        return ()
    found: list[str] = []
    for group in tester.target.definition.remedies():
        working = [
            label
            for label, options in group.items()
            if _is_legal(tester.run_and_judge(result.prepared, options=options))
        ]
        if not working:
            break
        found = working
    return tuple(found)


def _is_legal(result: RunResult) -> bool:
    return result.verdict is not None and not result.kind


def diagnose(
    tester: Tester, result: RunResult, rough: RunResult, signature: Signature, others: Iterable[Tester]
) -> Diagnosis:
    """`rough` is the failure before its tensors were cropped, which is where patterns show. Time may cut this short."""
    diagnosis = Diagnosis(vanishes=list(signature.remedies), patterns=[signature.habit] * bool(signature.habit))
    diagnosis.patterns += rough.errors.patterns() if rough.errors else ()
    diagnosis.arithmetic = worked_example(result.errors) if result.errors else ""
    with suppress(Stopped):
        affordable = 0 if result.kind == Kind.TIMEOUT else int(_REPEAT_SECONDS / max(tester.seconds_per_run, 0.01))
        for _ in range(min(_REPEATS - 1, affordable)):
            diagnosis.reproduced += tester.run_and_judge(result.prepared).fails_like(result)
            diagnosis.runs += 1
        for other in others:
            with suppress(TargetUnavailable):
                diagnosis.others[other.target.name] = _in_words(other.run_and_judge(result.prepared), result)
        for label, variables in tester.target.definition.instruction_sets.items() if result.verdict else ():
            definition = structs.replace(tester.target.definition, env={**tester.target.definition.env, **variables})
            capped = replace(tester.selected, target=replace(tester.target, definition=definition))
            with closing(Tester(capped, tester.stopping)) as other, suppress(TargetUnavailable):
                diagnosis.instruction_sets[label] = _in_words(other.run_and_judge(result.prepared), result)
    return diagnosis


def _in_words(result: RunResult, failure: RunResult) -> str:
    if result.verdict is None:
        return str(result.outcome.status)
    if not result.kind:
        return "legal"
    theirs = failure.outcome.outputs
    same = theirs and all((values == theirs[name]).all() for name, values in result.outcome.outputs.items())
    return "the same wrong values" if same else "wrong values"
