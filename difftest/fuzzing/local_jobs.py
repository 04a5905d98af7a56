"""Runs fuzzing jobs as processes on this machine."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from multiprocessing.connection import Pipe, wait

from difftest.fuzzing.job_pool import JobHandle
from difftest.fuzzing.protocol import JobMessage
from difftest.workers.client import ALLOCATOR, ending

_EXIT_SECONDS = 2
"""How long a job has to end by itself, once its connection is closed."""


class JobProcess:
    """A job in a child process. It is in a session of its own, so that Ctrl-C reaches only the manager."""

    def __init__(self) -> None:
        self.connection, jobs_end = Pipe()
        self._was_stopped = False
        with jobs_end:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "difftest.fuzzing.jobs.main", str(jobs_end.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=2,  # standard output belongs to the summary
                pass_fds=[jobs_end.fileno()],
                env={**ALLOCATOR, **os.environ, "OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,
            )

    def send(self, message: object) -> None:
        with suppress(OSError):  # the job has died, which reading from it will show
            self.connection.send(message)

    def stop(self) -> None:
        self._was_stopped = True
        self._process.terminate()

    def finish(self) -> str | None:
        self.connection.close()
        try:
            code = self._process.wait(_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            code = self._process.wait()
        if code and not self._was_stopped:
            return f"a job ended early: {ending(code)}"
        return None


class LocalJobPool:
    """A fixed number of job processes. One that dies is not replaced."""

    def __init__(self, jobs: int) -> None:
        self.notes: list[str] = []
        self._size = jobs
        self._jobs: list[JobProcess] = []

    def spawn(self) -> list[JobHandle]:
        if not self._jobs:
            self._jobs = [JobProcess() for _ in range(self._size)]
            return list(self._jobs)
        return []

    def receive(self, timeout: float) -> Iterator[tuple[JobHandle, JobMessage | None]]:
        running = [job for job in self._jobs if not job.connection.closed]
        ready = wait([job.connection for job in running], timeout)
        for job in running:
            if job.connection in ready:
                try:
                    message = job.connection.recv()
                except (EOFError, OSError):
                    message = None
                yield job, message

    def may_spawn_later(self) -> bool:
        return False
