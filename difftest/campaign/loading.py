"""From a user's file to a model. Reading an IR, and finding the shapes behind an unknown operator, need a worker."""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np

from difftest.adapters.registry import known_targets
from difftest.adapters.supervisor import Supervisor
from difftest.analysis.samples import generated
from difftest.formats import timvx
from difftest.formats.model import Model, Shapes
from difftest.formats.tengine import reader as tengine
from difftest.formats.tengine import tables
from difftest.formats.tensors import reading
from difftest.graph import OPAQUE, Tensor
from difftest.graph.tensor import DTYPES, OTHER
from difftest.results.errors import TargetUnavailable, Unsupported, UsageError
from difftest.results.outcome import Outcome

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
            return replace(timvx.read(data.decode("utf-8-sig", "replace"), seed), has_weights=False)
        if format == "tmfile":
            return tengine.read(data, shapes, seed)
        if format == "ir":
            return _read_ir(path, data, shapes, seed)
        if format == "tflite":
            return import_module("difftest.formats.tflite.reader").read(data, shapes)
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
    return "timvx" if b"Setup node id[" in data else None


@contextmanager
def _worker(name: str, runner: str | None = None) -> Iterator[Supervisor]:
    target = known_targets(None)[name]
    if missing := target.missing():
        raise TargetUnavailable(f"reading this model needs {target.definition.packages[0]}: {missing}")
    with closing(Supervisor(target, runner=runner)) as supervisor:
        yield supervisor


def _read_ir(path: Path, data: bytes, shapes: Shapes, seed: int) -> Model:
    from difftest.formats.ir import document, reader

    net, notes, beside = document.parse(data), list[str](), path.with_suffix(".bin")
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


def _read_onnx(path: Path, data: bytes, shapes: Shapes, seed: int) -> Model:
    from difftest.formats.onnx.reader import read
    from difftest.formats.onnx.source import OnnxSource

    model = read(data, path.parent, shapes)
    if not model.guessed or any(problem.severity == "error" for problem in model.problems):
        return model
    assert isinstance(model.source, OnnxSource)
    opaque = [name for node in model.graph.nodes if node.op == OPAQUE for name in node.outputs]
    try:
        probe = model.source.cut(replace(model.graph, outputs=tuple(opaque)), untyped=True)
        with _worker("ort-noopt") as supervisor:
            results = supervisor.call(probe, {n: x[:1] for n, x in generated(model.graph, seed).items()}, opaque)
    except Unsupported as reason:
        results = Outcome("unsupported", message=str(reason))
    if isinstance(results, Outcome):
        note = (
            f"The file gives no type and shape for {', '.join(model.guessed)}. Those of each one's input were assumed."
        )
        return replace(model, notes=[*model.notes, note], source=None)
    seen = {n: Tensor(n, y.dtype.name if y.dtype.name in DTYPES else OTHER, y.shape) for n, y in zip(opaque, results)}
    return read(data, path.parent, shapes, seen)
