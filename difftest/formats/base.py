"""The base class of model formats, and what a format is given to read a user's file."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from difftest.formats.constraints import Constraints
from difftest.formats.defects import suits
from difftest.formats.model import Model, Shapes
from difftest.graph import OPAQUE, Array, Defect, Graph, Node
from difftest.results.errors import Unsupported


@dataclass(frozen=True)
class ModelFile:
    """A user's file that is to be read. `seed` decides the weights that are made up if the file has none."""

    path: Path
    data: bytes
    shapes: Shapes
    seed: int


class Runtimes(Protocol):
    """The help that a reader can get from runtimes. They run in workers, which models/loading.py provides."""

    def observe(self, model: Model, names: Sequence[str], cut: Callable[[Graph], bytes]) -> dict[str, Array] | None:
        """Run the model once on its format's `plain_target`, and return the values of the named tensors.

        `cut` makes the file to run, from a graph with those outputs. If the target does not run it, the model gets a
        note that says so, and the result is None.
        """

    def parse(
        self, target: str, runner: str, data: bytes, options: Mapping[str, object]
    ) -> tuple[Any, Sequence[Array]]:
        """Call the function `parse` in a file of the target's folder. Return its JSON value and its arrays.

        Raises Unsupported with the runtime's message if it cannot parse the data.
        """


class Format:
    """A kind of model file: how it is recognized, read and written, and what it can express.

    Every definition.py is imported when difftest starts, so a subclass imports its reader and its writer only inside
    the methods that use them. `onnx` alone takes longer to import than the rest of difftest.
    """

    name: str
    """What `encode`, a target's `format` key and stored files call it."""
    title: str
    """Its name in messages, such as "TFLite"."""
    description: str
    """What messages call one file of it, such as "a .tflite file"."""
    order: int = 50
    """Formats are tried on a file, and their `files` are hashed, from the lowest order up. Stored findings hold that
    hash, so two formats that have `files` must never change places."""
    files: tuple[str, ...] = ()
    """The names of a model's files in a finding's folder. A runner gets them joined by a zero byte."""

    is_readable: bool = True
    """Whether users can give such a file. If so, the subclass implements `recognizes` and `read`."""
    suffixes: tuple[str, ...] = ()
    """The suffixes of users' files, in lower case."""
    has_signature: bool = True
    """Whether `recognizes` knows every valid file. If not, a file is also read on the strength of its suffix."""
    is_log: bool = False
    """Whether a file only describes a model, and holds neither its weights nor its fused activations."""
    plain_target: str | None = None
    """The built-in target that runs such a file with the fewest rewrites."""
    calibration_type: str = "int8"
    """The type to which a float model is quantized before it is judged."""

    is_writable: bool = True
    """Whether difftest writes it. If so, the subclass implements `operators` and `write`."""
    channels_first: bool | None = None
    """The layout that its spatial operators demand, or None if it has both."""
    constraints: Constraints = Constraints()
    """What a graph must obey to be written, and a user's file to be valid."""
    portable_only: bool = True
    """Whether only portable graphs are drawn for its targets. Set it to False if it can express the others too."""
    spelling_flags: Collection[str] = ()
    """The flags of spelling.py that change what it writes."""
    defects: Collection[Defect] = ()
    """The defects that its writer can plant, each of which makes the file invalid by the format's specification."""

    def recognizes(self, data: bytes) -> bool:
        """Whether the bytes look like a file of this format."""
        raise NotImplementedError

    def read(self, file: ModelFile, runtimes: Runtimes) -> Model:
        """Read a user's file. Raises UsageError with the cause, worded to follow the file's name."""
        raise NotImplementedError

    @property
    def operators(self) -> Collection[str]:
        """The operators that it has writers for."""
        return ()

    def write(self, graph: Graph) -> bytes:
        """Serialize a graph that `encode` has checked. May still raise Unsupported."""
        raise NotImplementedError

    def validate(self, data: bytes) -> None:
        """Raise if the format's own checker rejects a model that difftest wrote. Most formats have no checker."""

    def listing(self, data: bytes) -> str | None:
        """Show a valid model in the format's own words, for a ticket. None if it has no such form."""
        return None

    def encode(self, graph: Graph) -> bytes:
        """Check that the format can express the graph, and write it. Raises Unsupported with the reason if not."""
        if not self.is_writable:
            raise Unsupported(f"difftest does not write {self.description}")
        for node in graph.nodes:
            if node.op == OPAQUE:
                raise Unsupported(f"{node.label} has no translation")
        operators = self.operators
        for node in graph.nodes:
            if node.op not in operators:
                raise Unsupported(f"{self.title}: difftest does not write {node.op}")
            for reason in self.constraints.objections(graph, node):
                raise Unsupported(f"{self.title}: {reason}")
        return self.write(graph)

    def can_plant(self, graph: Graph, node: Node, defect: Defect) -> bool:
        """Whether planting the defect in this node would make a file of this format invalid."""
        return defect in self.defects and suits(defect, graph, node)
