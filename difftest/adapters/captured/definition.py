"""The stand-in target for outputs that were captured on a device and brought here."""

from difftest.adapters.base import Definition, FileFormat


class Captured(Definition, tag="captured", kw_only=True, frozen=True):
    """A device whose outputs were brought here. Nothing runs on it, and no file defines it."""

    format: FileFormat
