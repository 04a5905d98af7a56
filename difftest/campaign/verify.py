"""Quantized against float, layer by layer."""

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

import numpy as np

from difftest.analysis.calibration import is_float_model
from difftest.analysis.samples import made_up
from difftest.analysis.twin import compare
from difftest.campaign.bench import Bench
from difftest.campaign.given import Given
from difftest.campaign.selection import select
from difftest.campaign.sources import Opened, calibrated, open_model
from difftest.campaign.subject import Subject
from difftest.formats.model import Model
from difftest.graph import OPAQUE, Case, Graph, Shape, Values
from difftest.ops import evaluate
from difftest.results.errors import TargetUnavailable, UsageError
from difftest.results.verification import Verification

_PLAIN_TARGETS = {"tflite": "litert-ref", "onnx": "ort-noopt"}
_AMPLITUDE = 1 / 8
"""Noise over the whole input range is far louder than the data that a model was calibrated on."""


def verify(
    path: Path,
    float_path: Path | None,
    inputs: Given | None,
    shapes: Mapping[str | None, Shape],
    target: str | None,
    whole_model: bool,
    tolerance: float,
    seed: int,
) -> Verification:
    opened = _valid(path, open_model(path, inputs, shapes, seed))
    floats: Graph | None = opened.model.graph if is_float_model(opened.model.graph) else None
    model, case = calibrated(opened.model, opened.case(seed, 1 if floats else _AMPLITUDE), seed)
    if float_path:
        own = [model.graph.tensors[name].shape for name in model.graph.inputs]
        floats = _valid(float_path, open_model(float_path, None, {}, seed, like=own)).model.graph
        if not is_float_model(floats):
            raise UsageError(f"{float_path} is quantized, but --float takes the float model")
        if [floats.tensors[name].shape for name in floats.inputs] != own:
            raise UsageError(f"{float_path} has other inputs than {path}, so it is not its float twin")
    layers, skipped = compare(model.graph, _quantized_values(model, case, target, seed), floats, whole_model)
    if float_path and all(layer.op == "quantize" for layer in layers):
        raise UsageError(f"no layer of {float_path} matches one of {path}, so it is not its float twin")
    if not opened.inputs and any(layer.saturated and layer.max_error > tolerance for layer in layers):
        model.notes.append("Noise can saturate a layer that real data would not. Give --inputs to be sure.")
    return Verification(layers, skipped, tolerance, whole_model, model.notes)


def _valid(path: Path, opened: Opened) -> Opened:
    if opened.errors:
        raise UsageError(f"{path} is invalid:" + "".join(f"\n  {problem}" for problem in opened.errors))
    return opened


def _quantized_values(model: Model, case: Case, target: str | None, seed: int) -> Values:
    """From the named target. Otherwise exactly rounded, with a plain runtime's help for opaque nodes."""
    recorded: Values = {}
    name = target or (_PLAIN_TARGETS.get(model.format) if OPAQUE in case.graph.ops and model.source else None)
    if name:
        with closing(Bench(select(Path.cwd(), [name])[0])) as bench:
            outcome = bench.run(Subject(case, source=model.source).exposed_for(bench.target)).outcome
        if target and outcome.status != "ran":
            raise TargetUnavailable(f"{target} does not run the model ({outcome.status}): {outcome.message}")
        recorded = outcome.outputs
    if OPAQUE in case.graph.ops and not recorded:
        model.notes.append("No runtime gave the outputs of the opaque nodes, so they were made up.")
    rng = np.random.default_rng(seed)
    exact = evaluate(
        case, lambda y: recorded[y.name] if y.name in recorded else made_up(rng, case.graph, y, case.samples)
    )
    return {**exact, **recorded} if target else exact
