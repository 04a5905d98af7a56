"""Opens what `check` and `verify` work on: a model file or a stored case, with its inputs."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from difftest.formats import format_of
from difftest.formats.model import STORED_CASE, Model, Shapes
from difftest.graph import OPAQUE, OTHER, Array, Case, Shape
from difftest.graph.validity import INCOMPLETE, Problem
from difftest.models.calibration import quantized
from difftest.models.lint import lint
from difftest.models.loading import format_by_suffix, load_model
from difftest.models.samples import generated_inputs, random_values
from difftest.models.scope import is_float_model
from difftest.models.user_tensors import Inputs, UserTensors
from difftest.ops import evaluate
from difftest.ops.cost import excess_of_case
from difftest.results.errors import UsageError
from difftest.store import entries, findings
from difftest.store.finding import Finding


@dataclass(frozen=True)
class OpenedModel:
    """A model that is ready to be checked, with its problems and with whatever came with it."""

    model: Model
    problems: list[Problem]
    """What `lint` found."""
    inputs: dict[str, Array]
    """The user's inputs, or those of a stored case. Empty if there are none."""
    files: dict[str, bytes]
    """The model files that a finding or a corpus entry holds, by format."""
    finding: Finding | None = None
    targets: tuple[str, ...] = ()
    """The targets of a finding or of a corpus entry."""

    @property
    def errors(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.severity == "error"]

    def case(self, seed: int, amplitude: float = 1) -> Case:
        """The model with its inputs, which are generated if there are none. Raises UsageError if it is too large."""
        if not self.inputs:
            self.model.notes.append(f"Inputs were generated from seed {seed}.")
        case = Case(self.model.graph, self.inputs or generated_inputs(self.model.graph, seed, amplitude))
        if excess := excess_of_case(case):
            raise UsageError(f"the job is too large: {excess}")
        return case

    def note_idle_waivers(self, waived: Collection[str]) -> None:
        """Add a note for each --waive name that fits no node. That is no error: an option may serve many models."""
        unknown = {node.label.lower() for node in self.model.graph.nodes if node.op == OPAQUE}
        if idle := sorted(set(waived) - unknown):
            self.model.notes.append(f"--waive {','.join(idle)} does nothing: no node of that name is left unjudged.")


def open_model(
    path: Path,
    given: UserTensors | None,
    shapes: Mapping[str | None, Shape],
    seed: int,
    like: Sequence[Shape] = (),
    any_shape: bool = False,
) -> OpenedModel:
    """Read and lint a model file, or a folder: a finding, a corpus entry, or one model with perhaps an inputs.npz.

    Dynamic inputs take their shapes from `shapes`, from the `given` values, or else by position from `like`.
    """
    if (path / entries.EXPECTED).exists():
        entry = entries.load(path)
        model, targets = Model(entry.case.graph, STORED_CASE), tuple(entry.expected.targets)
        inputs_given = Inputs(given).values(model) if given else dict(entry.case.inputs)
        return OpenedModel(model, lint(model), inputs_given, entry.models, targets=targets)
    if (path / "case.json").exists():
        stored = findings.load(path)
        model = Model(stored.case.graph, STORED_CASE)
        return OpenedModel(
            model,
            lint(model),
            Inputs(given).values(model) if given else dict(stored.case.inputs),
            stored.models,
            stored.finding,
            (stored.finding.target,),
        )
    if path.is_dir():
        models = [file for file in sorted(path.iterdir()) if format_by_suffix(file)]
        if len(models) != 1:
            raise UsageError(
                f"{path} has no case.json and {len(models)} model files. Give a model, or a finding's folder"
            )
        given = given or (path / "inputs.npz" if (path / "inputs.npz").exists() else None)
        path = models[0]
    inputs = Inputs(given)
    seen = {key: values.shape for key, values in inputs.arrays().items()} or dict(enumerate(like))
    model = load_model(path, Shapes(given=shapes, seen=seen, any_shape=any_shape, values=inputs.arrays()), seed)
    # A file may compute constants alone. It is valid, though no case can be made of it.
    problems = [problem for problem in lint(model) if problem != INCOMPLETE or not model.graph.outputs]
    opened = OpenedModel(model, problems, inputs={}, files={})
    if not opened.errors and not (model.graph.inputs and model.graph.nodes):
        raise UsageError(
            f"{path} is valid, but difftest cannot judge a model in which no operator reads an input. "
            "Add a node on an input: constant outputs are then compared too"
        )
    return opened if opened.errors or not inputs else replace(opened, inputs=inputs.values(model))


def calibrated(model: Model, case: Case, seed: int) -> tuple[Model, Case]:
    """Quantize a float model and its inputs by calibration. Any other model is returned as it is."""
    if not is_float_model(model):
        return model, case
    rng, dtype = np.random.default_rng(seed), format_of(model).calibration_type
    graph = quantized(model.graph, evaluate(case, lambda y: random_values(rng, model.graph, y, case.samples)), dtype)
    model.notes.append(
        f"The model is float. The verdict is on a copy that was quantized to {dtype} by calibration on the inputs."
    )
    inputs = dict(case.inputs)
    for name, values in case.inputs.items():
        if graph.tensors[name].dtype != OTHER:
            inputs[name] = graph.tensors[name].store(model.graph.tensors[name].real(values))
    return replace(model, graph=graph, source=None), Case(graph, inputs)
