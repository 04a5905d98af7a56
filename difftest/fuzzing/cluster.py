"""Runs fuzzing jobs on the workers of a Dask cluster.

Each job is one Dask actor (job_actor.py): a task that stays alive on its worker, and whose methods the manager calls.
Dask carries the calls through the scheduler, so the manager needs no other connection and listens on no port.
"""

import logging
import pickle
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from queue import Empty, SimpleQueue
from typing import Any

from difftest.fuzzing.job_actor import Ended, JobActor, source_digest
from difftest.fuzzing.job_pool import JobHandle
from difftest.fuzzing.protocol import JobMessage
from difftest.results.errors import TargetUnavailable, UsageError

_CONNECT_SECONDS = 10

_POLL_SECONDS = 1.0
"""How often the scheduler is asked which workers it has."""

_MOST_UNANSWERED = 3
"""After this many questions in a row without an answer, the scheduler and its workers count as gone."""

_NO_WORKER_SECONDS = 60.0
"""A run that has had no worker for this long ends."""

_MAX_CONNECTIONS = 10_000
"""Each busy job holds a connection to the scheduler. Dask's default would let only 512 of them work at once."""

_Inbox = SimpleQueue[tuple["_RemoteJob", bytes | None]]
"""The pickled messages of all jobs. None is the last thing that each job puts there."""


class Cluster:
    """A pool with one job for each thread of each Dask worker, up to `jobs`. Workers may come and go."""

    def __init__(self, address: str, jobs: int | None) -> None:
        self.notes: list[str] = []
        self._client = _connect(address)
        self._address = address
        self._max_jobs = jobs
        self._inbox: _Inbox = SimpleQueue()
        # By thread number and worker. A job that ended by itself keeps its slot, so that it is not started again.
        self._slots: dict[tuple[int, str], _RemoteJob] = {}
        self._unanswered = 0
        self._polled_at = float("-inf")
        self._had_jobs_at = time.monotonic()

    def spawn(self) -> list[JobHandle]:
        if time.monotonic() < self._polled_at + _POLL_SECONDS:
            return []
        self._polled_at = time.monotonic()
        threads = _threads_by_worker(self._client)
        self._unanswered = self._unanswered + 1 if threads is None else 0
        if 0 < self._unanswered < _MOST_UNANSWERED:
            return []
        threads = threads or {}
        for slot, job in list(self._slots.items()):
            if job.worker not in threads:
                job.abandon()
            if job.is_lost:
                del self._slots[slot]
                note = f"the worker {job.worker} was lost, and its cases went to others"
                if note not in self.notes:
                    self.notes.append(note)
        # Sorted so that each worker gets one job before any gets two.
        slots = sorted((number, worker) for worker, count in threads.items() for number in range(count))
        vacant = [slot for slot in slots if slot not in self._slots]
        if self._max_jobs:
            vacant = vacant[: self._max_jobs - len(self._slots)]
        for number, worker in vacant:
            self._slots[number, worker] = _RemoteJob(self._client, worker, self._inbox)
        if self._slots:
            self._had_jobs_at = self._polled_at
        return [self._slots[slot] for slot in vacant]

    def receive(self, timeout: float) -> Iterator[tuple[JobHandle, JobMessage | None]]:
        try:
            messages = [self._inbox.get(timeout=timeout)]
        except Empty:
            return
        messages += [self._inbox.get() for _ in range(self._inbox.qsize())]
        for job, message in messages:
            yield job, None if message is None else pickle.loads(message)

    def may_spawn_later(self) -> bool:
        if time.monotonic() > self._had_jobs_at + _NO_WORKER_SECONDS:
            raise TargetUnavailable(f"the scheduler at {self._address} has had no worker for {_NO_WORKER_SECONDS:g} s")
        return all(job.is_lost for job in self._slots.values())

    def close(self) -> None:
        with suppress(Exception):  # the scheduler may be gone
            self._client.close(timeout=2)


def _connect(address: str) -> Any:
    """Connect to a Dask scheduler. The client becomes this process's default one, since Dask's actors use that."""
    try:
        distributed = import_module("distributed")
    except ImportError:
        raise UsageError("--scheduler needs Dask: run `pip install distributed`, or use the extra `cluster`") from None
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # what goes wrong is said once, by difftest
    try:
        return distributed.Client(
            address, timeout=_CONNECT_SECONDS, direct_to_workers=False, connection_limit=_MAX_CONNECTIONS
        )
    except (ValueError, TypeError) as error:
        raise UsageError(f"--scheduler takes an address such as tcp://HOST:8786, not {address!r}: {error}") from None
    except OSError:
        raise TargetUnavailable(f"no Dask scheduler answers at {address}") from None


def _threads_by_worker(client: Any) -> dict[str, int] | None:
    """The number of threads of each worker, by its address. None if the scheduler does not answer."""
    try:
        return client.sync(client.scheduler.ncores, callback_timeout=_CONNECT_SECONDS)
    except Exception:
        return None


class _Lost(Exception):
    """A job's worker has gone, or cannot be reached."""


class _RemoteJob:
    """The handle on a job that runs on a Dask worker. A thread waits for its actor, so that the manager never does."""

    def __init__(self, client: Any, worker: str, inbox: _Inbox) -> None:
        self.worker = worker
        self.is_lost = False
        self._client = client
        self._inbox = inbox
        self._outbox = SimpleQueue[bytes | None]()
        self._task: Any = None
        self._actor: Any = None
        self._is_abandoned = False
        self._should_stop = False
        self._error: str | None = None
        threading.Thread(target=self._run, daemon=True).start()

    def send(self, message: object) -> None:
        self._outbox.put(pickle.dumps(message))

    def stop(self) -> None:
        self._should_stop = True
        if self._actor is not None:
            with suppress(Exception):  # the worker may be gone
                self._actor.stop()

    def abandon(self) -> None:
        """Stop waiting for the job. If it was still running, it counts as lost."""
        self._is_abandoned = True
        self._outbox.put(None)

    def finish(self) -> str | None:
        self.abandon()
        return self._error and f"on {self.worker}: {self._error}"

    def _run(self) -> None:
        try:
            self._task = self._client.submit(JobActor, source_digest(), actor=True, workers=[self.worker], pure=False)
            self._actor = self._wait_for(self._task)
            if not self._should_stop:
                self._error = self._relay().error
        except ImportError as error:
            self._error = f"install difftest on the scheduler and on every worker: {error}"
        except _Lost:
            self.is_lost = True
        except Exception as error:
            if self._actor is None and self.worker in (_threads_by_worker(self._client) or {}):
                self._error = str(error)  # the worker is there, but could not start the job
            else:
                self.is_lost = True
        finally:
            self._inbox.put((self, None))
            if self._task is not None:
                with suppress(Exception):  # the scheduler may be gone
                    self._task.cancel()  # Dask then drops the actor, which ends the job if it still runs

    def _relay(self) -> Ended:
        """Pass each of the manager's messages to the job, and the job's next message back, until the job ends."""
        while (message := self._outbox.get()) is not None:
            reply = self._wait_for(self._actor.exchange(message))
            while reply is None:
                reply = self._wait_for(self._actor.exchange(None))
            if isinstance(reply, Ended):
                return reply
            self._inbox.put((self, reply))
        raise _Lost

    def _wait_for(self, future: Any) -> Any:
        """The result of the task, or of a call of the actor. Raises _Lost if that will never come.

        Dask reports the loss of a running actor in its task's status. A task that has not started waits for ever for
        its worker, so the pool abandons the jobs of each worker that the scheduler no longer lists.
        """
        while not self._is_abandoned:
            with suppress(TimeoutError):
                return future.result(_POLL_SECONDS)
            if self._actor is not None and self._task.status != "finished":
                break
        raise _Lost
