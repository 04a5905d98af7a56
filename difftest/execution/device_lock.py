"""A lock on a board, among all jobs and runs on this machine.

It needs shared locks that a waiting job can give up on, so it calls `flock` itself.
"""

import fcntl
import hashlib
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from difftest.adapters.base import cache_folder
from difftest.adapters.target import Target
from difftest.results.errors import Stopped, TargetUnavailable

_PAUSE_SECONDS = 0.005


class DeviceLock:
    """Up to `max_jobs` jobs share the board, or one has it alone, as it must for a reset.

    Each job passes a gate first. One that wants the board alone keeps the gate, so that no more come in while it waits.
    """

    def __init__(self, target: Target, max_jobs: int | None, stopping: Callable[[], bool]) -> None:
        key = hashlib.sha256(os.fsencode(target.workspace / target.name)).hexdigest()[:16]
        self._folder = cache_folder() / "boards" / key
        self._max_jobs, self._stopping = max_jobs, stopping
        self._resets = self._folder / "resets"

    @contextmanager
    def _holding(self, names: Sequence[str], mode: int) -> Iterator[None]:
        """Wait for any one of these lock files, and hold it."""
        with ExitStack() as stack:
            try:
                self._folder.mkdir(parents=True, exist_ok=True)
                files = [stack.enter_context((self._folder / name).open("ab")) for name in names]
            except OSError as error:
                raise TargetUnavailable(f"cannot keep its locks in {self._folder}: {error.strerror}") from None
            while not any(_locks(file.fileno(), mode) for file in files):
                if self._stopping():
                    raise Stopped
                time.sleep(_PAUSE_SECONDS)
            yield

    @contextmanager
    def shared(self) -> Iterator[None]:
        with ExitStack() as stack:
            with self._holding(["gate"], fcntl.LOCK_EX):
                if self._max_jobs:
                    stack.enter_context(self._holding([f"place{i}" for i in range(self._max_jobs)], fcntl.LOCK_EX))
                stack.enter_context(self._holding(["board"], fcntl.LOCK_SH))
            yield

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        with self._holding(["gate"], fcntl.LOCK_EX), self._holding(["board"], fcntl.LOCK_EX):
            yield

    @property
    def last_reset(self) -> str:
        """A mark that changes whenever any job resets the board."""
        return self._resets.read_text() if self._resets.exists() else ""

    def note_reset(self) -> None:
        self._resets.write_text(str(time.time_ns()))


def _locks(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
