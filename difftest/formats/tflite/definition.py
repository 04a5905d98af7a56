"""Declares the TFLite format."""

from collections.abc import Collection
from functools import cached_property

from difftest.formats.base import Format, ModelFile, Runtimes
from difftest.formats.model import Model
from difftest.formats.tflite.constraints import TfliteConstraints
from difftest.graph import Defect, Graph


class Tflite(Format):
    """TFLite flatbuffers, as LiteRT and most NPU compilers read them."""

    name = "tflite"
    title = "TFLite"
    description = "a .tflite file"
    order = 2
    files = ("model.tflite",)
    suffixes = (".tflite",)
    plain_target = "litert-ref"
    channels_first = False
    constraints = TfliteConstraints()
    spelling_flags = ("defaults", "negative_axis", "inferred_dimension")
    defects = tuple(Defect)

    def recognizes(self, data: bytes) -> bool:
        return data[4:8] == b"TFL3"

    def read(self, file: ModelFile, runtimes: Runtimes) -> Model:
        """Read the file. If shapes or constants had to be guessed, run it to see them, and read it again."""
        from difftest.formats.tflite.reader import read

        model = read(file.data, file.shapes)
        assert model.source
        if model.needs_a_run and (observed := runtimes.observe(model, model.guessed, model.source.cut)):
            return read(file.data, file.shapes, observed)
        return model

    @cached_property
    def operators(self) -> Collection[str]:
        from difftest.formats.tflite.export import WRITERS

        return WRITERS.keys()

    def listing(self, data: bytes) -> str:
        from difftest.formats.tflite.listing import listing

        return listing(data)

    def write(self, graph: Graph) -> bytes:
        from difftest.formats.tflite.export import write

        return write(graph)


FORMAT = Tflite()
