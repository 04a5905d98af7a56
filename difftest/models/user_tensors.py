"""Matches the tensors that a user gives, as inputs or as captured outputs, with those of the model."""

import re
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path

import numpy as np

from difftest.formats import tensors
from difftest.formats.model import Model
from difftest.graph import Array, Graph
from difftest.results.errors import UsageError, unknown

UserTensors = str | PathLike[str] | Sequence[str | PathLike[str]] | Mapping[str, Array]
"""Arrays by name, or files. A file is a path or NAME=PATH, and a folder stands for the files in it."""


def _are_paths(words: object) -> bool:
    return isinstance(words, Sequence) and all(isinstance(word, str | PathLike) for word in words)


class Inputs:
    """The input values that a user gives, as arrays or as files.

    They are read in two steps, since their shapes may be needed to read the model, and its types to read raw bytes.
    """

    def __init__(self, given: UserTensors | None) -> None:
        # Each item has the input's name if that is known, its values or its raw file, and its origin for messages.
        self._items: list[tuple[str | None, Array | Path, str]] = []
        if given is None:
            return
        if isinstance(given, Mapping):
            self._items = [(name, np.asarray(values), "inputs") for name, values in given.items()]
            return
        words = [given] if isinstance(given, str | PathLike) else given
        if not _are_paths(words):
            raise UsageError(f"inputs takes paths, or a mapping of names to arrays, not {type(given).__name__}")
        for word in words:
            name, path = None, Path(word)
            if not path.exists() and "=" in str(word):
                name, _, rest = str(word).rpartition("=")
                path = Path(rest)
            files = [path]
            if path.is_dir():
                files = [file for file in tensors.tensor_files(path) if not file.name.startswith("output")]
            if not files:
                raise UsageError(f"{path} holds no .npz, .npy, .pb or .bin file")
            for file in sorted(files, key=lambda file: (len(file.name), file.name)):
                self._add(name, file)

    def _add(self, name: str | None, file: Path) -> None:
        if file.suffix.lower() in (".npz", *tensors.TYPED):
            self._items += [(name or key, values, str(file)) for key, values in tensors.read_typed(file).items()]
        elif file.suffix.lower() in tensors.RAW:
            self._items.append((name, file, str(file)))
        else:
            raise UsageError(f"{file}: inputs come from .npz, .npy, .pb or raw .bin files")

    def __bool__(self) -> bool:
        return bool(self._items)

    def arrays(self) -> dict[str | int, Array]:
        """The inputs that state their own type and shape, by name or else by position. Raw files are left out."""
        return {name or i: values for i, (name, values, _) in enumerate(self._items) if not isinstance(values, Path)}

    def values(self, model: Model, partial: bool = False) -> dict[str, Array]:
        """The stored values of each of the model's inputs. With `partial`, some may be missing.

        An array with no name belongs to the input that its file is named after, or else to the input at its position.
        """
        graph = model.graph
        found: dict[str, Array] = {}
        by_file = {tensors.plain_name(name): name for name in graph.inputs}
        for position, (name, values, source) in enumerate(self._items):
            if name is None or re.fullmatch(r"arr_\d+", name):
                name = by_file.get(tensors.plain_name(Path(source).stem)) or next(iter(graph.inputs[position:]), None)
            name = model.aliases.get(name or "", name)
            if name not in graph.inputs:
                cause = (
                    unknown("input", name, graph.inputs) if name else f"the model has only {len(graph.inputs)} input(s)"
                )
                raise UsageError(f"{source}: {cause}")
            if name in found:
                raise UsageError(f"{source}: the input {name!r} is given twice")
            if isinstance(values, Path):
                found[name] = tensors.read_as(values, graph.tensors[name])
                continue
            with tensors.reading(Path(source)):
                found[name] = tensors.stored(values, graph.tensors[name])
        if not partial and (absent := [name for name in graph.inputs if name not in found]):
            raise UsageError(f"the inputs lack {', '.join(map(repr, absent))}")
        if len({len(values) for values in found.values()}) > 1:
            raise UsageError("the inputs hold different numbers of samples")
        return {name: found[name] for name in graph.inputs if name in found}


def captured(
    given: Path | Mapping[str, Array], model: Model, pattern: str, layout: str | None, notes: list[str]
) -> dict[str, Array]:
    """Read the outputs that were captured on a device, as stored values by tensor name.

    `pattern` is that of --dump-names, and `layout` that of rank-4 dumps. Files that match no tensor get a note.
    """
    graph = model.graph
    own = {"nchw" if node.attrs["channels_first"] else "nhwc" for node in graph.nodes if "channels_first" in node.attrs}
    if own == {layout}:  # the dumps have the model's own layout, and need no transposing
        layout = None
    if isinstance(given, Path) and given.is_dir():
        return _dumps(given, model, pattern, layout, notes)
    if isinstance(given, Path) and given.suffix.lower() != ".npz":
        if len(graph.outputs) > 1:
            raise UsageError(f"{given}: the model has several outputs, so give an .npz or a folder")
        return {graph.outputs[0]: tensors.read_as(given, graph.tensors[graph.outputs[0]], layout)}
    if isinstance(given, Path):
        return _by_name(tensors.read_typed(given), given, model, layout)
    return _by_name(dict(given.items()), Path("outputs"), model, layout)


def _by_name(arrays: Mapping[str | None, Array], path: Path, model: Model, layout: str | None) -> dict[str, Array]:
    """Match named arrays with the model's tensors. `path` is only for messages."""
    graph = model.graph
    found, known = {}, list(dict.fromkeys((*graph.producers, *graph.inputs, *graph.outputs)))
    for key, values in arrays.items():
        with tensors.reading(path):
            name = model.aliases.get(key or "", key or "")
            if name not in known:
                raise UsageError(unknown("tensor", name, known))
            found[name] = tensors.stored(
                tensors.permuted(np.asarray(values), graph.tensors[name], layout), graph.tensors[name]
            )
    return found


def _expression_of(pattern: str) -> str:
    """Translate a --dump-names pattern to a regular expression with the groups `name` and `index`."""
    counts = pattern.count("{name}"), pattern.count("{index}")
    if max(counts) != 1:
        raise UsageError(f"--dump-names needs {{name}} or {{index}}, once: not {pattern!r}")
    wildcards = {r"\{name\}": "(?P<name>.+)", r"\{index\}": r"(?P<index>\d+)", r"\*": ".*?"}
    return re.sub("|".join(map(re.escape, wildcards)), lambda match: wildcards[match[0]], re.escape(pattern))


def _dumps(folder: Path, model: Model, pattern: str, layout: str | None, notes: list[str]) -> dict[str, Array]:
    """Match each file in a folder with a tensor, by `pattern`, and read it."""
    graph, expression = model.graph, _expression_of(pattern)
    found: dict[str, Array] = {}
    unmatched: list[str] = []
    names = {**model.aliases, **{name: name for name in (*graph.inputs, *graph.producers, *graph.outputs)}}
    plain: dict[str, set[str]] = {}
    for key, tensor in names.items():
        plain.setdefault(tensors.plain_name(key), set()).add(tensor)
    unreadable: dict[str, Path] = {}
    for file in sorted(file for file in folder.rglob("[!.]*") if file.is_file()):
        relative = file.relative_to(folder)
        match = re.fullmatch(expression, str(relative.with_suffix(""))) or re.fullmatch(expression, str(relative))
        meant = _meant(graph, match.groupdict(), names, plain) if match else set()
        if len(meant) > 1:
            raise UsageError(f"{file}: could be {' or '.join(map(repr, sorted(meant)))}")
        if file.suffix.lower() == ".npz":
            arrays = tensors.read_typed(file)
            if meant and len(arrays) == 1:
                arrays = dict(zip(meant, arrays.values()))
            read = _by_name({key: values for key, values in arrays.items() if key in names}, file, model, layout)
            unmatched += [f"{relative}: {key}" for key in arrays if key not in names]
        elif meant and file.suffix.lower() in tensors.SUFFIXES:
            read = {name: tensors.read_as(file, graph.tensors[name], layout) for name in meant}
        else:
            unreadable.update(dict.fromkeys(meant, file))
            unmatched.append(str(relative))
            continue
        if twice := [name for name in read if name in found]:
            raise UsageError(f"{file}: {twice[0]!r} is given twice")
        found.update(read)
    for name, file in unreadable.items():
        if name not in found:
            raise UsageError(f"{file} is named after {name!r}, but a dump ends in {', '.join(tensors.SUFFIXES)}")
    if not found:
        raise UsageError(f"{folder}: no file is named after a tensor, such as {graph.outputs[0]!r}. See --dump-names")
    if unmatched:
        notes.append(f"{len(unmatched)} file(s) match no tensor and were not judged: {', '.join(unmatched[:5])}")
    return found


def _meant(graph: Graph, parts: Mapping[str, str], names: Mapping[str, str], plain: Mapping[str, set[str]]) -> set[str]:
    """The tensors that a file's name may stand for, given the `parts` of it that the pattern matched."""
    if "name" in parts:
        return {names[parts["name"]]} if parts["name"] in names else plain.get(tensors.plain_name(parts["name"]), set())
    return {node.name for node in graph.nodes[int(parts["index"]) :][:1]}
