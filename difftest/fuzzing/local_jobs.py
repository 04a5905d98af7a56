"""The processes in which jobs run on this machine."""

import os
import subprocess
import sys
from multiprocessing.connection import Connection, Pipe
from typing import Protocol

from difftest.workers.client import ALLOCATOR, ending


class Post(Protocol):
    """A job, as the parent sees it."""

    connection: Connection

    def stop(self) -> None:
        """Ask it to file what it has, and to end."""

    def finish(self) -> str | None:
        """End it now. What went wrong, if that is difftest's fault."""


class Crew(Protocol):
    notes: list[str]

    def hire(self) -> list[Post]:
        """The jobs that have started since the last call."""

    @property
    def may_grow(self) -> bool:
        """Raises TargetUnavailable when it should, but has had no machine for too long."""


class JobProcess:
    """In a session of its own, so that Ctrl-C reaches only the parent."""

    def __init__(self) -> None:
        self.connection, theirs = Pipe()
        self._stopped = False
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "difftest.fuzzing.job", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=2,  # standard output belongs to the summary
                pass_fds=[theirs.fileno()],
                env={**ALLOCATOR, **os.environ, "OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,
            )

    def stop(self) -> None:
        self._stopped = True
        self._process.terminate()

    def finish(self) -> str | None:
        self.connection.close()
        try:
            code = self._process.wait(2)
        except subprocess.TimeoutExpired:
            self._process.kill()
            code = self._process.wait()
        return f"a job ended early: {ending(code)}" if code and not self._stopped else None


class LocalCrew:
    may_grow = False

    def __init__(self, jobs: int) -> None:
        self._jobs, self.notes = jobs, list[str]()

    def hire(self) -> list[Post]:
        jobs, self._jobs = self._jobs, 0
        return [JobProcess() for _ in range(jobs)]
