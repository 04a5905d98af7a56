"""What triage knows about one target."""

from difftest.adapters.titles import MEMORY_CORRUPTION
from difftest.execution.result import RunResult
from difftest.execution.tester import Tester
from difftest.results.status import Kind
from difftest.triage.baseline import Counterpart
from difftest.triage.copies import CopyCheck


class TargetState:
    """A target's tester, its counterpart under `--baseline`, and what its earlier failures have shown."""

    def __init__(self, tester: Tester, counterpart: Counterpart | None = None) -> None:
        self.tester, self.counterpart = tester, counterpart
        self.copies = CopyCheck(tester)
        self._flaky_kinds: set[Kind | None] = set()

    @property
    def is_baseline(self) -> bool:
        return self.counterpart is not None and self.counterpart.must_be_right

    def differs(self, failure: RunResult) -> bool:
        """Whether the counterpart lacks this failure. False without a baseline."""
        return self.counterpart is not None and self.counterpart.differs(failure)

    def is_flaky(self, failure: RunResult) -> bool:
        """Whether the target has been seen to give this kind of failure by chance."""
        return failure.kind in self._flaky_kinds

    def note_flaky(self, failure: RunResult) -> None:
        """Have later failures of this kind rerun more often, before and while they are minimized.

        Hangs take too long for that. Corrupted memory crashes a runtime by chance, yet has a cause that can be found.
        """
        if failure.kind != Kind.TIMEOUT and (self.tester.target.device or failure.title != MEMORY_CORRUPTION):
            self._flaky_kinds.add(failure.kind)
