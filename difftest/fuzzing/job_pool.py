"""What the manager needs of its jobs, wherever they run: local_jobs.py and cluster.py provide it."""

from collections.abc import Iterator
from typing import Protocol

from difftest.fuzzing.protocol import JobMessage


class JobHandle(Protocol):
    """The manager's handle on one running job."""

    def send(self, message: object) -> None:
        """Send the plan, or the answer to the job's last request. If the job has died, the message is dropped."""

    def stop(self) -> None:
        """Ask the job to file what it has, and to end."""

    def finish(self) -> str | None:
        """End the job now, if it has not ended. Return what went wrong with it, if that is difftest's fault."""


class JobPool(Protocol):
    """Starts the jobs of a run, and brings in their messages."""

    notes: list[str]
    """What the run's summary should say about the pool."""

    def spawn(self) -> list[JobHandle]:
        """Start as many jobs as there is room for now, and return the new ones."""

    def receive(self, timeout: float) -> Iterator[tuple[JobHandle, JobMessage | None]]:
        """Wait up to `timeout` seconds, and yield the jobs' messages. None means that the job has ended or is lost."""

    def may_spawn_later(self) -> bool:
        """Whether a run that has no job should wait for one. Raises TargetUnavailable once it has waited too long."""
