"""The registry of model formats. Each folder here that has a definition.py declares one, as `FORMAT`."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from difftest.formats.base import Format
from difftest.formats.constraints import Constraints
from difftest.formats.model import Model
from difftest.graph import Graph


def _discover() -> dict[str, Format]:
    folders = [path.parent.name for folder in __path__ for path in Path(folder).glob("*/definition.py")]
    found: list[Format] = [import_module(f"{__name__}.{folder}.definition").FORMAT for folder in folders]
    return {format.name: format for format in sorted(found, key=lambda format: (format.order, format.name))}


FORMATS = _discover()
"""Every format by its name, sorted by `Format.order`."""

PORTABLE: Constraints = FORMATS["tflite"].constraints
"""The constraints that a portable graph obeys. They are TFLite's, which most integer kernels and NPUs assume too."""

# The name of a format that difftest writes to a file. As a type, it lets msgspec check a `format` key.
if TYPE_CHECKING:
    FileFormat = str
else:
    FileFormat = Literal[tuple(name for name, format in FORMATS.items() if format.is_writable and format.files)]


def format_of(model: Model) -> Format:
    """The format that a model was read from."""
    return FORMATS["graph" if model.is_stored_case else model.format]


def encode(graph: Graph, format: str) -> bytes:
    """Write the graph as a model in the named format. Raises Unsupported if the format cannot express it."""
    return FORMATS[format].encode(graph)
