"""Locks on output folders, against other runs on this machine."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def lock_folder(folder: Path, wait: bool = True) -> Iterator[None]:
    """Hold an exclusive lock on a folder. Without `wait`, raise BlockingIOError if another process holds it.

    The folder itself is locked. A lock file would be listed, merged and uploaded with the findings, could not be made
    in a read-only folder, and could be a link in a folder from elsewhere. The lock ends with its process.
    """
    from filelock import lock_descriptor  # slow to import, and most processes never lock anything

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        if not lock_descriptor(descriptor, blocking=wait, poll_interval=0.005):
            raise BlockingIOError(f"{folder} is locked")
        yield
    finally:
        os.close(descriptor)
