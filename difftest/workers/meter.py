"""Measures the time and the memory that a worker uses, so that limits can be enforced."""

import time
from contextlib import suppress

import psutil

TICK = 0.05
"""Seconds between two readings."""

_HELD_BACK = (psutil.STATUS_RUNNING, psutil.STATUS_STOPPED)


class Meter:
    """Adds up the use of a process and its children since it was made. Call `read` about once every TICK.

    `seconds` counts the time in which the worker computed or slept, not that in which it waited for a CPU. Nor does it
    count time in which the reader stood still too, as when the machine was suspended. `megabytes` is resident, not
    virtual: compilers reserve far more address space than they use.
    """

    def __init__(self, pid: int) -> None:
        self.seconds = self.megabytes = 0.0
        self._pid, self._cpu = pid, float("inf")
        self._began = self._read = time.monotonic()

    @property
    def waited(self) -> float:
        """The wall-clock seconds up to the last reading."""
        return self._read - self._began

    def read(self) -> None:
        cpu, resident, wants_cpu = 0.0, 0, False
        with suppress(psutil.Error):
            process = psutil.Process(self._pid)
            for member in (process, *process.children(recursive=True)):
                with suppress(psutil.Error):
                    cpu += sum(member.cpu_times()[:4])
                    resident += member.memory_info().rss
                    wants_cpu |= any(psutil.Process(each.id).status() in _HELD_BACK for each in member.threads())
        now = time.monotonic()
        passed = now - self._read
        self.seconds += max(min(passed, cpu - self._cpu), 0 if wants_cpu else min(passed, 2 * TICK))
        self._cpu, self._read, self.megabytes = cpu, now, resident / 2**20
