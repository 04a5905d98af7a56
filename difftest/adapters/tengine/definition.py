"""The settings of a target that runs on Tengine."""

import os
from pathlib import Path
from typing import Literal

from difftest.adapters.base import Ablations, Definition
from difftest.adapters.capabilities import Capabilities
from difftest.adapters.error_rules import ErrorRules
from difftest.adapters.runtime import Runtime
from difftest.adapters.tengine import errors


class Tengine(Definition, tag="tengine", kw_only=True, frozen=True):
    """A user's build of Tengine. Its int8 kernels stop at -127, which no graph can say, so only uint8 is judged."""

    declines = errors.DECLINES
    capabilities = Capabilities(unsupported_dtypes=("int8", "int16"))

    format: Literal["tmfile"] = "tmfile"
    library: str | None = None
    device: Literal["CPU", "TIMVX"] = "CPU"

    @property
    def error_rules(self) -> ErrorRules:
        return errors.RULES

    def environment(self, workspace: Path) -> dict[str, str]:
        library = self.library or self.env.get("TENGINE_LIBRARY") or os.environ.get("TENGINE_LIBRARY")
        return {**self.env, "TENGINE_LIBRARY": str(workspace / Path(library).expanduser())} if library else self.env

    def missing(self, workspace: Path) -> str | None:
        if not (library := self.environment(workspace).get("TENGINE_LIBRARY")):
            return "set TENGINE_LIBRARY to a libtengine-lite.so that was built with -DTENGINE_ONLINE_REPORT=OFF"
        return None if os.path.isfile(library) else f"there is no library at {library!r}"

    def ablations(self) -> Ablations:
        return [] if self.device == "CPU" else [{"on the CPU": {"device": "CPU"}}]

    def default_arithmetic(self) -> str:
        return "float32" if self.device == "CPU" else "widest"


RUNTIME = Runtime(adapters=(Tengine,), targets={"tengine": Tengine()}, order=90)
