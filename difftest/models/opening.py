"""What `check` and `verify` work on: a model file or a finding's folder, with inputs."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from difftest.formats.model import Model, Shapes
from difftest.graph import OPAQUE, Array, Case, Shape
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
    """`inputs` are the user's, if there are any. `files` are a finding's own model files, by format.

    `targets` are those of a finding, or of an entry of the corpus.
    """

    model: Model
    problems: list[Problem]
    inputs: dict[str, Array]
    files: dict[str, bytes]
    finding: Finding | None = None
    targets: tuple[str, ...] = ()

    @property
    def errors(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.severity == "error"]

    def case(self, seed: int, amplitude: float = 1) -> Case:
        if not self.inputs:
            self.model.notes.append(f"Inputs were generated from seed {seed}.")
        case = Case(self.model.graph, self.inputs or generated_inputs(self.model.graph, seed, amplitude))
        if excess := excess_of_case(case):
            raise UsageError(f"the job is too large: {excess}")
        return case

    def note_idle_waivers(self, waived: Collection[str]) -> None:
        """One option may serve many models, so a name that fits no node is no error."""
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
    """A folder is a finding, an entry, or one model and perhaps inputs.npz. `like` are shapes for dynamic inputs."""
    if (path / entries.EXPECTED).exists():
        entry = entries.load(path)
        model, targets = Model(entry.case.graph, "case"), tuple(entry.expected.targets)
        inputs_given = Inputs(given).values(model) if given else dict(entry.case.inputs)
        return OpenedModel(model, lint(model), inputs_given, entry.models, targets=targets)
    if (path / "case.json").exists():
        stored = findings.load(path)
        model = Model(stored.case.graph, "case")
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
    model = load_model(path, Shapes(shapes, seen, any_shape, inputs.arrays()), seed)
    # A file may compute constants alone. It is valid, though no case can be made of it.
    problems = [problem for problem in lint(model) if problem != INCOMPLETE or not model.graph.outputs]
    opened = OpenedModel(model, problems, {}, {})
    if not opened.errors and not (model.graph.inputs and model.graph.nodes):
        raise UsageError(
            f"{path} is valid, but difftest cannot judge a model in which no operator reads an input. "
            "Add a node on an input: constant outputs are then compared too"
        )
    return opened if opened.errors or not inputs else replace(opened, inputs=inputs.values(model))


def calibrated(model: Model, case: Case, seed: int) -> tuple[Model, Case]:
    """A float model's quantized twin and its inputs. Any other model is returned as it is."""
    if not is_float_model(model):
        return model, case
    rng, dtype = np.random.default_rng(seed), "uint8" if model.format == "tmfile" else "int8"
    graph = quantized(model.graph, evaluate(case, lambda y: random_values(rng, model.graph, y, case.samples)), dtype)
    model.notes.append(
        f"The model is float. The verdict is on a copy that was quantized to {dtype} by calibration on the inputs."
    )
    inputs = {name: graph.tensors[name].store(model.graph.tensors[name].real(x)) for name, x in case.inputs.items()}
    return replace(model, graph=graph, source=None), Case(graph, inputs)
