"""Declares TIM-VX debug logs as a format."""

from dataclasses import replace

from difftest.formats.base import Format, ModelFile, Runtimes
from difftest.formats.model import Model
from difftest.formats.tensors import decoded


class TimVxLog(Format):
    """A log that lists a graph's nodes with their shapes and scales. The weights are made up."""

    name = "timvx"
    title = "TIM-VX"
    description = "a TIM-VX log"
    order = 99  # last, since it searches the whole file for a phrase that any other file could hold too
    is_log = True
    is_writable = False

    def recognizes(self, data: bytes) -> bool:
        return "Setup node id[" in decoded(data)

    def read(self, file: ModelFile, runtimes: Runtimes) -> Model:
        from difftest.formats.timvx.reader import read

        return replace(read(decoded(file.data), file.seed), has_weights=False)


FORMAT = TimVxLog()
