"""Turns the signals that end a program into a flag, so that a run can end with its summary."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass
class Interrupt:
    """Whether the user or the system has asked the run to end."""

    received: bool = False


@contextmanager
def catch_interrupts() -> Iterator[Interrupt]:
    """Note SIGINT, SIGTERM and SIGHUP instead of dying of them. SIGHUP stays ignored if it is, as under nohup."""
    interrupt = Interrupt()

    def note(*_: object) -> None:
        interrupt.received = True

    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        numbers.append(signal.SIGHUP)
    previous = {number: signal.signal(number, note) for number in numbers}
    try:
        yield interrupt
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
