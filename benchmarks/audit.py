"""Checks every finding in a folder against a second opinion.

    python benchmarks/audit.py reports/findings

A finding stands when its repro.py fails by itself, and the very same model file passes on another runtime, the
plainest first. That shows that the file is valid and means what difftest expects. Where no other reads the file, or all
fail, a translation is tried, and then the emulator. A model that is invalid on purpose needs no witness. It exits 1 if
any finding does not stand.
"""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

from difftest.adapters.registry import known_targets
from difftest.execution.pool import TesterPool
from difftest.execution.prepared import PreparedCase
from difftest.fuzzing.plan import cores
from difftest.results.errors import TargetUnavailable
from difftest.results.status import Status
from difftest.store import findings
from difftest.store.findings import StoredFinding
from difftest.triage.replay import observe

WITNESSES = {
    "onnx": ["ort-noopt", "tvm", "openvino"],
    "tflite": ["litert-ref", "litert-builtin", "litert-xnnpack", "tflite-micro", "openvino-tflite", "tvm-tflite"],
}


def witness_for(stored: StoredFinding, testers: TesterPool) -> str | None:
    own = [name for format in stored.models for name in WITNESSES.get(format, ())]
    for name in dict.fromkeys([*own, "ort-noopt", "tvm", "npu"]):
        with suppress(TargetUnavailable):
            if observe(testers.get(name), PreparedCase(stored.case, stored.models))[0].result == Status.PASSED:
                return name if name in own else f"{name}, as a translation"
    return None


def reproduce(stored: StoredFinding) -> int:
    python = known_targets(Path.cwd())[stored.finding.target].worker_python
    return subprocess.run([python, Path(stored.finding.path, "repro.py")], capture_output=True).returncode


if __name__ == "__main__":
    loaded, doubtful = [findings.load(folder) for root in sys.argv[1:] for folder in sorted(Path(root).iterdir())], 0
    with closing(TesterPool(workspace=Path.cwd())) as testers, ThreadPoolExecutor(cores()) as pool:
        for stored, code in zip(loaded, pool.map(reproduce, loaded)):
            witness = "none needed" if stored.finding.defect else witness_for(stored, testers)
            doubtful += code != 1 or witness is None
            print(f"{Path(stored.finding.path).name}: repro.py exits {code}, witness: {witness}", flush=True)
    print(f"{len(loaded) - doubtful} of {len(loaded)} findings stand")
    sys.exit(doubtful > 0 or not loaded)
