"""The stand-in target for outputs that were captured on a device and brought here."""

from difftest.adapters.base import Definition
from difftest.adapters.capabilities import Capabilities
from difftest.adapters.runtime import Runtime
from difftest.formats import FileFormat


class Captured(Definition, tag="captured", kw_only=True, frozen=True):
    """A device whose outputs were brought here. Nothing runs on it, and no file defines it."""

    capabilities = Capabilities(runs_here=False)

    format: FileFormat


RUNTIME = Runtime()  # no file can define such a target
