"""How fast the Ethos-U targets are, and whether `npu-litert` has the bits of LiteRT's reference kernels.

python benchmarks/emulators.py MODEL.tflite...
"""

import sys
import time
from contextlib import closing
from pathlib import Path

import numpy as np
from nnsmith_side_by_side import difftest_rate

from difftest.adapters.selection import select
from difftest.execution.prepared import PreparedCase
from difftest.execution.tester import Tester
from difftest.models.opening import open_model

ETHOS_U = ("ethos-u55", "ethos-u65")


def timed_run(name: str, prepared: PreparedCase) -> tuple[float, dict]:
    with closing(Tester(select(Path.cwd(), [name])[0])) as tester:
        tester.supervisor.start()
        began = time.monotonic()
        outcome = tester.run(prepared).outcome
        if outcome.status != "ran":
            sys.exit(f"{name}: {outcome.message}")
        return time.monotonic() - began, dict(outcome.outputs)


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:]):
        opened = open_model(path, None, {}, 0)
        whole = PreparedCase(opened.case(0).sample(0), source=opened.model.source)
        exposed = whole.exposed_for(select(Path.cwd(), ["litert-ref"])[0].target)
        ours, theirs = (timed_run(name, exposed)[1] for name in ("npu-litert", "litert-ref"))
        equal = sum(np.array_equal(ours[name], values) for name, values in theirs.items())
        seconds = ", ".join(f"{name} {timed_run(name, whole)[0]:.2f} s" for name in ETHOS_U)
        print(f"{path.name}: {equal} of {len(theirs)} tensors equal. Compiled and run: {seconds}")
    for name in ETHOS_U:
        print(f"{name}: {difftest_rate(20, name):.0f} five-operator cases per CPU-second")
