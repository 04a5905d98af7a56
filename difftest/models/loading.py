"""Loads a user's model file: finds its format, and lends the format's reader the workers that it needs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from difftest.adapters.outcome import Outcome
from difftest.adapters.registry import known_targets
from difftest.adapters.supervisor import Supervisor
from difftest.formats import FORMATS
from difftest.formats.base import Format, ModelFile
from difftest.formats.model import Model, Shapes
from difftest.formats.tensors import reading
from difftest.graph import Array, Graph
from difftest.models.samples import generated_inputs
from difftest.results.errors import TargetUnavailable, Unsupported, UsageError


def load_model(path: Path, shapes: Shapes, seed: int) -> Model:
    """Read a model file of any format. Raises UsageError with the cause."""
    with reading(path):
        if path.exists() and not path.is_file():
            raise UsageError("is not a file")
        file = ModelFile(path, path.read_bytes(), shapes, seed)
        return _format_of(file).read(file, _Workers(shapes, seed))


def format_by_suffix(path: Path) -> Format | None:
    """The format that a file's name claims, if any."""
    return next((format for format in FORMATS.values() if path.suffix.lower() in format.suffixes), None)


def _format_of(file: ModelFile) -> Format:
    """The format of a file, by its content. Raises UsageError if it has none, or if its suffix claims another."""
    readable = [format for format in FORMATS.values() if format.is_readable]
    recognized = next((format for format in readable if format.recognizes(file.data)), None)
    claimed = format_by_suffix(file.path)
    if recognized and claimed and recognized is not claimed:
        raise UsageError(f"is {recognized.description}, not {claimed.description}: rename it")
    if recognized:
        return recognized
    if claimed is None:
        *others, last = sorted(format.description for format in readable)
        raise UsageError(f"is not {', '.join(others)} or {last}")
    if claimed.has_signature:
        raise UsageError(f"is not {claimed.description}")
    return claimed


@contextmanager
def _worker(name: str, runner: str | None = None) -> Iterator[Supervisor]:
    """A worker of a built-in target, which is stopped on leaving."""
    target = known_targets(None)[name]
    if missing := target.missing():
        raise TargetUnavailable(f"reading this model needs {target.definition.packages[0]}: {missing}")
    with closing(Supervisor(target, runner=runner)) as supervisor:
        yield supervisor


@dataclass(frozen=True)
class _Workers:
    """Implements `formats.base.Runtimes`, with a new worker for each request."""

    shapes: Shapes
    seed: int

    def parse(
        self, target: str, runner: str, data: bytes, options: Mapping[str, object]
    ) -> tuple[Any, Sequence[Array]]:
        with _worker(target, runner) as supervisor:
            dump = supervisor.call("parse", data, options)
        if isinstance(dump, Outcome):
            raise Unsupported(" ".join(dump.message.split()))
        return dump

    def observe(self, model: Model, names: Sequence[str], cut: Callable[[Graph], bytes]) -> dict[str, Array] | None:
        target, inputs = FORMATS[model.format].plain_target, self._one_sample(model.graph)
        assert target
        with suppress(Unsupported), _worker(target) as supervisor:
            results = supervisor.run_file(cut(replace(model.graph, outputs=tuple(names))), inputs, names)
            if not isinstance(results, Outcome):
                return dict(zip(names, results))
        shown = ", ".join(model.guessed[:3]) + (" and more" if len(model.guessed) > 3 else "")
        model.notes.append(
            f"The shapes of {shown} were assumed: the file does not fix them, and {target} does not run it."
        )
        return None

    def _one_sample(self, graph: Graph) -> dict[str, Array]:
        """Values for each input: the user's, where those are the same in every sample, or else generated ones."""
        inputs = {name: values[:1] for name, values in generated_inputs(graph, self.seed).items()}
        input_shapes = {name: graph.tensors[name].shape for name in graph.inputs}
        for name, values in self.shapes.constant_inputs(input_shapes).items():
            if values.dtype == inputs[name].dtype:
                inputs[name] = values[None]
        return inputs
