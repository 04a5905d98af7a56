"""`difftest verify`: compares a quantized model with float, layer by layer."""

from collections.abc import Collection, Mapping
from contextlib import closing, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from difftest.adapters.selection import select
from difftest.commands.lint import require_valid
from difftest.execution.differential import is_like_exposed
from difftest.execution.prepared import PreparedCase
from difftest.execution.tester import Tester
from difftest.formats import format_of
from difftest.formats.model import Model
from difftest.graph import OPAQUE, Case, Graph, Node, Shape, Values
from difftest.models import scope
from difftest.models.float_compare import LayerError, compare
from difftest.models.opening import calibrated, open_model
from difftest.models.samples import random_values
from difftest.models.user_tensors import UserTensors
from difftest.ops import evaluate
from difftest.results.errors import TargetUnavailable, UsageError
from difftest.results.status import Status

_AMPLITUDE = 1 / 8
"""The share of their range that generated inputs use. Noise over all of it is far louder than a model's real data."""


@dataclass(frozen=True)
class Verification:
    """The error of each quantized layer against the same layer in float."""

    layers: list[LayerError]
    """The worst comes first."""

    not_verified: list[str]
    """The nodes that are opaque, give floats, or have no counterpart in the float model."""

    tolerance: float
    whole_model: bool
    notes: list[str]
    undecided: list[str] = field(default_factory=list)
    """What keeps this from being a pass: quantized operators that were not verified, and unread parts of the file."""

    @property
    def over_tolerance(self) -> list[LayerError]:
        return [layer for layer in self.layers if layer.max_error > self.tolerance]

    @property
    def exit_code(self) -> int:
        if self.over_tolerance:
            return 1
        return 0 if self.is_complete else 3

    @property
    def is_complete(self) -> bool:
        return bool(self.layers) and not self.undecided


def verify(
    path: Path,
    *,
    float_path: Path | None,
    inputs: UserTensors | None,
    shapes: Mapping[str | None, Shape],
    target: str | None,
    whole_model: bool,
    tolerance: float,
    seed: int,
    waived: Collection[str] = (),
) -> Verification:
    """Compare each quantized layer with float. A float model is compared with a quantized copy of itself.

    The quantized values come from `target`, or else are exactly rounded. The float ones come from the model at
    `float_path`, or else from the dequantized model.
    """
    opened = open_model(path, inputs, shapes, seed)
    require_valid(path, opened)
    opened.note_idle_waivers(waived)
    floats: Graph | None = opened.model.graph if scope.is_float_model(opened.model) else None
    given = opened.case(seed, 1 if floats else _AMPLITUDE)
    with closing(_tester(target)) if target else nullcontext() as tester:
        if tester:
            _require_runs(tester, PreparedCase(given, opened.files, opened.model.source))
            tester.restart()
        model, case = calibrated(opened.model, given, seed)
        if float_path:
            floats = _float_graph(float_path, path, model.graph, seed)
        values = _quantized_values(model, case, tester, seed)
    layers, skipped = compare(model.graph, values, floats, whole_model)
    if float_path and all(layer.op == "quantize" for layer in layers) and OPAQUE not in model.graph.ops:
        raise UsageError(f"no layer of {float_path} matches one of {path}, so it is not its float twin")
    if not opened.inputs and any(layer.saturated and layer.max_error > tolerance for layer in layers):
        model.notes.append("Noise can saturate a layer that real data would not. Give --inputs to be sure.")
    open_nodes = [node for node in skipped if _needs_verifying(model.graph, node) and not scope.is_waived(node, waived)]
    undecided = [*dict.fromkeys(node.label for node in open_nodes), *model.left_out]
    not_verified = [f"{node.name} ({node.label})" for node in skipped]
    return Verification(layers, not_verified, tolerance, whole_model, model.notes, undecided)


def _tester(name: str) -> Tester:
    return Tester(select(Path.cwd(), [name])[0])


def _float_graph(float_path: Path, path: Path, quantized: Graph, seed: int) -> Graph:
    """Read the model of --float. It must be float, and have the input shapes of the `quantized` one from `path`."""
    shapes = [quantized.tensors[name].shape for name in quantized.inputs]
    opened = open_model(float_path, None, {}, seed, like=shapes)
    require_valid(float_path, opened)
    graph = opened.model.graph
    if not scope.is_float_model(opened.model):
        raise UsageError(f"{float_path} is quantized, but --float takes the float model")
    if [graph.tensors[name].shape for name in graph.inputs] != shapes:
        raise UsageError(f"{float_path} has other inputs than {path}, so it is not its float twin")
    return graph


def _needs_verifying(graph: Graph, node: Node) -> bool:
    """Whether a node can add quantization error. A known one with a float result does only by quantized weights."""
    if node.op == OPAQUE:
        return scope.is_quantized(graph, node)
    return any(tensor.quantization for tensor in graph.outputs_of(node)) or scope.is_weight_only(graph, node)


def _require_runs(tester: Tester, prepared: PreparedCase) -> None:
    """Raise TargetUnavailable if the target reads the user's format, but does not run the untouched file."""
    if not prepared.has_file_for(tester.target):
        return
    outcome = tester.run(prepared).outcome
    if outcome.status != Status.RAN:
        name = tester.target.name
        raise TargetUnavailable(f"{name} does not run the untouched file ({outcome.status}): {outcome.message}")


def _quantized_values(model: Model, case: Case, tester: Tester | None, seed: int) -> Values:
    """Return every tensor's values: the named target's, or else exactly rounded ones."""
    prepared = PreparedCase(case, source=model.source)
    recorded = _layers_on(tester, prepared) if tester else _opaque_outputs(model, prepared)
    if OPAQUE in case.graph.ops and not recorded:
        model.notes.append("No runtime gave the outputs of the opaque nodes, so they were made up.")
    rng = np.random.default_rng(seed)
    exact = evaluate(
        case, lambda y: recorded[y.name] if y.name in recorded else random_values(rng, case.graph, y, case.samples)
    )
    return {**exact, **recorded} if tester else exact


def _layers_on(tester: Tester, prepared: PreparedCase) -> Values:
    """Return a target's values for the inner tensors. Exposing them must not clearly change the model's outputs."""
    name = tester.target.name
    exposed = tester.run(prepared.exposed_for(tester.target))
    outcome = exposed.outcome
    if outcome.status != Status.RAN:
        raise TargetUnavailable(f"{name} does not run the model ({outcome.status}): {outcome.message}")
    if not is_like_exposed(tester, exposed, tester.run(prepared).outcome.outputs, prepared.case.graph.outputs):
        raise TargetUnavailable(
            f"{name} gives clearly other outputs when inner tensors are exposed, so its layers do not "
            "show what it does with the model. Run `difftest check`"
        )
    return outcome.outputs


def _opaque_outputs(model: Model, prepared: PreparedCase) -> Values:
    """If the model has opaque nodes, get their outputs by running it on the plainest target of its format."""
    name = format_of(model).plain_target
    if not (name and OPAQUE in prepared.case.graph.ops and model.source):
        return {}
    with closing(_tester(name)) as tester:
        return tester.run(prepared.exposed_for(tester.target)).outcome.outputs
