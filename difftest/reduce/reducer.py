"""Owns the best case so far."""

import hashlib
from collections.abc import Callable, Iterable, Sequence

from difftest.graph import Case
from difftest.ops import validate

TIME_BUDGET = 20.0
"""The most seconds that the details of one finding get. Only slow compilers use them up."""


class Reducer:
    """`holds` sees only valid cases, each at most once. It may raise to stop early: `best` stays good."""

    def __init__(self, case: Case, holds: Callable[[Case], bool]) -> None:
        self.best, self._holds = case, holds
        self._seen = {_fingerprint(case)}

    def attempt(self, candidate: Case | None) -> bool:
        if candidate is None:
            return False
        fingerprint = _fingerprint(candidate)
        if fingerprint in self._seen:
            return False
        self._seen.add(fingerprint)
        if validate(candidate.graph) or not self._holds(candidate):
            return False
        self.best = candidate
        return True

    def first(self, candidates: Iterable[Case | None]) -> bool:
        return any(map(self.attempt, candidates))

    def run(self, passes: Sequence["Pass"]) -> None:
        """Until none of them makes progress."""
        before = None
        while before is not self.best:
            before = self.best
            for simplify in passes:
                simplify(self)


Pass = Callable[[Reducer], None]


def _fingerprint(case: Case) -> bytes:
    graph = case.graph
    digest = hashlib.sha256(
        repr((graph.nodes, graph.inputs, graph.outputs, graph.spelling, sorted(graph.settings))).encode()
    )
    for name, tensor in sorted(graph.tensors.items()):
        values = case.inputs.get(name, tensor.data)
        digest.update(repr((name, tensor.dtype, tensor.shape, tensor.quantization)).encode())
        digest.update(b"" if values is None else values.tobytes())
    return digest.digest()
