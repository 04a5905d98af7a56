"""Quantized against float, layer by layer."""

from collections.abc import Collection, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from difftest.adapters.selection import select
from difftest.execution.differential import is_like_exposed
from difftest.execution.prepared import PreparedCase
from difftest.execution.references import PLAINEST
from difftest.execution.result import RunResult
from difftest.execution.tester import Tester
from difftest.formats.model import Model
from difftest.graph import OPAQUE, Case, Graph, Node, Shape, Values
from difftest.models import scope
from difftest.models.float_compare import LayerError, compare
from difftest.models.opening import OpenedModel, calibrated, open_model
from difftest.models.samples import random_values
from difftest.models.user_tensors import UserTensors
from difftest.ops import evaluate
from difftest.results.errors import TargetUnavailable, UsageError
from difftest.results.status import Status


@dataclass(frozen=True)
class Verification:
    """`layers` are worst first. `not_verified` are the nodes that are opaque, give floats, or have no twin.

    `undecided` names the quantized ones among them, and parts of the file that were not read. They keep it from 0.
    """

    layers: list[LayerError]
    not_verified: list[str]
    tolerance: float
    whole_model: bool
    notes: list[str]
    undecided: list[str] = field(default_factory=list)

    @property
    def over_tolerance(self) -> list[LayerError]:
        return [layer for layer in self.layers if layer.max_error > self.tolerance]

    @property
    def exit_code(self) -> int:
        return 1 if self.over_tolerance else 0 if self.is_complete else 3

    @property
    def is_complete(self) -> bool:
        return bool(self.layers) and not self.undecided


_AMPLITUDE = 1 / 8
"""Noise over the whole input range is far louder than the data that a model was calibrated on."""


def verify(
    path: Path,
    float_path: Path | None,
    inputs: UserTensors | None,
    shapes: Mapping[str | None, Shape],
    target: str | None,
    whole_model: bool,
    tolerance: float,
    seed: int,
    waived: Collection[str] = (),
) -> Verification:
    opened = _valid(path, open_model(path, inputs, shapes, seed))
    opened.note_idle_waivers(waived)
    floats: Graph | None = opened.model.graph if scope.is_float_model(opened.model) else None
    given = opened.case(seed, 1 if floats else _AMPLITUDE)
    if target:
        _require_runs(target, PreparedCase(given, opened.files, opened.model.source))
    model, case = calibrated(opened.model, given, seed)
    if float_path:
        own = [model.graph.tensors[name].shape for name in model.graph.inputs]
        twin = _valid(float_path, open_model(float_path, None, {}, seed, like=own)).model
        floats = twin.graph
        if not scope.is_float_model(twin):
            raise UsageError(f"{float_path} is quantized, but --float takes the float model")
        if [floats.tensors[name].shape for name in floats.inputs] != own:
            raise UsageError(f"{float_path} has other inputs than {path}, so it is not its float twin")
    layers, skipped = compare(model.graph, _quantized_values(model, case, target, seed), floats, whole_model)
    has_unknown_nodes = OPAQUE in model.graph.ops
    if float_path and all(layer.op == "quantize" for layer in layers) and not has_unknown_nodes:
        raise UsageError(f"no layer of {float_path} matches one of {path}, so it is not its float twin")
    if not opened.inputs and any(layer.saturated and layer.max_error > tolerance for layer in layers):
        model.notes.append("Noise can saturate a layer that real data would not. Give --inputs to be sure.")
    open_nodes = [node for node in skipped if _needs_verifying(model.graph, node) and not scope.is_waived(node, waived)]
    undecided = [*dict.fromkeys(node.label for node in open_nodes), *model.left_out]
    not_verified = [f"{node.name} ({node.label})" for node in skipped]
    return Verification(layers, not_verified, tolerance, whole_model, model.notes, undecided)


def _needs_verifying(graph: Graph, node: Node) -> bool:
    """A known node with a float result adds no error of its own, unless its weights differ from the twin's."""
    if node.op == OPAQUE:
        return scope.is_quantized(graph, node)
    return any(tensor.quantization for tensor in graph.outputs_of(node)) or scope.is_weight_only(graph, node)


def _require_runs(target: str, prepared: PreparedCase) -> None:
    """The untouched file comes first, if the target reads its format."""
    with closing(Tester(select(Path.cwd(), [target])[0])) as tester:
        if prepared.has_file_for(tester.target) and (outcome := tester.run(prepared).outcome).status != Status.RAN:
            raise TargetUnavailable(f"{target} does not run the untouched file ({outcome.status}): {outcome.message}")


def _require_like_exposed(tester: Tester, prepared: PreparedCase, exposed: RunResult) -> None:
    outputs = tester.run(prepared).outcome.outputs
    if not is_like_exposed(tester, exposed, outputs, prepared.case.graph.outputs):
        raise TargetUnavailable(
            f"{tester.target.name} gives clearly other outputs when inner tensors are exposed, so its layers do not "
            "show what it does with the model. Run `difftest check`"
        )


def _valid(path: Path, opened: OpenedModel) -> OpenedModel:
    if opened.errors:
        raise UsageError(f"{path} is invalid:" + "".join(f"\n  {problem}" for problem in opened.errors))
    return opened


def _quantized_values(model: Model, case: Case, target: str | None, seed: int) -> Values:
    """From the named target. Otherwise exactly rounded, with a plain runtime's help for opaque nodes."""
    recorded: Values = {}
    name = target or (PLAINEST.get(model.format) if OPAQUE in case.graph.ops and model.source else None)
    if name:
        with closing(Tester(select(Path.cwd(), [name])[0])) as tester:
            prepared = PreparedCase(case, source=model.source)
            exposed = tester.run(prepared.exposed_for(tester.target))
            outcome = exposed.outcome
            if target and outcome.status == Status.RAN:
                _require_like_exposed(tester, prepared, exposed)
        if target and outcome.status != Status.RAN:
            raise TargetUnavailable(f"{target} does not run the model ({outcome.status}): {outcome.message}")
        recorded = outcome.outputs
    if OPAQUE in case.graph.ops and not recorded:
        model.notes.append("No runtime gave the outputs of the opaque nodes, so they were made up.")
    rng = np.random.default_rng(seed)
    exact = evaluate(
        case, lambda y: recorded[y.name] if y.name in recorded else random_values(rng, case.graph, y, case.samples)
    )
    return {**exact, **recorded} if target else exact
