"""Reduces one model with one fault, with difftest and with Polygraphy.

    python benchmarks/polygraphy_side_by_side.py POLYGRAPHY_PYTHON

The model is twelve fully connected layers in QDQ form. The seventh has a bias with a scale of its own, which ONNX
Runtime's fused Gemm ignores. Polygraphy is given the cheapest check that sees that: optimized against unoptimized.
"""

import subprocess
import sys
import tempfile
import time
from contextlib import closing
from math import prod
from pathlib import Path

import numpy as np
import onnx
from nnsmith_side_by_side import cpu_seconds_of_children

from difftest.adapters.selection import select
from difftest.execution.pool import TesterPool
from difftest.execution.prepared import PreparedCase
from difftest.formats import encode
from difftest.graph import Case, Graph, Node, Quantization, Tensor
from difftest.ops import OPERATORS
from difftest.runs.stats import RunStats
from difftest.store.findings import FindingStore
from difftest.triage.filer import Filer
from difftest.triage.modes import MinimizeNew
from difftest.triage.pipeline import Triage
from difftest.triage.registry import FindingRegistry

LAYERS, FAULTY, WIDTH = 12, 6, 64
CHECK = """
import sys, numpy as np, onnxruntime as ort
def run(level):
    options = ort.SessionOptions()
    options.graph_optimization_level, options.intra_op_num_threads = level, 1
    session, rng = ort.InferenceSession("polygraphy_debug.onnx", options), np.random.default_rng(0)
    types = {"tensor(uint8)": np.uint8, "tensor(float)": np.float32}
    return session.run(None, {x.name: rng.uniform(0, 255, x.shape).astype(types[x.type]) for x in session.get_inputs()})
levels = ort.GraphOptimizationLevel
pairs = zip(run(levels.ORT_ENABLE_ALL), run(levels.ORT_DISABLE_ALL))
sys.exit(any(np.abs(a.astype(float) - b).max() > 0.02 * np.abs(b).max() + 1e-6 for a, b in pairs))
"""


def faulty_case() -> Case:
    rng, scale, nodes = np.random.default_rng(0), Quantization.per_tensor, []
    tensors = [Tensor(f"x{i}", "uint8", (8, WIDTH), scale(0.05, 128)) for i in range(LAYERS + 1)]
    for i in range(LAYERS):
        weights, bias = rng.integers(-127, 128, (WIDTH, WIDTH), np.int8), rng.integers(-2000, 2000, WIDTH, np.int32)
        tensors.append(Tensor(f"w{i}", "int8", weights.shape, scale(0.0016, 0), weights))
        tensors.append(Tensor(f"b{i}", "int32", bias.shape, scale(0.05 * 0.0016 * (20 if i == FAULTY else 1), 0), bias))
        inputs = f"x{i}", f"w{i}", f"b{i}"
        nodes.append(Node("fully_connected", inputs, (f"x{i + 1}",), OPERATORS["fully_connected"].defaults))
    graph = Graph({tensor.name: tensor for tensor in tensors}, tuple(nodes), ("x0",), (f"x{LAYERS}",))
    return Case(graph, {"x0": rng.integers(0, 256, (1, 8, WIDTH), np.uint8)})


def cpu_seconds(folder: Path, *command: str) -> float:
    before = cpu_seconds_of_children()
    subprocess.run(command, cwd=folder, capture_output=True)
    return cpu_seconds_of_children() - before


def from_the_alarm(folder: Path, case: Case) -> float:
    """As in a run, where the workers are up. They take turns with us, so the time that passes is CPU time."""
    with closing(TesterPool(select(folder, ["ort", "ort-noopt", "litert-ref"]))) as pool:
        for tester in pool.testers.values():
            tester.run_and_judge(PreparedCase(case))
        case_result, began = pool.testers["ort"].test(PreparedCase(case), by_layers=True), time.monotonic()
        filer = Filer(FindingRegistry(FindingStore(folder / "run")), RunStats.empty(["ort"]), private=False)
        Triage(filer, pool, MinimizeNew()).handle(
            pool.testers["ort"], case_result.failure, "a benchmark", case_result.layers
        )
        return time.monotonic() - began


def size(path: Path) -> str:
    graph = onnx.load(path).graph
    elements = sum(prod(d.dim_value for d in x.type.tensor_type.shape.dim) for x in graph.input)
    return f"{len(graph.node)} ONNX nodes, {elements} input elements, {path.stat().st_size} bytes"


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    python, case = Path(sys.argv[1]).absolute(), faulty_case()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "model.onnx").write_bytes(encode(case.graph, "onnx"))
        (folder / "check.py").write_text(CHECK)
        ours = cpu_seconds(folder, sys.executable, "-m", "difftest", "check", "model.onnx", "--targets", "ort")
        if not (found := list(folder.glob("reports/findings/*/model.onnx"))):
            sys.exit("This ONNX Runtime does not have the fault")
        words = "debug reduce model.onnx -o reduced.onnx --mode bisect --check"
        theirs = cpu_seconds(folder, str(python.with_name("polygraphy")), *words.split(), str(python), "check.py")
        alone = from_the_alarm(folder, case)
        print(f"the model: {size(folder / 'model.onnx')}")
        print(f"polygraphy debug reduce: {theirs:.2f} CPU-seconds, {size(folder / 'reduced.onnx')}")
        print(f"difftest, from the alarm to the folder: {alone:.2f} s, {theirs / alone:.1f} times as fast")
        print(f"difftest check, start-up and search included: {ours:.2f} CPU-seconds, {size(found[0])}")
