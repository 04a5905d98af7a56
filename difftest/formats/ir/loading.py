"""Loads an IR: finds its weights or makes them up, has OpenVINO parse it, and reads what OpenVINO saw."""

import glob
from dataclasses import replace

from difftest.formats.base import ModelFile, Runtimes
from difftest.formats.ir import document, reader
from difftest.formats.model import Model
from difftest.formats.tensors import reading
from difftest.results.errors import Unsupported, UsageError


def load(file: ModelFile, runtimes: Runtimes) -> Model:
    """Read an .xml file, with the .bin file of the same name if there is one."""
    net, path = document.parse(file.data), file.path
    notes: list[str] = []
    beside = next(path.parent.glob(f"{glob.escape(path.stem)}.[bB][iI][nN]"), path.with_suffix(".bin"))
    shapes = file.shapes.fixed(document.declared_inputs(net), notes)
    if beside.exists():
        with reading(beside):
            weights = beside.read_bytes()
    else:
        try:
            weights = document.synthesize(net, file.seed)
        except (LookupError, ValueError) as error:
            raise UsageError(
                f"has no {beside.name} beside it, and its constants cannot be made up ({error!r})"
            ) from None
        notes.append(
            f"There is no {beside.name}. Weights were made up from seed {file.seed}, and shapes and axes inferred."
        )
    try:
        dump = runtimes.parse("openvino", "ir_dump", document.joined(net, weights), {"shapes": shapes})
    except Unsupported as error:
        raise UsageError(f"OpenVINO cannot read it: {error}") from None
    return replace(reader.read(dump, net, weights, notes), has_weights=beside.exists())
