"""Makes the experiments that tell one bug from another: a native stack, an explanation, and the sibling targets."""

import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from difftest.bugs.clues import check_in, siblings_of
from difftest.bugs.sameness import telling_needs
from difftest.execution.pool import TesterPool
from difftest.execution.prepared import PreparedCase
from difftest.execution.result import RunResult
from difftest.execution.tester import Tester
from difftest.explain.evidence import Evidence
from difftest.explain.search import Hypothesis, Study, can_explain, fitting, study
from difftest.explain.variations import variations
from difftest.features import removable_features
from difftest.graph import Case, Graph
from difftest.ops import evaluate, validate
from difftest.reduce.reducer import TIME_BUDGET
from difftest.results.errors import TargetUnavailable
from difftest.results.status import ERRORS, Kind
from difftest.store.clues import Clues
from difftest.store.finding import Explanation
from difftest.triage.diagnosis import curing_ablations
from difftest.triage.native_stack import native_stack

_SAMPLES, _SAMPLES_ON_A_DEVICE = 48, 16
"""The sets of inputs in each run. On a device each is a call of its program."""

_PREDICTIONS_SHOWN, _SIBLINGS_OF_AN_ERROR = 4, 6

_HUGE_ERROR = 1000.0
"""Stands for any relative error that is larger, as one of values that should all be zero is."""


class Examined(NamedTuple):
    clues: Clues
    explanation: Explanation | None


def examine(
    tester: Tester,
    failure: RunResult,
    stated: Clues,
    pool: TesterPool,
    seconds: float,
    others: Iterable[Clues] = (),
    drawn: Case | None = None,
) -> Examined:
    """Add to the `stated` clues what further runs show. The search for an explanation gets `seconds`.

    `others` are the clues of the target's other findings, whose bugs may show in this case too. `drawn` is the
    case before its details were minimized.
    """
    fails_on, passes_on = _on_siblings(tester, failure, pool)
    stack = tuple(native_stack(tester, failure))
    clues = replace(stated, is_examined=True, stack=stack, fails_on=fails_on, passes_on=passes_on)
    clues = replace(clues, failing_nodes=_failing_nodes(tester, failure))
    evidence = evidence_of(failure)
    if evidence is None:
        return Examined(replace(clues, errors_nearby=_errors_nearby(tester, failure, clues)), None)
    found = studied(tester, failure, seconds, edits_in_reach(others, failure.case.graph), drawn)
    if found is None:
        return Examined(clues, None)
    clues = replace(clues, relative_error=_rounded(found.relative_error))
    if not found.hypotheses:
        return Examined(replace(clues, likely_edits=names_of(found.likely)), None)
    best = found.hypotheses[0]
    clues = replace(clues, explanation=str(best), edits=names_of(found.hypotheses), is_blunt=best.edit.is_blunt)
    return Examined(clues, Explanation(str(best), found.siblings, _predictions(best, evidence)))


def examine_again(
    tester: Tester, prepared: PreparedCase, stated: Clues, pool: TesterPool, seconds: float = TIME_BUDGET
) -> Clues | None:
    """Examine a stored case as it fails today. Return None if it does not fail in the stated way, or cannot be run."""
    with suppress(TargetUnavailable):
        failure = tester.run_and_judge(prepared)
        if failure.kind == stated.kind:
            today = replace(
                stated,
                version=tester.version,
                error=failure.title,
                check=check_in(stated.target, stated.kind, failure.title),
                cures=stated.cures or tuple(curing_ablations(tester, failure)),
            )
            return examine(tester, failure, today, pool, seconds).clues
    return None


def with_fitting_edits(stated: Clues, evidence: Evidence | None) -> Clues:
    """Add what a failure's values alone suggest, where there is no time or no way to run it again."""
    if evidence is None or not can_explain(evidence.case):
        return stated
    return replace(stated, likely_edits=names_of(fitting(evidence)), relative_error=_rounded(evidence.relative_error))


def _rounded(relative_error: float) -> float:
    return round(min(relative_error, _HUGE_ERROR), 3)


def edits_in_reach(findings: Iterable[Clues], graph: Graph) -> set[str]:
    """The explaining edits of those findings whose bugs this graph could meet."""
    features, operators = removable_features(graph), {node.plain_label for node in graph.nodes}
    return {
        clues.edits[0]
        for clues in findings
        if clues.edits
        and telling_needs(clues.needs) <= features
        and (not clues.is_blunt or set(clues.operators) <= operators)
    }


def names_of(hypotheses: Iterable[Hypothesis]) -> tuple[str, ...]:
    """The names of their edits, each after any vaguer one that it implies."""
    edits = [each.edit for each in hypotheses]
    return tuple(dict.fromkeys(name for edit in edits for name in (edit.implies, edit.name) if name))


def _failing_nodes(tester: Tester, failure: RunResult) -> tuple[tuple[str, Kind], ...]:
    """Run each node alone, on exact inputs. Minimizing keeps the kind of failure, so it has passed over any other."""
    case, graph = failure.case, failure.case.graph
    if len(graph.nodes) == 1 or failure.prepared.defect or failure.kind == Kind.TIMEOUT or not can_explain(case):
        return ()
    values, found = evaluate(case), []
    for node in graph.nodes:
        alone = Case.fed(graph.window([node]), values)
        is_runnable = alone.inputs and not validate(alone.graph)
        if is_runnable and (kind := tester.run_and_judge(failure.prepared.like(alone)).kind):
            found.append((node.plain_label, kind))
    return tuple(found)


def _errors_nearby(tester: Tester, failure: RunResult, clues: Clues) -> tuple[str, ...]:
    """Run siblings of an error whose text does not name its cause, and return the other errors that they give."""
    if clues.check or failure.prepared.defect or not can_explain(failure.case) or failure.kind not in ERRORS:
        return ()
    if tester.target.device:  # each failure there may cost a reset
        return ()
    siblings = islice(variations(failure.case, np.random.default_rng(0)), _SIBLINGS_OF_AN_ERROR)
    results = [tester.run_and_judge(failure.prepared.like(sibling)) for sibling in siblings]
    return tuple(sorted({result.title for result in results if result.kind in ERRORS} - {failure.title}))


def evidence_of(result: RunResult) -> Evidence | None:
    """The values of a run that was judged as a whole, if it gave any."""
    if result.verdict is None or result.layered:
        return None
    return Evidence(result.case, result.outcome.outputs, result.verdict.bounds)


def _on_siblings(tester: Tester, failure: RunResult, pool: TesterPool) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the runtime's other targets on which the case fails alike, and those on which it is legal."""
    fails_on, passes_on = [], []
    for name in siblings_of(tester.target.name) if failure.kind != Kind.TIMEOUT else ():
        with suppress(TargetUnavailable):
            result = pool.built_in(name).run_and_judge(failure.prepared)
            if result.fails_like(failure) and _has_same_wrong_values(result, failure):
                fails_on.append(name)
            elif result.verdict and not result.kind:
                passes_on.append(name)
    return tuple(fails_on), tuple(passes_on)


def _has_same_wrong_values(result: RunResult, failure: RunResult) -> bool:
    evidence = evidence_of(failure)
    if evidence is None:
        return True
    outputs = result.outcome.outputs
    return all(evidence.matches(name, outputs)[wrong].all() for name, wrong in evidence.wrong.items())


def studied(
    tester: Tester, failure: RunResult, seconds: float, known: Collection[str] = (), drawn: Case | None = None
) -> Study | None:
    """Search for an explanation of a wrong result, with the target as the experiment."""
    deadline, evidence = time.monotonic() + seconds, evidence_of(failure)
    assert evidence

    def run(case: Case) -> Evidence | None:
        if time.monotonic() > deadline:
            return None
        return evidence_of(tester.run_and_judge(failure.prepared.like(case)))

    return study(evidence, run, _SAMPLES_ON_A_DEVICE if tester.target.device else _SAMPLES, known, drawn)


def _predictions(hypothesis: Hypothesis, evidence: Evidence) -> list[str]:
    predicted, lines = hypothesis.predict(evidence), []
    assert predicted
    for name, wrong in evidence.wrong.items():
        for place in map(tuple, np.argwhere(wrong)[:_PREDICTIONS_SHOWN].tolist()):
            exact, prediction, actual = (each[name][place] for each in (evidence.exact, predicted, evidence.actual))
            lines.append(f"{name}{list(place[1:])}: correct {exact:.7g}, predicted {prediction:.7g}, got {actual:.7g}")
    return lines[:_PREDICTIONS_SHOWN]
