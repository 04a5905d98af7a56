"""Where failures are claimed and findings are stored, for all the jobs of a run."""

from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Protocol

from difftest.graph import Case
from difftest.results.errors import UsageError
from difftest.store import findings
from difftest.store.finding import Finding, Signature
from difftest.store.findings import FindingStore, StoredFinding


class Registry(Protocol):
    """What triage needs of a FindingRegistry. In a fuzzing job, each call is a message to the manager's registry."""

    def claim(self, signature: Signature, rough: bool) -> Signature | None: ...

    def release(self, signature: Signature) -> None: ...

    def earlier(self, id: str) -> list[StoredFinding]: ...

    def write(
        self, finding: Finding, case: Case, files: Mapping[str, bytes], examined: Collection[str] | None
    ) -> Finding | None: ...


class FindingRegistry:
    """Once a target has the `most` new folders, its further failures are only counted."""

    def __init__(self, store: FindingStore, most: float = float("inf")) -> None:
        self._store, self._most = store, most
        self._claimed: dict[Signature, None] = {}
        self._written = Counter[str]()

    def claim(self, signature: Signature, rough: bool) -> Signature | None:
        """None when the caller is the first, and must file it. A `rough` signature has operators to spare."""
        if signature in self._claimed:
            return signature
        if rough and (known := next((s for s in self._claimed if s.explains(signature)), None)):
            return known
        if self._written[signature.target] >= self._most:
            return signature
        self._claimed[signature] = None
        return None

    def release(self, signature: Signature) -> None:
        del self._claimed[signature]

    def earlier(self, id: str) -> list[StoredFinding]:
        """Of this or any other run. A damaged folder is left as it is, for its owner to look at."""
        found = []
        for folder in self._store.folders(id):
            with suppress(UsageError):
                found.append(findings.load(folder))
        return found

    def write(
        self, finding: Finding, case: Case, files: Mapping[str, bytes], examined: Collection[str] | None
    ) -> Finding | None:
        """None if this id has got a folder besides those that were `examined`, from another job or run."""
        self._store.prepare()
        with self._store.locked():
            if examined is not None and any(each.finding.path not in examined for each in self.earlier(finding.id)):
                return None
            self._written[finding.target] += 1
            try:
                return self._store.write(finding, case, files)
            except OSError as error:
                raise UsageError(f"cannot write findings to {self._store.root}: {error.strerror}") from None
