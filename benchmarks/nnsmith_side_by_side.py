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
import time
from pathlib import Path
from statistics import median

import numpy as np
from msgspec.structs import replace

from difftest.adapters.onnxruntime import runner
from difftest.adapters.registry import known_targets
from difftest.formats import encode
from difftest.fuzzing.feedback import Feedback
from difftest.fuzzing.guide import Guide
from difftest.fuzzing.profiles import load_profile
from difftest.fuzzing.target_limits import TargetLimits
from difftest.results.errors import Unsupported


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


def limit_rate(count: int = 2000) -> float:
    """Of the runtime alone: in this process, on such cases made beforehand, with their four sets of inputs."""
    profile = replace(load_profile(Path.cwd(), "default"), size=(5, 5), invalid=0)
    guide, options, models = Guide(profile, seed=1, feedback=False), known_targets(None)["ort"].options, []
    for case in (guide.draw(number, TargetLimits("onnx"), Feedback()).case for number in range(count)):
        with contextlib.suppress(Unsupported):
            samples = [{name: np.array(x[i]) for name, x in case.inputs.items()} for i in range(case.samples)]
            models.append((encode(case.graph, "onnx"), list(case.graph.outputs), samples))
    began = time.process_time()
    for model, outputs, samples in models:
        with contextlib.suppress(Exception):
            list(map(runner.load(model, options, outputs), samples))
    return len(models) / (time.process_time() - began)


def gain_of_two_jobs(seconds: int) -> float:
    words = f"-m difftest fuzz --targets ort --size 5 --no-reduce --seed 1 --time {seconds}s --json --jobs"
    one, two = (output_of([sys.executable, *words.split(), jobs])["cases"] for jobs in "12")
    return two / one


def nnsmith_rates(python: str, seconds: int) -> list[float]:
    """Of four runs: some seeds stall its solver, and a crash of the runtime ends it."""
    launcher, rates = Path(__file__).resolve().with_name("nnsmith_launcher.py"), []
    for seed in range(1, 5):
        options = f"fuzz.time={seconds // 4}s fuzz.seed={seed} fuzz.root=out mgen.max_nodes=5"
        words = [*options.split(), "model.type=onnx", "backend.type=onnxruntime"]
        with contextlib.suppress(RuntimeError):
            result = output_of([os.path.abspath(python), str(launcher), *words], OMP_NUM_THREADS="1")
            rates.append(result["cases"] / result["cpu_seconds"])
    if not any(rates):
        sys.exit("NNSmith made no case")
    return rates


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("nnsmith_python")
    parser.add_argument("--seconds", type=int, default=60)
    arguments = parser.parse_args()
    ours, theirs = difftest_rate(arguments.seconds), nnsmith_rates(arguments.nnsmith_python, arguments.seconds)
    print(f"cases per CPU-second: difftest {ours:.0f}, NNSmith by seed {[round(rate) for rate in theirs]}")
    print(f"ratio to its best {ours / max(theirs):.1f}, to its median {ours / median(theirs):.1f}")
    limit = limit_rate()
    print(f"the runtime alone: {limit:.0f}, of which difftest reaches {ours / limit:.0%}")
    print(f"two jobs give {gain_of_two_jobs(arguments.seconds // 2):.2f} times the cases of one")
