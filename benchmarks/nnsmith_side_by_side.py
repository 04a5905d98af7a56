"""Cases per CPU-second on ONNX Runtime at five operators: difftest, then NNSmith, on the same machine.

    python benchmarks/nnsmith_side_by_side.py NNSMITH_PYTHON [--seconds 60]

docs/benchmarks.md says how to install NNSmith. difftest's figure counts start-up and all its processes, and only cases
that got a verdict. NNSmith's leaves out start-up, and it runs without crash isolation.
"""

import argparse
import contextlib
import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path


def cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def output_of(command: list[str], **environment: str) -> dict:
    with tempfile.TemporaryDirectory() as scratch:
        environment = {**os.environ, **environment, "XDG_CACHE_HOME": scratch, "ORT_DISABLE_TELEMETRY": "1"}
        result = subprocess.run(command, cwd=scratch, env=environment, capture_output=True, text=True)
    if result.returncode not in (0, 1) or not result.stdout.rstrip().endswith("}"):
        raise RuntimeError(result.stderr[-2000:])
    return json.loads(result.stdout[result.stdout.rfind("\n{") + 1 :])


def difftest_rate(seconds: int, target: str = "ort") -> float:
    before = cpu_seconds_of_children()
    options = f"--targets {target} --size 5 --jobs 1 --no-reduce --seed 1 --time {seconds}s --json"
    counts = output_of([sys.executable, "-m", "difftest", "fuzz", *options.split()])["targets"][target]
    return (counts["passed"] + counts["failed"]) / (cpu_seconds_of_children() - before)


def nnsmith_rate(python: str, seconds: int) -> float:
    """The best of four runs: some seeds stall its solver, and a crash of the runtime ends it."""
    launcher, rates = Path(__file__).resolve().with_name("nnsmith_launcher.py"), []
    for seed in range(1, 5):
        options = f"fuzz.time={seconds // 4}s fuzz.seed={seed} fuzz.root=out mgen.max_nodes=5"
        words = [*options.split(), "model.type=onnx", "backend.type=onnxruntime"]
        with contextlib.suppress(RuntimeError):
            result = output_of([os.path.abspath(python), str(launcher), *words], OMP_NUM_THREADS="1")
            rates.append(result["cases"] / result["cpu_seconds"])
    if not any(rates):
        sys.exit("NNSmith made no case")
    return max(rates)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("nnsmith_python")
    parser.add_argument("--seconds", type=int, default=60)
    arguments = parser.parse_args()
    ours, theirs = difftest_rate(arguments.seconds), nnsmith_rate(arguments.nnsmith_python, arguments.seconds)
    print(f"cases per CPU-second: difftest {ours:.0f}, NNSmith {theirs:.0f}, ratio {ours / theirs:.1f}")
