"""A user's model file, once it is read."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from difftest.graph import Array, Graph, Shape
from difftest.graph.validity import Problem
from difftest.results.errors import UsageError, unknown

MAX_FILE_BYTES = 512 << 20

STORED_CASE = "case"
"""The `format` of a model that was made of a stored case."""

Dimensions = tuple[int | None, ...]
"""None is a dynamic one."""


_Value = TypeVar("_Value")


def _given(by_key: Mapping[str | int, _Value], name: str, position: int) -> _Value | None:
    return by_key.get(name, by_key.get(position, by_key.get(f"arr_{position}")))


class Source(Protocol):
    """The file itself, so that runtimes of its format get its own spelling and its unknown operators.

    `parameters` are the inputs whose given values were read as constants, such as scales. The graph means the same as
    the file only on those values.
    """

    format: str
    data: bytes
    parameters: Mapping[str, Array]

    def shows(self, name: str) -> bool:
        """Whether a tensor of the graph can be made an output."""

    def cut(self, graph: Graph) -> bytes:
        """The file with only what leads from the inputs of `graph` to its outputs. May raise Unsupported."""


@dataclass(frozen=True)
class Model:
    """`problems` are those that only the reader could see. `notes` say what was assumed.

    `aliases` maps the file's names for float values to the quantized tensors that stand for them. `guessed` are tensors
    whose type, shape or constant value only a run can show. Unless it `has_weights`, they are made up. `left_out`
    describes quantized parts of the file that the graph lacks. It `has_quantized_constants` even if they were folded.
    If it `is_rewritten`, the source is a copy of the file with other input shapes.
    """

    graph: Graph
    format: str
    source: Source | None = None
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    aliases: Mapping[str, str] = field(default_factory=dict)
    guessed: tuple[str, ...] = ()
    has_weights: bool = True
    left_out: tuple[str, ...] = ()
    has_quantized_constants: bool = False
    is_rewritten: bool = False

    @property
    def is_stored_case(self) -> bool:
        """Whether it comes from the case.json of a finding or a corpus entry, and not from a model file."""
        return self.format == STORED_CASE

    @property
    def needs_a_run(self) -> bool:
        """Whether some tensors were guessed, and the model is valid, so that a run can show them."""
        return bool(self.guessed) and not any(problem.severity == "error" for problem in self.problems)


@dataclass(frozen=True)
class Shapes:
    """What fixes the inputs' dynamic dimensions.

    `given` is by input name, or None for the only input. `seen` are the shapes of the user's input `values`, by name or
    position. With `any_shape`, a dimension that nothing fixes is 1, or 64 in an image, and no error.
    """

    given: Mapping[str | None, Shape] = field(default_factory=dict)
    seen: Mapping[str | int, Shape] = field(default_factory=dict)
    any_shape: bool = False
    values: Mapping[str | int, Array] = field(default_factory=dict)

    def constant_inputs(self, shapes: Mapping[str, Shape]) -> dict[str, Array]:
        """The values of those inputs that the user has given, and that are the same in every sample."""
        found = {}
        for position, (name, shape) in enumerate(shapes.items()):
            values = _given(self.values, name, position)
            if values is not None and values.shape == shape:
                found[name] = values
            elif values is not None and values.shape[1:] == shape and len(values) and (values == values[0]).all():
                found[name] = values[0, ...]
        return found

    def fixed(self, declared: Mapping[str, Dimensions], notes: list[str]) -> dict[str, Shape]:
        if None in self.given and len(declared) != 1:
            raise UsageError(f"the model has the inputs {', '.join(declared)}: say which one is meant, as NAME=...")
        for key in self.given:
            if key is not None and key not in declared:
                raise UsageError(unknown("input", key, declared))
        return {name: self._fixed(name, i, dims, notes) for i, (name, dims) in enumerate(declared.items())}

    def _fixed(self, name: str, position: int, dims: Dimensions, notes: list[str]) -> Shape:
        shape, spelled = self.given.get(name, self.given.get(None)), str(list(dims)).replace("None", "?")
        seen = _given(self.seen, name, position)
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
