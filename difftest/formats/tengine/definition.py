"""Declares Tengine's .tmfile format."""

from collections.abc import Collection
from functools import cached_property

from difftest.formats.base import Format, ModelFile, Runtimes
from difftest.formats.defects import defect_of
from difftest.formats.model import Model
from difftest.formats.tengine.constraints import TengineConstraints
from difftest.graph import Graph
from difftest.results.errors import Unsupported


class Tmfile(Format):
    """Tengine's models. difftest writes only the common operators, in uint8 and float32."""

    name = "tmfile"
    title = "tmfile"
    description = "a .tmfile"
    order = 3
    files = ("model.tmfile",)
    suffixes = (".tmfile",)
    calibration_type = "uint8"
    channels_first = True
    constraints = TengineConstraints()

    def recognizes(self, data: bytes) -> bool:
        from difftest.formats.tengine.tables import MAGIC

        return data.startswith(MAGIC)

    def read(self, file: ModelFile, runtimes: Runtimes) -> Model:
        from difftest.formats.tengine.reader import read

        return read(file.data, file.shapes, file.seed)

    @cached_property
    def operators(self) -> Collection[str]:
        from difftest.formats.tengine.export import WRITERS

        return WRITERS.keys()

    def encode(self, graph: Graph) -> bytes:
        if defect_of(graph):
            raise Unsupported("tmfile: no defect is planted in this format")
        return super().encode(graph)

    def write(self, graph: Graph) -> bytes:
        from difftest.formats.tengine.export import write

        return write(graph)


FORMAT = Tmfile()
