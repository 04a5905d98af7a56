"""A user's model file, once it is read."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from difftest.graph import Graph, Shape
from difftest.graph.validity import Problem
from difftest.results.errors import UsageError, unknown

MAX_FILE_BYTES = 512 << 20
MAX_ELEMENTS = 1 << 27
"""For the computed tensors of a model together, and for any one constant."""

Dimensions = tuple[int | None, ...]
"""None is a dynamic one."""


class Source(Protocol):
    """The file itself, so that runtimes of its format get its own spelling and its unknown operators."""

    format: str
    data: bytes

    def shows(self, name: str) -> bool:
        """Whether a tensor of the graph can be made an output."""

    def cut(self, graph: Graph) -> bytes:
        """The file with only what leads from the inputs of `graph` to its outputs. May raise Unsupported."""


@dataclass(frozen=True)
class Model:
    """`problems` are those that only the reader could see. `notes` say what was assumed.

    `aliases` maps the file's names for float values to the quantized tensors that stand for them. `guessed` are outputs
    of opaque nodes whose type and shape the file does not give. Unless it `has_weights`, they are made up.
    """

    graph: Graph
    format: str
    source: Source | None = None
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    aliases: Mapping[str, str] = field(default_factory=dict)
    guessed: tuple[str, ...] = ()
    has_weights: bool = True


@dataclass(frozen=True)
class Shapes:
    """What fixes the inputs' dynamic dimensions.

    `given` is by input name, or None for the only input. `seen` are the shapes of the user's input values, by name or
    position. With `any_shape`, a dimension that nothing fixes is 1, or 64 in an image, and no error.
    """

    given: Mapping[str | None, Shape] = field(default_factory=dict)
    seen: Mapping[str | int, Shape] = field(default_factory=dict)
    any_shape: bool = False

    def fixed(self, declared: Mapping[str, Dimensions], notes: list[str]) -> dict[str, Shape]:
        if None in self.given and len(declared) != 1:
            raise UsageError(f"the model has the inputs {', '.join(declared)}: say which one is meant, as NAME=...")
        for key in self.given:
            if key is not None and key not in declared:
                raise UsageError(unknown("input", key, declared))
        return {name: self._fixed(name, i, dims, notes) for i, (name, dims) in enumerate(declared.items())}

    def _fixed(self, name: str, position: int, dims: Dimensions, notes: list[str]) -> Shape:
        shape, spelled = self.given.get(name, self.given.get(None)), str(list(dims)).replace("None", "?")
        seen = self.seen.get(name, self.seen.get(position, self.seen.get(f"arr_{position}")))
        if shape is None and seen is not None and None in dims:
            shape = seen[1:] if len(seen) == len(dims) + 1 else seen
        if shape is not None:
            if len(shape) != len(dims) or any(wanted not in (None, length) for wanted, length in zip(dims, shape)):
                raise UsageError(f"the input {name!r} has shape {spelled} in the model, not {list(shape)}")
            return shape
        if None in dims[1:] and not self.any_shape:
            raise UsageError(
                f"the input {name!r} has the dynamic shape {spelled}: give --shape, or --inputs with that name"
            )
        shape = tuple(length or (64 if axis and len(dims) == 4 else 1) for axis, length in enumerate(dims))
        if None in dims:
            notes.append(f"The input {name!r} has the dynamic shape {spelled}, which was taken as {list(shape)}.")
        return shape
