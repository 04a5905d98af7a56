"""Deduplication across jobs."""

from difftest.results.finding import Signature


class Ledger:
    """The signatures of a run, so that only one job reduces each."""

    def __init__(self) -> None:
        self._claimed: dict[Signature, None] = {}

    def claim(self, signature: Signature, rough: bool) -> Signature | None:
        """None when the caller is the first, and must file it. A `rough` signature has operators to spare."""
        if signature in self._claimed:
            return signature
        if rough and (known := next((s for s in self._claimed if s.explains(signature)), None)):
            return known
        self._claimed[signature] = None
        return None
