"""From a user's file to a model. Reading an IR, and finding the shapes behind an unknown operator, need a worker."""

import glob
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from difftest.adapters.outcome import Outcome
from difftest.adapters.registry import known_targets
from difftest.adapters.supervisor import Supervisor
from difftest.formats import timvx
from difftest.formats.model import Model, Shapes
from difftest.formats.tengine import reader as tengine
from difftest.formats.tengine import tables
from difftest.formats.tensors import decoded, reading
from difftest.graph import OPAQUE, Array, Graph, Tensor
from difftest.graph.tensor import DTYPES, OTHER
from difftest.models.samples import generated_inputs
from difftest.results.errors import TargetUnavailable, Unsupported, UsageError

BY_SUFFIX = {".tflite": "tflite", ".onnx": "onnx", ".xml": "ir", ".tmfile": "tmfile"}
_NAMES = {
    "tflite": "a .tflite file",
    "onnx": "an ONNX file",
    "ir": "an OpenVINO IR",
    "tmfile": "a .tmfile",
    "timvx": "a TIM-VX log",
}


def load_model(path: Path, shapes: Shapes, seed: int) -> Model:
    """Raises UsageError with the cause."""
    with reading(path):
        if path.exists() and not path.is_file():
            raise UsageError("is not a file")
        data = path.read_bytes()
        format, named = _format_of(data), BY_SUFFIX.get(path.suffix.lower())
        if format and named and format != named:
            raise UsageError(f"is {_NAMES[format]}, not {_NAMES[named]}: rename it")
        if format is None and named != "onnx":
            raise UsageError(
                f"is not {_NAMES[named] if named else 'a .tflite, .tmfile, ONNX or OpenVINO IR file, nor a TIM-VX log'}"
            )
        if format == "timvx":
            return replace(timvx.read(decoded(data), seed), has_weights=False)
        if format == "tmfile":
            return tengine.read(data, shapes, seed)
        if format == "ir":
            return _read_ir(path, data, shapes, seed)
        if format == "tflite":
            return _read_tflite(data, shapes, seed)
        return _read_onnx(path, data, shapes, seed)


def _format_of(data: bytes) -> str | None:
    if data[4:8] == b"TFL3":
        return "tflite"
    if data.startswith(tables.MAGIC):
        return "tmfile"
    if re.match(
        rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]", data
    ):  # ir_version, then another field of ModelProto
        return "onnx"
    if re.match(rb"(\xef\xbb\xbf)?\s*<(\?xml|net\b|!--)", data):
        return "ir"
    return "timvx" if "Setup node id[" in decoded(data) else None


@contextmanager
def _worker(name: str, runner: str | None = None) -> Iterator[Supervisor]:
    target = known_targets(None)[name]
    if missing := target.missing():
        raise TargetUnavailable(f"reading this model needs {target.definition.packages[0]}: {missing}")
    with closing(Supervisor(target, runner=runner)) as supervisor:
        yield supervisor


def _read_ir(path: Path, data: bytes, shapes: Shapes, seed: int) -> Model:
    from difftest.formats.ir import document, reader

    net, notes = document.parse(data), list[str]()
    beside = next(path.parent.glob(f"{glob.escape(path.stem)}.[bB][iI][nN]"), path.with_suffix(".bin"))
    fixed = shapes.fixed(document.declared_inputs(net), notes)
    if beside.exists():
        with reading(beside):
            weights = beside.read_bytes()
    else:
        try:
            weights = document.synthesize(net, seed)
        except (LookupError, ValueError) as error:
            raise UsageError(
                f"has no {beside.name} beside it, and its constants cannot be made up ({error!r})"
            ) from None
        notes.append(f"There is no {beside.name}. Weights were made up from seed {seed}, and shapes and axes inferred.")
    with _worker("openvino", "ir_dump") as supervisor:
        dump = supervisor.call(document.joined(net, weights), {"none": np.zeros(1)}, (), {"shapes": fixed})
    if isinstance(dump, Outcome):
        raise UsageError(f"OpenVINO cannot read it: {' '.join(dump.message.split())}")
    return replace(reader.read(dump, net, weights, notes), has_weights=beside.exists())


def _observed(
    target: str, model: Model, names: Sequence[str], cut: Callable[[Graph], bytes], shapes: Shapes, seed: int
) -> dict[str, Array] | None:
    """What a plain target gives for these tensors. None, with a note, if it does not run the model."""
    graph = model.graph
    inputs = {name: values[:1] for name, values in generated_inputs(graph, seed).items()}
    for name, values in shapes.constant_inputs({name: graph.tensors[name].shape for name in graph.inputs}).items():
        if values.dtype == inputs[name].dtype:
            inputs[name] = values[None]
    with suppress(Unsupported), _worker(target) as supervisor:
        results = supervisor.call(cut(replace(graph, outputs=tuple(names))), inputs, names)
        if not isinstance(results, Outcome):
            return dict(zip(names, results))
    shown = ", ".join(model.guessed[:3]) + (" and more" if len(model.guessed) > 3 else "")
    model.notes.append(f"The shapes of {shown} were assumed: the file does not fix them, and {target} does not run it.")
    return None


def _needs_a_run(model: Model) -> bool:
    return bool(model.guessed) and not any(problem.severity == "error" for problem in model.problems)


def _read_tflite(data: bytes, shapes: Shapes, seed: int) -> Model:
    from difftest.formats.tflite.reader import read

    model = read(data, shapes)
    assert model.source
    if _needs_a_run(model) and (seen := _observed("litert-ref", model, model.guessed, model.source.cut, shapes, seed)):
        return read(data, shapes, seen)
    return model


def _read_onnx(path: Path, data: bytes, shapes: Shapes, seed: int) -> Model:
    from difftest.formats.onnx.reader import read
    from difftest.formats.onnx.source import OnnxSource

    model = read(data, path.parent, shapes)
    if not _needs_a_run(model):
        return model
    assert isinstance(model.source, OnnxSource)
    opaque = [name for node in model.graph.nodes if node.op == OPAQUE for name in node.outputs]
    opaque = [name for name in opaque if model.graph.tensors[name].dtype != OTHER]
    if not opaque:
        return model
    results = _observed("ort-noopt", model, opaque, partial(model.source.cut, untyped=True), shapes, seed)
    if results is None:
        return model
    seen = {n: Tensor(n, y.dtype.name if y.dtype.name in DTYPES else OTHER, y.shape) for n, y in results.items()}
    return read(data, path.parent, shapes, seen)
