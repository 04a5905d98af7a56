"""The settings of a target that runs on Tengine, and how to read its errors."""

import os
from pathlib import Path
from typing import Literal

from difftest.adapters.base import Definition, Remedies


class Tengine(Definition, tag="tengine", kw_only=True, frozen=True):
    """Its int8 kernels stop at -127, which no graph can say, so only uint8 is drawn and judged."""

    declines = (
        r"(Input|Output) (data type|softmax axis|slice axis) -?\d+ not to be supported",
        r"serializer: cannot find op loader",
        r"Case not support",  # the shapes that its elementwise kernel takes
        r"unsupported dim num",
        r"resize type \d+ not support",
        r"another mode dose not support",  # of padding
        r"dims num is not 4, not support",
    )
    passes_on = (
        r"\w+: failed to (reshape|prerun|run) node",
        r"run subgraph \d+ error",
        r"Tengine (FATAL: Infer node|Fatal: Pre-run subgraph)",
        r"Tengine: (Infer shape of graph|Scheduler\(\w+\) prerun) failed",
    )
    complains_in_log = True
    lacks = ("int8", "int16")

    format: Literal["tmfile"] = "tmfile"
    library: str | None = None
    device: Literal["CPU", "TIMVX"] = "CPU"

    def environment(self, workspace: Path) -> dict[str, str]:
        library = self.library or self.env.get("TENGINE_LIBRARY") or os.environ.get("TENGINE_LIBRARY")
        return {**self.env, "TENGINE_LIBRARY": str(workspace / Path(library).expanduser())} if library else self.env

    def missing(self, workspace: Path) -> str | None:
        if not (library := self.environment(workspace).get("TENGINE_LIBRARY")):
            return "set TENGINE_LIBRARY to a libtengine-lite.so that was built with -DTENGINE_ONLINE_REPORT=OFF"
        return None if os.path.isfile(library) else f"there is no library at {library!r}"

    def remedies(self) -> Remedies:
        return [{"on the CPU": {"device": "CPU"}}] * (self.device != "CPU")

    def default_arithmetic(self) -> str:
        return "float32" if self.device == "CPU" else "widest"
