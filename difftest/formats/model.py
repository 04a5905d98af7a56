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
"""A shape in which None stands for a dynamic dimension."""


_Value = TypeVar("_Value")


def _given(by_key: Mapping[str | int, _Value], name: str, position: int) -> _Value | None:
    """Look an input up by its name, its position, or the name that `np.savez` gives an unnamed array."""
    return by_key.get(name, by_key.get(position, by_key.get(f"arr_{position}")))


class Source(Protocol):
    """The model's own file, kept so that runtimes of its format get its exact spelling and its unknown operators.

    `parameters` are the inputs whose given values were read as constants, such as scales. The graph means the same as
    the file only on those values.
    """

    format: str
    data: bytes
    parameters: Mapping[str, Array]

    def can_expose(self, name: str) -> bool:
        """Whether a tensor of the graph can be made an output."""

    def cut(self, graph: Graph) -> bytes:
        """Write the part of the file that leads from the inputs of `graph` to its outputs. May raise Unsupported."""


@dataclass(frozen=True)
class Model:
    """A graph that was read from a file, with all that the reader learned besides."""

    graph: Graph
    format: str
    """The name of the file's Format, or STORED_CASE."""
    source: Source | None = None
    """The file itself, if runtimes can be given it."""
    problems: list[Problem] = field(default_factory=list)
    """The problems that only the reader could see. `lint` adds those that show in the graph."""
    notes: list[str] = field(default_factory=list)
    """Sentences for the user that say what was assumed."""
    aliases: Mapping[str, str] = field(default_factory=dict)
    """Maps the file's names for float values to the quantized tensors that stand for them."""
    guessed: tuple[str, ...] = ()
    """The tensors whose type, shape or constant value only a run can show."""
    has_weights: bool = True
    """False if the file has no weights, so that they were made up."""
    left_out: tuple[str, ...] = ()
    """Describes the quantized parts of the file that the graph lacks."""
    has_quantized_constants: bool = False
    """Whether the file has quantized constants, even if folding has removed them from the graph."""
    is_rewritten: bool = False
    """Whether `source` is a copy of the file with other input shapes."""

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
    """What the user has said of a model's inputs, from which a reader fixes their dynamic dimensions."""

    given: Mapping[str | None, Shape] = field(default_factory=dict)
    """The shapes from --shape, by input name. The key None means the only input."""
    seen: Mapping[str | int, Shape] = field(default_factory=dict)
    """The shapes of the user's input values, by name or position."""
    any_shape: bool = False
    """If set, a dimension that nothing fixes is no error: it becomes 1, or 64 in an image."""
    values: Mapping[str | int, Array] = field(default_factory=dict)
    """The user's input values, by name or position."""

    def constant_inputs(self, shapes: Mapping[str, Shape]) -> dict[str, Array]:
        """The values that the user has given for inputs of these shapes, where every sample has the same."""
        found = {}
        for position, (name, shape) in enumerate(shapes.items()):
            values = _given(self.values, name, position)
            if values is not None and values.shape == shape:
                found[name] = values
            elif values is not None and values.shape[1:] == shape and len(values) and (values == values[0]).all():
                found[name] = values[0, ...]
        return found

    def fixed(self, declared: Mapping[str, Dimensions], notes: list[str]) -> dict[str, Shape]:
        """Give each input a shape with no dynamic dimension, and add to `notes` what was assumed.

        Raises UsageError if a shape contradicts the `declared` one, or if a dimension stays open.
        """
        if None in self.given and len(declared) != 1:
            raise UsageError(f"the model has the inputs {', '.join(declared)}: say which one is meant, as NAME=...")
        for key in self.given:
            if key is not None and key not in declared:
                raise UsageError(unknown("input", key, declared))
        return {name: self._fixed(name, i, dims, notes) for i, (name, dims) in enumerate(declared.items())}

    def _fixed(self, name: str, position: int, dims: Dimensions, notes: list[str]) -> Shape:
        """One input's shape: as given, or as that of its values, or else with its dynamic dimensions assumed."""
        shape = self.given.get(name, self.given.get(None))
        spelled = str(list(dims)).replace("None", "?")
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
