"""Learns more about a minimized failure by running it in other ways, for its report."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace

from msgspec import structs

from difftest.execution.result import RunResult
from difftest.execution.tester import Tester
from difftest.results.errors import Stopped, TargetUnavailable
from difftest.results.status import Kind
from difftest.store.finding import Diagnosis
from difftest.triage.worked_example import worked_example

_REPEATS, _REPEAT_SECONDS = 5, 0.5


def curing_ablations(tester: Tester, failure: RunResult) -> list[str]:
    """Return the labels of the ablations with which the case runs and is legal. Each changes one runtime setting."""
    if failure.prepared.defect or failure.kind == Kind.TIMEOUT:
        return []
    cures: list[str] = []
    for group in tester.target.definition.ablations():
        finer = []
        for label, options in group.items():
            result = tester.run_and_judge(failure.prepared, options=options)
            if result.verdict and not result.kind:
                finer.append(label)
        if not finer:
            break
        cures = finer
    return cures


def diagnose(
    tester: Tester,
    failure: RunResult,
    uncropped: RunResult,
    error_pattern: str,
    cures: Sequence[str],
    others: Iterable[Tester],
) -> Diagnosis:
    """Describe the wrong values, and rerun the case: here, on the `others`, and with older instruction sets.

    `uncropped` is the failure before its tensors were made small, which is where patterns among the wrong elements
    show. If the run ends meanwhile, the diagnosis holds what was learnt until then.
    """
    diagnosis = Diagnosis(vanishes=list(cures))
    if error_pattern:
        diagnosis.patterns.append(error_pattern)
    if uncropped.wrong_values:
        diagnosis.patterns += uncropped.wrong_values.patterns()
    if failure.wrong_values:
        diagnosis.arithmetic = worked_example(failure.wrong_values)
    with suppress(Stopped):
        affordable = 0 if failure.kind == Kind.TIMEOUT else int(_REPEAT_SECONDS / max(tester.seconds_per_run, 0.01))
        for _ in range(min(_REPEATS - 1, affordable)):
            diagnosis.reproduced += tester.run_and_judge(failure.prepared).fails_like(failure)
            diagnosis.runs += 1
        for other in others:
            with suppress(TargetUnavailable):
                diagnosis.others[other.target.name] = _what_it_gives(other, failure)
        if failure.verdict:
            for label, variables in tester.target.capabilities.instruction_sets.items():
                with closing(_with_variables(tester, variables)) as capped, suppress(TargetUnavailable):
                    diagnosis.instruction_sets[label] = _what_it_gives(capped, failure)
    return diagnosis


def _with_variables(tester: Tester, variables: Mapping[str, str]) -> Tester:
    """Another tester of the same target, whose worker has these environment variables too."""
    definition = structs.replace(tester.target.definition, env={**tester.target.definition.env, **variables})
    return Tester(replace(tester.selected, target=replace(tester.target, definition=definition)), tester.stopping)


def _what_it_gives(other: Tester, failure: RunResult) -> str:
    """Run the failing case on another target, and say in words what that does."""
    result = other.run_and_judge(failure.prepared)
    if result.verdict is None:
        return str(result.outcome.status)
    if not result.kind:
        return "legal"
    wrong = failure.outcome.outputs
    same = wrong and all((values == wrong[name]).all() for name, values in result.outcome.outputs.items())
    return "the same wrong values" if same else "wrong values"
