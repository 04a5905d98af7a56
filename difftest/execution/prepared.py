"""A case together with its encodings and its bounds, which are worked out once for all targets."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from difftest import formats
from difftest.adapters.base import DEFAULT_SETTINGS
from difftest.adapters.target import Target
from difftest.formats import FORMATS
from difftest.formats.defects import defect_of
from difftest.formats.model import Source
from difftest.graph import OTHER, Case, Graph
from difftest.oracle.arithmetic import Arithmetic
from difftest.oracle.judge import Judge
from difftest.results.errors import Unsupported


class PreparedCase:
    """A case that is ready to be run. It keeps its model files and its oracles, so that targets share that work.

    `models` are its files by format, if it was stored with any. `source` is the user's file that it, or a larger case,
    was read from. Targets of that format then get the file's own bytes, or a piece of them.
    """

    def __init__(self, case: Case, models: dict[str, bytes] | None = None, source: Source | None = None) -> None:
        self.case, self._models, self._source = case, dict(models or {}), source
        self._original, self._given_formats = case.graph, tuple(self._models)
        self._judges: dict[Arithmetic, Judge] = {}
        self._exposed: dict[bool, PreparedCase | None] = {}

    def like(self, case: Case) -> "PreparedCase":
        """Prepare a case that was derived from this one. It is cut from the same file, if it is a part of that."""
        other = PreparedCase(case, self._models if case.graph is self.case.graph else None, self._source)
        other._original = self._original
        return other

    def read_as(self, graph: Graph) -> "PreparedCase":
        """Return the same file and inputs, described by another graph."""
        files = {format: self._models[format] for format in self._given_formats}
        return PreparedCase(Case(graph, self.case.inputs), files, self._source)

    def with_default_settings(self, wanted: bool) -> "PreparedCase":
        """Return the same file and inputs, to be run with the runtime's own defaults or without them."""
        graph = self.case.graph
        if wanted == (DEFAULT_SETTINGS in graph.settings):
            return self
        return self.read_as(replace(graph, settings=graph.settings ^ {DEFAULT_SETTINGS}))

    @property
    def parameters(self) -> Collection[str]:
        """The inputs whose values the graph holds as constants."""
        return self._source.parameters if self._source else ()

    @property
    def has_file(self) -> bool:
        """Whether the case came with a model file, rather than being only a graph."""
        return bool(self._source or self._given_formats)

    def has_file_for(self, target: Target) -> bool:
        """Whether there is a model file that the target takes as it is."""
        formats = [self._source.format] if self._source else self._given_formats
        return any(format in target.reads for format in formats)

    @cached_property
    def defect(self) -> bool:
        """Whether the case is invalid on purpose."""
        return defect_of(self.case.graph) is not None

    def has_form_for(self, target: Target) -> bool:
        """Whether the case can be given to the target at all."""
        with suppress(Unsupported):
            return bool(self.model_for(target))
        return False

    def _is_from_file(self, target: Target) -> bool:
        """Whether the target reads the source's format, and the case is still an unchanged part of that file."""
        graph, original = self.case.graph, self._original
        return (
            self._source is not None
            and self._source.format in target.reads
            and graph.spelling == original.spelling
            and graph.settings == original.settings
            and all(node is original.producers.get(node.name) for node in graph.nodes)
            and all(tensor is original.tensors.get(name) for name, tensor in graph.tensors.items())
            and all(np.all(self.case.inputs.get(n, values) == values) for n, values in self._source.parameters.items())
        )

    def model_for(self, target: Target) -> tuple[str, bytes]:
        """Return the format and the bytes that the target gets: the file's own, a piece of them, or a translation.

        Raises Unsupported if there are none.
        """
        source = self._source
        self._require_fit(target)
        if source and self._is_from_file(target) and self._from_file is not None:
            return source.format, self._from_file
        format = next((format for format in target.reads[::-1] if format in self._models), target.format)
        return format, self.model(format)

    def _require_fit(self, target: Target) -> None:
        """Raise Unsupported for a case that the target cannot be given, whatever its format can express."""
        graph, unsupported = self.case.graph, target.capabilities.unsupported_dtypes
        if FORMATS[target.format].files:
            edges = (graph.tensors[name] for name in graph.inputs + graph.outputs)
            if any(tensor.dtype == OTHER or tensor.type.is_sub_byte for tensor in edges):
                raise Unsupported("NumPy cannot pass a runtime inputs or outputs of this type")
        elif self.defect:
            raise Unsupported("a defect is planted in a model file, and this target reads none")
        if not unsupported:
            return
        for node in graph.nodes:
            dtype = graph.inputs_of(node)[0].dtype if node.op == "arg_max" else graph.tensors[node.name].dtype
            if dtype in unsupported and node.op != "quantize":
                raise Unsupported(f"it has no kernels for {dtype}")

    @cached_property
    def _from_file(self) -> bytes | None:
        """The source's bytes, or the piece of them that this case is. None if that cannot be cut."""
        assert self._source
        with suppress(Unsupported):
            return self._source.data if self.case.graph is self._original else self._source.cut(self.case.graph)
        return None

    def model(self, format: str) -> bytes:
        """Encode the case in a format. Raises Unsupported."""
        if format not in self._models:
            self._models[format] = formats.encode(self.case.graph, format)
        return self._models[format]

    def oracle(self, arithmetic: Arithmetic) -> Judge:
        """The judge of this case under an arithmetic. It keeps the bounds that it has worked out."""
        if arithmetic not in self._judges:
            self._judges[arithmetic] = Judge(self.case, arithmetic)
        return self._judges[arithmetic]

    def exposed_for(self, target: Target) -> "PreparedCase":
        """Return the case with every tensor that the target can show as an output. That may be `self`."""
        from_file, graph = self._is_from_file(target), self.case.graph
        if from_file not in self._exposed:
            outputs = graph.exposed().outputs
            if from_file and self._source:
                outputs = tuple(filter(self._source.can_expose, outputs))
            self._exposed[from_file] = None
            if not set(outputs) <= set(graph.outputs):
                self._exposed[from_file] = self.like(Case(replace(graph, outputs=outputs), self.case.inputs))
        return self._exposed[from_file] or self
