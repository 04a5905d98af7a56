"""Jobs on the workers of a Dask cluster.

Each is the same process as at home, and a child of its Dask worker. A thread carries its messages, a task for each.
"""

import hashlib
import logging
import threading
import time
import uuid
from contextlib import suppress
from functools import cache
from importlib import import_module
from multiprocessing.connection import Pipe
from pathlib import Path
from typing import Any

import difftest
from difftest.fuzzing.local_jobs import JobProcess, Post
from difftest.results.errors import TargetUnavailable, UsageError

_CONNECT_SECONDS, _POLL_SECONDS = 10, 1.0
_ORPHAN_SECONDS = 60.0
"""A job that hears nothing for so long is ended, and so is a run that has no worker."""


class Cluster:
    """One job for each thread of each worker, up to `jobs`. Workers may come and go."""

    def __init__(self, address: str, jobs: int | None) -> None:
        try:
            distributed = import_module("distributed")
        except ImportError:
            raise UsageError(
                "--scheduler needs Dask: run `pip install distributed`, or use the extra `cluster`"
            ) from None
        logging.getLogger("distributed").setLevel(logging.CRITICAL)  # what goes wrong is said once, below
        try:
            self._client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (ValueError, TypeError) as error:
            raise UsageError(
                f"--scheduler takes an address such as tcp://HOST:8786, not {address!r}: {error}"
            ) from None
        except OSError:
            raise TargetUnavailable(f"no Dask scheduler answers at {address}") from None
        self._address, self._jobs = address, jobs
        self._posts: dict[tuple[str, int], _RemoteJob] = {}
        self._looked, self._staffed = 0.0, time.monotonic()
        self.notes: list[str] = []

    def hire(self) -> list[Post]:
        if time.monotonic() < self._looked + _POLL_SECONDS:
            return []
        self._looked, threads = time.monotonic(), _threads(self._client)
        for place, post in list(self._posts.items()):
            if post.lost:
                del self._posts[place]
                note = f"the worker {place[0]} was lost, and its cases went to others"
                self.notes += [note] * (note not in self.notes)
        places = sorted(((worker, i) for worker in threads for i in range(threads[worker])), key=lambda p: p[::-1])
        vacant = [place for place in places if place not in self._posts]
        hired = {place: _RemoteJob(self._client, place[0]) for place in vacant[: self._room(len(vacant))]}
        self._posts |= hired
        if self._posts:
            self._staffed = self._looked
        return list(hired.values())

    def _room(self, vacant: int) -> int:
        return self._jobs - len(self._posts) if self._jobs else vacant

    @property
    def may_grow(self) -> bool:
        if time.monotonic() > self._staffed + _ORPHAN_SECONDS:
            raise TargetUnavailable(f"the scheduler at {self._address} has had no worker for {_ORPHAN_SECONDS:g} s")
        return all(post.lost for post in self._posts.values())

    def close(self) -> None:
        with suppress(Exception):  # the scheduler may be gone
            self._client.close(timeout=2)


def _threads(client: Any) -> dict[str, int]:
    """By worker. A scheduler that is gone has none."""
    try:
        return client.sync(client.scheduler.ncores, callback_timeout=_CONNECT_SECONDS)
    except Exception:
        return {}


class _Gone(Exception):
    pass


class _RemoteJob:
    def __init__(self, client: Any, worker: str) -> None:
        self._client, self._worker, self._key = client, worker, uuid.uuid4().hex
        self.connection, self._end = Pipe()
        self.lost = self._stopping = False
        self._trouble: str | None = None
        threading.Thread(target=self._relay, daemon=True).start()

    def stop(self) -> None:
        self._stopping = True

    def finish(self) -> str | None:
        self.connection.close()
        return self._trouble and f"on {self._worker}: {self._trouble}"

    def _relay(self) -> None:
        with self._end:
            try:
                self._submit(_start, _fingerprint())
                while True:
                    while not self._end.poll(_POLL_SECONDS * 5):
                        self._talk(None, 0)
                    reply = self._talk(self._end.recv_bytes(), _POLL_SECONDS)
                    while reply is None:
                        reply = self._talk(None, _POLL_SECONDS)
                    self._end.send_bytes(reply)
            except _Gone:
                self.lost = True
            except EOFError:
                pass
            except Exception as error:
                self._trouble = str(error)

    def _talk(self, message: bytes | None, seconds: float) -> bytes | None:
        return self._submit(_talk, message, self._stopping, seconds)

    def _submit(self, function: Any, *arguments: Any) -> Any:
        """A task that is tied to a worker waits for ever once that is gone."""
        try:
            future = self._client.submit(_attempt, function, self._key, *arguments, workers=[self._worker], pure=False)
            while True:
                try:
                    result = future.result(2 * _POLL_SECONDS)
                    break
                except TimeoutError:
                    if self._worker not in _threads(self._client):
                        future.cancel()
                        raise _Gone from None
        except ImportError as error:
            raise RuntimeError(f"install difftest on the scheduler and on every worker: {error}") from None
        except Exception:
            if function is _start and self._worker in _threads(self._client):
                raise
            raise _Gone from None
        if isinstance(result, Exception):
            raise result
        return result


# What follows runs on a worker.

_RUNNING: dict[str, tuple[JobProcess, threading.Timer]] = {}


def _attempt(function: Any, *arguments: Any) -> Any:
    """An exception is returned, to tell it from those of Dask."""
    try:
        return function(*arguments)
    except Exception as error:
        return error


@cache
def _fingerprint() -> str:
    files = sorted(Path(difftest.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def _start(key: str, fingerprint: str) -> None:
    if fingerprint != _fingerprint():
        raise RuntimeError("it has another version of difftest. Install the same everywhere")
    _keep(key, JobProcess())


def _keep(key: str, job: JobProcess) -> None:
    timer = threading.Timer(_ORPHAN_SECONDS, lambda: _RUNNING.pop(key, None) and job.finish())
    timer.daemon = True
    _RUNNING[key] = job, timer
    timer.start()


def _talk(key: str, message: bytes | None, stop: bool, seconds: float) -> bytes | None:
    """The job's next message, if it comes in time. Raises EOFError when the job has ended well."""
    if key not in _RUNNING:
        raise _Gone
    job, timer = _RUNNING.pop(key)
    timer.cancel()
    try:
        if stop:
            job.stop()
        if message is not None:
            job.connection.send_bytes(message)
        reply = job.connection.recv_bytes() if job.connection.poll(seconds) else None
    except (EOFError, OSError):
        trouble = job.finish()
        raise (RuntimeError(trouble) if trouble else EOFError()) from None
    _keep(key, job)
    return reply
