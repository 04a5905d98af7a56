"""Checks every finding in a folder against a second opinion.

    python benchmarks/audit.py reports/findings

A finding stands when its repro.py fails by itself, and the very same model file passes on another runtime, the
plainest first. That shows that the file is valid and means what difftest expects. Where all of them fail, the emulator
is asked. It exits 1 if any finding does not stand.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from difftest.api import check
from difftest.corpus import findings

WITNESSES = {
    "onnx": ["ort-noopt", "tvm", "openvino"],
    "tflite": ["litert-ref", "litert-builtin", "litert-xnnpack", "openvino-tflite"],
}


def witness_for(folder: Path, scratch: Path) -> str | None:
    stored = findings.load(folder)
    own = [name for format in stored.models for name in WITNESSES.get(format, ())]
    for name in (name for name in [*own, "npu"] if name != stored.finding.target):
        if check(folder, targets=[name], out=scratch).exit_code == 0:
            return name
    return None


if __name__ == "__main__":
    folders, doubtful = sorted(folder for root in sys.argv[1:] for folder in Path(root).iterdir()), 0
    with tempfile.TemporaryDirectory() as scratch:
        for folder in folders:
            code = subprocess.run([sys.executable, folder / "repro.py"], capture_output=True).returncode
            witness = witness_for(folder, Path(scratch))
            doubtful += code != 1 or witness is None
            print(f"{folder.name}: repro.py exits {code}, passes on {witness or 'no other runtime'}")
    print(f"{len(folders) - doubtful} of {len(folders)} findings stand")
    sys.exit(doubtful > 0 or not folders)
