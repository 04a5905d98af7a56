"""Declares the ONNX format."""

import re
from collections.abc import Collection
from functools import cached_property, partial

from difftest.formats.base import Format, ModelFile, Runtimes
from difftest.formats.model import Model
from difftest.formats.spelling import GRAPH_FLAGS, NODE_FLAGS
from difftest.graph import DTYPES, OPAQUE, OTHER, Defect, Graph, Tensor

_USUAL_START = rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]"
"""The field ir_version, then another field of ModelProto."""


class Onnx(Format):
    """ONNX models. Quantization is written as QuantizeLinear and DequantizeLinear, unless a spelling says otherwise."""

    name = "onnx"
    title = "ONNX"
    description = "an ONNX file"
    order = 1
    files = ("model.onnx",)
    suffixes = (".onnx",)
    has_signature = False
    plain_target = "ort-noopt"
    channels_first = True
    portable_only = False
    spelling_flags = (*GRAPH_FLAGS, *NODE_FLAGS)
    defects = (
        Defect.MISSING_SCALE,
        Defect.SCALE_COUNT,
        Defect.SCALE_AXIS,
        Defect.SHORT_WEIGHTS,
        Defect.SHORT_BIAS,
        Defect.MISSING_OPERAND,
    )

    def recognizes(self, data: bytes) -> bool:
        return bool(re.match(_USUAL_START, data))

    def read(self, file: ModelFile, runtimes: Runtimes) -> Model:
        """Read the file. If shapes had to be guessed, run it to see the outputs of opaque nodes, and read it again."""
        from difftest.formats.onnx.reader import read
        from difftest.formats.onnx.source import OnnxSource

        model = read(file.data, file.path.parent, file.shapes)
        if not model.needs_a_run:
            return model
        assert isinstance(model.source, OnnxSource)
        names = [name for node in model.graph.nodes if node.op == OPAQUE for name in node.outputs]
        names = [name for name in names if model.graph.tensors[name].dtype != OTHER]
        if not names:
            return model
        results = runtimes.observe(model, names, partial(model.source.cut, untyped=True))
        if results is None:
            return model
        observed = {
            name: Tensor(name, values.dtype.name if values.dtype.name in DTYPES else OTHER, values.shape)
            for name, values in results.items()
        }
        return read(file.data, file.path.parent, file.shapes, observed)

    @cached_property
    def operators(self) -> Collection[str]:
        from difftest.formats.onnx.export import WRITERS

        return WRITERS.keys()

    def write(self, graph: Graph) -> bytes:
        from difftest.formats.onnx.export import write

        return write(graph)

    def listing(self, data: bytes) -> str:
        import onnx

        return onnx.printer.to_text(onnx.load_from_string(data))

    def validate(self, data: bytes) -> None:
        """Raise if ONNX's own checker or its shape inference rejects the model."""
        import onnx

        onnx.checker.check_model(data, full_check=True)


FORMAT = Onnx()
