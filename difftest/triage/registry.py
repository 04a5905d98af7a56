"""Makes sure that each failure is filed once, among all the jobs of a run, and writes its folder."""

from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Protocol

from msgspec import structs

from difftest.graph import Case
from difftest.results.errors import UsageError
from difftest.store import findings
from difftest.store.clues import Clues
from difftest.store.finding import Finding, Signature
from difftest.store.findings import FindingStore, StoredFinding


class Registry(Protocol):
    """What triage needs of a FindingRegistry. In a fuzzing job, each call is a message to the manager's registry."""

    def claim(self, signature: Signature, provisional: bool) -> Signature | None: ...

    def release(self, signature: Signature) -> None: ...

    def publish(self, signature: Signature, clues: Clues) -> None: ...

    def clues(self, target: str) -> dict[Signature, Clues | None]: ...

    def earlier(self, id: str) -> list[StoredFinding]: ...

    def write(
        self, finding: Finding, case: Case, files: Mapping[str, bytes], examined: Collection[str] | None
    ) -> Finding | None: ...


class FindingRegistry:
    """Keeps the claims of a run. Once a target has `most_per_target` new folders, its failures are only counted."""

    def __init__(self, store: FindingStore, most_per_target: float = float("inf")) -> None:
        self._store, self._most_per_target = store, most_per_target
        self._claimed: dict[Signature, Clues | None] = {}
        self._written = Counter[str]()

    def claim(self, signature: Signature, provisional: bool) -> Signature | None:
        """Claim a failure for filing. Return None if the caller is the first, or else the signature to count under.

        A `provisional` signature is of a case that was not minimized. Any claim that it contains covers it.
        """
        if signature in self._claimed:
            return signature
        if provisional and (known := next((s for s in self._claimed if s.explains(signature)), None)):
            return known
        if self._written[signature.target] >= self._most_per_target:
            return signature
        self._claimed[signature] = None
        return None

    def release(self, signature: Signature) -> None:
        """Give a claim back, so that the next job to meet the failure files it."""
        del self._claimed[signature]

    def publish(self, signature: Signature, clues: Clues) -> None:
        """Keep the clues of a claimed failure that has been filed, for other jobs to judge its repeats by."""
        self._claimed[signature] = clues

    def clues(self, target: str) -> dict[Signature, Clues | None]:
        """The clues of each claimed failure of a target. They are None for one that is still being filed."""
        return {signature: clues for signature, clues in self._claimed.items() if signature.target == target}

    def earlier(self, id: str) -> list[StoredFinding]:
        """Load the stored findings with this id, of any run. A damaged folder is left for its owner to look at."""
        found = []
        for folder in self._store.folders(id):
            with suppress(UsageError):
                found.append(findings.load(folder))
        return found

    def write(
        self, finding: Finding, case: Case, files: Mapping[str, bytes], examined: Collection[str] | None
    ) -> Finding | None:
        """Write a finding's folder, and return the finding with its path.

        If `examined` lists the folders of this id that the caller has seen, and another job or run has added one since,
        nothing is written and None is returned.
        """
        self._store.prepare()
        with self._store.locked():
            if examined is not None and any(each.finding.path not in examined for each in self.earlier(finding.id)):
                return None
            self._written[finding.target] += 1
            try:
                return self._store.write(finding, case, files)
            except OSError as error:
                raise UsageError(f"cannot write findings to {self._store.root}: {error.strerror}") from None


class FreshRegistry(FindingRegistry):
    """For `check`. A user wants to see each cause in their own model, so no earlier finding stands in for a new one.

    A folder that cannot be written must not cost the user the verdict. `failure` then says what went wrong.
    """

    failure = ""

    def earlier(self, id: str) -> list[StoredFinding]:
        return []

    def write(
        self, finding: Finding, case: Case, files: Mapping[str, bytes], examined: Collection[str] | None
    ) -> Finding | None:
        try:
            return super().write(finding, case, files, examined)
        except UsageError as error:
            self.failure = str(error)
            return structs.replace(finding, path=f"{finding.id} (not written)")
