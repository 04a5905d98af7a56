"""The objects that --json prints. A run record, which `report` and `merge` read, is made of the same object."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import msgspec

from difftest.adapters.target import Target
from difftest.commands.lint import LintResult
from difftest.commands.merge import Merged
from difftest.commands.verify import Verification
from difftest.reports.bugs import bug_objects
from difftest.reports.check import answer
from difftest.results.status import STATUSES, Status
from difftest.runs.stats import Count
from difftest.runs.summary import Summary


def summary_object(summary: Summary) -> dict[str, Any]:
    """Return the JSON of `fuzz`, which that of `check` extends."""
    stats = summary.stats
    targets = {
        name: {
            "version": target.version,
            **{
                status: target.counts[status]
                for status in (*STATUSES, Count.UNCONFIRMED, Status.DOWN, Count.INVALID, Count.RECOVERIES)
            },
            "features": target.features,
            "kernels": dict(target.kernels.most_common()),
            "operators": target.operators,
            "declined": dict(target.declined.most_common()),
            "on_cpu": dict(target.on_cpu.most_common()),
            "excused": {name: asdict(use) for name, use in target.excused.items()},
            "error": target.error,
        }
        for name, target in stats.targets.items()
    }
    return {
        "cases": stats.cases,
        "mean_ops": round(stats.nodes / max(1, stats.cases), 2),
        "harness_errors": stats.harness_errors.total(),
        "seed": summary.seed,
        "seconds": round(summary.seconds, 2),
        "interrupted": summary.interrupted,
        "failure": summary.failure or None,
        "unfiled": stats.unfiled,
        "baseline": stats.baseline,
        "required": summary.required,
        "without_verdict": summary.without_verdict,
        "exit_code": summary.exit_code,
        "targets": targets,
        "bugs": bug_objects(summary.bugs),
        "findings": msgspec.to_builtins(summary.findings),
    }


def merged_object(merged: Merged) -> dict[str, Any]:
    return {
        "cases": merged.cases,
        "mean_ops": round(sum(run.mean_ops * run.cases for run in merged.runs) / max(1, merged.cases), 2),
        "harness_errors": sum(run.harness_errors for run in merged.runs),
        "runs": len(merged.runs),
        "gaps": merged.gaps,
        "damaged": merged.damaged,
        "targets": {
            name: {"version": target.version, **target.counts, "error": target.error}
            for name, target in merged.targets.items()
        },
        "bugs": bug_objects(merged.bugs),
        "findings": msgspec.to_builtins(merged.findings),
        "notes": merged.notes,
        "left_out": msgspec.to_builtins(merged.left_out),
    }


def targets_object(targets: Iterable[Target]) -> dict[str, Any]:
    rows = {}
    for target in targets:
        missing = target.missing()
        version = None if missing else target.installed_version()
        rows[target.name] = {"format": target.format, "version": version, "missing": missing}
    return {"targets": rows}


def check_object(summary: Summary) -> dict[str, Any]:
    """Return the JSON of `check`: a run's summary, with each target's coverage and the model's problems."""
    document = summary_object(summary)
    for name, target in summary.targets.items():
        if target.coverage:
            document["targets"][name].update(msgspec.to_builtins(target.coverage), answer=answer(target.coverage))
    problems, distances = msgspec.to_builtins(summary.problems), msgspec.to_builtins(summary.distances)
    return {**document, "notes": summary.notes, "problems": problems, "distances": distances}


def lint_object(result: LintResult) -> dict[str, Any]:
    errors = len(result.errors)
    return {**msgspec.to_builtins(result), "errors": errors, "warnings": len(result.problems) - errors}


def verify_object(result: Verification) -> dict[str, Any]:
    return {**msgspec.to_builtins(result), "over_tolerance": len(result.over_tolerance)}
