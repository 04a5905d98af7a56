"""`fuzz --emit`: writes a folder of cases, with a script that runs them on the board."""

from pathlib import Path

import msgspec

from difftest.adapters.command import runner as command_runner
from difftest.adapters.command.definition import layouts_of
from difftest.adapters.selection import SelectedTarget
from difftest.adapters.target import Target
from difftest.artifacts.rendering import templates
from difftest.execution.prepared import PreparedCase
from difftest.execution.probe_cases import canaries
from difftest.fuzzing.feedback import Feedback
from difftest.fuzzing.guide import Guide
from difftest.fuzzing.jobs.job import limits_of_target
from difftest.fuzzing.plan import Plan
from difftest.fuzzing.target_limits import TargetLimits
from difftest.graph import stored
from difftest.results.errors import UsageError
from difftest.store import batches
from difftest.store.batches import CANARY, MANIFEST, Batch
from difftest.store.folders import as_usage_error, files_of

MOST_CASES = 100_000

_ATTEMPTS = 200
"""How often a case is drawn again before giving up, when the target's format cannot express it."""

_ATTEMPT_STRIDE = MOST_CASES * 1024
"""Is added to a case's number for each further attempt, which keeps it apart from the batch's other numbers."""


def emit(plan: Plan, choice: SelectedTarget, folder: Path) -> Batch:
    """Write the plan's cases for a target into a new folder, with a canary, run.sh and the manifest."""
    target, arithmetic = choice.target, choice.arithmetic()
    assert plan.share
    if target.format == "graph":
        raise UsageError(f"--emit writes model files, and {target.name} reads none")
    if plan.share > MOST_CASES:
        raise UsageError(f"--emit writes up to {MOST_CASES:,} cases")
    with as_usage_error(folder):
        if folder.exists() and any(folder.iterdir()):
            raise ValueError("is not empty: --emit needs a new folder")
    tensors = target.options.get("tensors", "npz")
    raw = tensors == "raw"
    guide = Guide(msgspec.structs.replace(plan.profile, invalid=0), plan.seed, feedback=False, around=plan.around)
    limits = limits_of_target(choice)
    names = []
    for number in map(plan.number, range(plan.share)):
        prepared = _draw(guide, number, limits, target)
        if prepared.oracle(arithmetic).is_loose:  # then it gives all its tensors, to be judged layer by layer
            exposed = prepared.exposed_for(target)
            if exposed.has_form_for(target):
                prepared = exposed
        names.append(f"{number:06}")
        _write_case(folder, names[-1], prepared, target, raw)
    _write_case(folder, CANARY, _canary(target, plan), target, raw)

    manifest = {
        "version": batches.VERSION,
        "target": target.name if plan.required else None,
        "format": target.format,
        "tensors": tensors,
        "seed": plan.seed,
        "cases": names,
        "private": plan.private,
    }
    batch = msgspec.convert(manifest, Batch)
    timeout = round(max(1, target.definition.timeout if target.device else 60))
    script = templates().get_template("run.sh.j2").render(format=target.format, raw=raw, timeout=timeout)
    with as_usage_error(folder):
        (folder / "run.sh").write_text(script)
        (folder / MANIFEST).write_bytes(msgspec.json.format(msgspec.json.encode(batch)))
    return batch


def _draw(guide: Guide, number: int, limits: TargetLimits, target: Target) -> PreparedCase:
    """Draw a case with one set of inputs, in a form that the target's format can express."""
    for attempt in range(_ATTEMPTS):
        case = guide.draw(number + attempt * _ATTEMPT_STRIDE, limits, Feedback()).case
        prepared = PreparedCase(case.sample(number % case.samples))
        if prepared.has_form_for(target):
            return prepared
    raise UsageError(f"the cases that these options give have no {target.format} form")


def _canary(target: Target, plan: Plan) -> PreparedCase:
    """Choose a known-good case that the target can take, if possible of a type that the batch uses."""
    fitting = [each for each in map(PreparedCase, canaries()) if each.has_form_for(target)]
    return next((each for each in fitting if each.case.graph.tensors["x"].dtype in plan.profile.types), fitting[0])


def _write_case(batch: Path, name: str, prepared: PreparedCase, target: Target, raw: bool) -> None:
    """Write case.json, the model and its inputs. With `raw` the inputs are .bin files, and otherwise one .npz."""
    case, folder = prepared.case, batch / name
    format, model = prepared.model_for(target)
    with as_usage_error(batch):
        folder.mkdir(parents=True)
        for file, data in {"case.json": stored.dumps(case), **files_of({format: model})}.items():
            (folder / file).write_bytes(data)
        inputs = {key: case.inputs[key][0, ...] for key in case.graph.inputs}
        command_runner.write_inputs(str(folder), inputs, layouts_of(case.graph) if raw else None)
