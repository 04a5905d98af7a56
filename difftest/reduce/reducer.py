"""The reducer: it keeps the smallest case so far, and runs passes that propose smaller ones."""

import hashlib
from collections.abc import Callable, Iterable, Sequence

from difftest.graph import Case
from difftest.ops import validate

TIME_BUDGET = 20.0
"""The default for the seconds spent on reducing one finding's details. Only slow compilers use them up."""


class Reducer:
    """Keeps in `best` the latest candidate for which the predicate `holds` was true.

    The predicate sees only valid cases, each at most once. It may raise to stop early, and `best` is then still usable.
    """

    def __init__(self, case: Case, holds: Callable[[Case], bool]) -> None:
        self.best, self._holds = case, holds
        self._seen = {_fingerprint(case)}

    def attempt(self, candidate: Case | None) -> bool:
        """Take the candidate as the best case if it is new and valid and the predicate holds. Return whether it is."""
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
        """Attempt the candidates in order until one becomes the best case. Return whether one did."""
        for candidate in candidates:  # noqa: SIM110
            if self.attempt(candidate):
                return True
        return False

    def run(self, passes: Sequence["Pass"]) -> None:
        """Run the passes in order, again and again, until a whole round changes nothing."""
        before = None
        while before is not self.best:
            before = self.best
            for simplify in passes:
                simplify(self)


Pass = Callable[[Reducer], None]
"""A function that offers the reducer simpler forms of its best case."""


def _fingerprint(case: Case) -> bytes:
    """A hash of the whole case, by which a candidate that was already tried is recognized."""
    graph = case.graph
    digest = hashlib.sha256(
        repr((graph.nodes, graph.inputs, graph.outputs, graph.spelling, sorted(graph.settings))).encode()
    )
    for name, tensor in sorted(graph.tensors.items()):
        values = case.inputs.get(name, tensor.data)
        digest.update(repr((name, tensor.dtype, tensor.shape, tensor.quantization)).encode())
        digest.update(b"" if values is None else values.tobytes())
    return digest.digest()
