"""Seconds that each command takes, at a usual size and at ten times that.

    python benchmarks/commands.py [WORD]    only the rows that hold WORD

The models are chains of 30 and 300 convolutions. The corpus, the findings and the batch have 100 and 1,000 cases.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import numpy as np
from triage import drawn

from difftest.formats import encode
from difftest.graph import Graph, Node, Quantization, Tensor
from difftest.ops import OPERATORS
from difftest.store import entries

CHANNELS = 16
ROWS = (
    "--help",
    "fuzz --targets ort --cases 1",
    "lint m.tflite",
    "lint m.tmfile --against m.onnx",
    "verify m.tflite",
    "check m.tflite --targets litert-xnnpack",
    "check m.onnx --targets ort",
    "check m.tflite --targets faulty --out reduced",
    "corpus run",
    "report many",
    "merge many --out merged",
    "fuzz --emit batch --cases {cases} --seed 1",
    "check batch",
)


def chain(length: int) -> Graph:
    """One convolution in the middle is padded, which the target `faulty` gets wrong."""
    rng, scale, nodes = np.random.default_rng(0), Quantization.per_tensor, []
    tensors = [Tensor(f"x{i}", "uint8", (1, 16, 16, CHANNELS), scale(0.05, 120)) for i in range(length + 1)]
    for i in range(length):
        side = 3 if i == length // 2 else 1
        weights = rng.integers(1, 256, (CHANNELS, side, side, CHANNELS), np.uint8)
        tensors.append(Tensor(f"w{i}", "uint8", weights.shape, scale(0.0034 / side, 128), weights))
        attrs = {**OPERATORS["conv_2d"].defaults, "padding": "same"}
        nodes.append(Node("conv_2d", (f"x{i}", f"w{i}"), (f"x{i + 1}",), attrs))
    return Graph({tensor.name: tensor for tensor in tensors}, tuple(nodes), ("x0",), (f"x{length}",))


def seconds(folder: Path, words: str) -> float:
    began = time.monotonic()
    result = subprocess.run([sys.executable, "-m", "difftest", *words.split()], cwd=folder, capture_output=True)
    if result.returncode == 2 or b"Traceback" in result.stderr:
        sys.exit(f"{words}: {result.stderr.decode()}")
    return time.monotonic() - began


def prepare(folder: Path, factor: int) -> None:
    (folder / "adapters").mkdir()
    (folder / "adapters/faulty.toml").write_text('adapter = "npu"\nfaults = ["pad-with-zero"]')
    for format in ("tflite", "onnx", "tmfile"):
        (folder / f"m.{format}").write_bytes(encode(chain(30 * factor), format))
    for number, case in enumerate(islice(drawn(folder, "tflite"), 100 * factor)):
        entries.create(folder / "corpus" / f"case{number}", None, case.sample(0), {}, {})
    seconds(folder, "corpus accept --targets ort,litert-ref")
    seconds(folder, "fuzz --targets faulty --ops pad --types int8 --cases 9 --seed 1 --out many")
    found = next(folder.glob("many/findings/*"))
    record = json.loads((found / "finding.json").read_text())
    for number in range(100 * factor):
        record["finding"]["id"] = f"copy{number}"
        (shutil.copytree(found, found.with_name(f"copy{number}")) / "finding.json").write_text(json.dumps(record))


if __name__ == "__main__":
    rows = {row: [] for row in ROWS if "".join(sys.argv[1:]) in row}
    for factor in (1, 10):
        with tempfile.TemporaryDirectory() as scratch:
            prepare(Path(scratch), factor)
            for row, times in rows.items():
                times.append(seconds(Path(scratch), row.format(cases=100 * factor)))
    for row, (usual, large) in rows.items():
        print(f"| `{row.replace('{cases}', 'N')}` | {usual:.2f} | {large:.2f} |")
