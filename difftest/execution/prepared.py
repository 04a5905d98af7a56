"""A case as targets get it: encoded, exposed, or cut from the user's own file."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from difftest import formats
from difftest.adapters.base import DEFAULT_SETTINGS
from difftest.adapters.target import Target
from difftest.formats.defects import defect_of
from difftest.formats.model import Source
from difftest.graph import Case, Graph
from difftest.graph.tensor import OTHER, SUB_BYTE
from difftest.oracle.arithmetic import Arithmetic
from difftest.oracle.judge import Judge
from difftest.results.errors import Unsupported


class PreparedCase:
    """A case, with the work on it that targets can share. `source` is the file that it, or a larger case, came from."""

    def __init__(self, case: Case, models: dict[str, bytes] | None = None, source: Source | None = None) -> None:
        self.case, self._models, self._source = case, dict(models or {}), source
        self._original, self._given_formats = case.graph, tuple(self._models)
        self._judges: dict[Arithmetic, Judge] = {}
        self._exposed: dict[bool, PreparedCase | None] = {}

    def like(self, case: Case) -> "PreparedCase":
        """Another case that may be cut from the same file."""
        other = PreparedCase(case, self._models if case.graph is self.case.graph else None, self._source)
        other._original = self._original
        return other

    def read_as(self, graph: Graph) -> "PreparedCase":
        """The same file and inputs, described by another graph."""
        files = {format: self._models[format] for format in self._given_formats}
        return PreparedCase(Case(graph, self.case.inputs), files, self._source)

    def with_default_settings(self, wanted: bool) -> "PreparedCase":
        """The same file and inputs, to be run with the runtime's own defaults or without them."""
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
        return bool(self._source or self._given_formats)

    def has_file_for(self, target: Target) -> bool:
        """Whether there is a model file that the target takes as it is."""
        formats = [self._source.format] if self._source else self._given_formats
        return any(format in target.reads for format in formats)

    @cached_property
    def defect(self) -> bool:
        return defect_of(self.case.graph) is not None

    def has_form_for(self, target: Target) -> bool:
        with suppress(Unsupported):
            return bool(self.model_for(target))
        return False

    def _is_from_file(self, target: Target) -> bool:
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
        """The format and the bytes: the file's own, a piece of them, or else a translation."""
        graph, source = self.case.graph, self._source
        if target.format == "graph" and self.defect:
            raise Unsupported("a defect is planted in a model file, and this target reads none")
        if target.format != "graph" and any(
            graph.tensors[n].dtype in (*SUB_BYTE, OTHER) for n in graph.inputs + graph.outputs
        ):
            raise Unsupported("NumPy cannot pass a runtime inputs or outputs of this type")
        for node in graph.nodes if target.capabilities.unsupported_dtypes else ():
            dtype = graph.tensors[node.name].dtype if node.op != "arg_max" else graph.inputs_of(node)[0].dtype
            if dtype in target.capabilities.unsupported_dtypes and node.op != "quantize":
                raise Unsupported(f"it has no kernels for {dtype}")
        if source and self._is_from_file(target) and self._from_file is not None:
            return source.format, self._from_file
        format = next((format for format in target.reads[::-1] if format in self._models), target.format)
        return format, self.model(format)

    @cached_property
    def _from_file(self) -> bytes | None:
        assert self._source
        with suppress(Unsupported):
            return self._source.data if self.case.graph is self._original else self._source.cut(self.case.graph)
        return None

    def model(self, format: str) -> bytes:
        if format not in self._models:
            self._models[format] = formats.encode(self.case.graph, format)
        return self._models[format]

    def oracle(self, arithmetic: Arithmetic) -> Judge:
        if arithmetic not in self._judges:
            self._judges[arithmetic] = Judge(self.case, arithmetic)
        return self._judges[arithmetic]

    def exposed_for(self, target: Target) -> "PreparedCase":
        """With every tensor that the target can show as an output. It is `self` if they all are."""
        own, graph = self._is_from_file(target), self.case.graph
        if own not in self._exposed:
            outputs = tuple(n for n in graph.exposed().outputs if not (own and self._source) or self._source.shows(n))
            same = set(outputs) <= set(graph.outputs)
            self._exposed[own] = None if same else self.like(Case(replace(graph, outputs=outputs), self.case.inputs))
        return self._exposed[own] or self
