"""The part of a cluster run that lives on a Dask worker: an actor that owns one job process."""

import asyncio
import hashlib
import threading
import weakref
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import difftest
from difftest.fuzzing.local_jobs import JobProcess

_CALL_SECONDS = 5.0
"""The longest that a call waits for the job to speak. A call keeps the actor alive, so this bounds an orphan's life."""


@dataclass(frozen=True)
class Ended:
    """Says that the job has ended, with the `error` that JobProcess.finish gave."""

    error: str | None


@cache
def source_digest() -> str:
    """A hash of difftest's source. Messages are pickles, so all machines of a run must have the same code."""
    files = sorted(Path(difftest.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


class JobActor:
    """Runs a job as a child of the Dask worker, and passes its messages on unread.

    Dask drops the actor when the manager cancels it or loses its connection to the scheduler. The job then ends.
    The methods are coroutines, so they run on the worker's event loop and take none of its threads.
    """

    def __init__(self, managers_digest: str) -> None:
        if managers_digest != source_digest():
            raise RuntimeError("it has another version of difftest. Install the same everywhere")
        self._job = JobProcess()
        weakref.finalize(self, _end_in_background, self._job).atexit = False  # a job sees for itself if the worker dies

    async def exchange(self, message: bytes | None) -> bytes | Ended | None:
        """Give the job a message, if there is one, and return its next. None means that it is still working."""
        connection = self._job.connection
        try:
            if message is not None:
                await asyncio.to_thread(connection.send_bytes, message)
            if await _becomes_readable(connection.fileno(), _CALL_SECONDS):
                return await asyncio.to_thread(connection.recv_bytes)
        except (EOFError, OSError):
            return Ended(await asyncio.to_thread(self._job.finish))
        except Exception as error:  # raised through Dask, it would look like a lost worker
            return Ended(f"{type(error).__name__}: {error}")
        return None

    async def stop(self) -> None:
        """Ask the job to file what it has, and to end."""
        self._job.stop()


async def _becomes_readable(descriptor: int, timeout: float) -> bool:
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(descriptor, readable.set)
    try:
        await asyncio.wait_for(readable.wait(), timeout)
    except TimeoutError:
        return False
    finally:
        loop.remove_reader(descriptor)
    return True


def _end_in_background(job: JobProcess) -> None:
    """End a job without making the worker's event loop wait for it."""
    job.stop()
    threading.Thread(target=job.finish, daemon=True).start()
