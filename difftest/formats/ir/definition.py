"""Declares OpenVINO's IR format."""

import re

from difftest.formats.base import Format, ModelFile, Runtimes
from difftest.formats.model import Model


class Ir(Format):
    """OpenVINO's IR: an .xml file with the graph, and a .bin file beside it with the weights."""

    name = "ir"
    title = "OpenVINO IR"
    description = "an OpenVINO IR"
    order = 4
    files = ("model.xml", "model.bin")
    suffixes = (".xml",)
    is_writable = False

    def recognizes(self, data: bytes) -> bool:
        return bool(re.match(rb"(\xef\xbb\xbf)?\s*<(\?xml|net\b|!--)", data))

    def read(self, file: ModelFile, runtimes: Runtimes) -> Model:
        from difftest.formats.ir.loading import load

        return load(file, runtimes)


FORMAT = Ir()
