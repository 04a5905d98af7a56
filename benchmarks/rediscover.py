"""Time to the first hit on known bugs, starting from nothing.

    python benchmarks/rediscover.py CASES [--only NAME ...] [--minutes 10] [--seed 1] [--no-feedback]

CASES holds one folder per bug, with a model, inputs.npz, and an about.json that gives target, version, verdict and
correct_in. The fuzzer is told the target and the version, and nothing else.

`difftest check` first reduces the known case. A finding is a hit when it has the same id as that, or the same kind,
error text, operators and needs. It must also pass on the release that is known to be right, if there is one.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from importlib import metadata
from pathlib import Path

from difftest.adapters.registry import known_targets
from difftest.api import check
from difftest.store import findings
from difftest.store.finding import Finding

CONVERSIONS = {"quantize", "dequantize"}
INCIDENTAL = {"uint8", "old-opset", "new-opset", "contrib"}
"""A bug often needs one of several types or opsets, and which of them is left is chance."""


def trigger(finding: Finding) -> tuple:
    ops = set(finding.ops) - CONVERSIONS or CONVERSIONS
    return finding.kind, finding.title, ops, set(finding.needs) - INCIDENTAL


def release(target: str, version: str) -> str:
    package = known_targets(None)[target].package
    installed = {distribution.version for distribution in metadata.distributions(name=package)}
    return target if version in installed else f"{target}@{version}"


def first_hit(case: Path, about: dict, options: list[str], scratch: Path) -> tuple[float, Finding] | None:
    target = release(about["target"], about["version"])
    known = check(case, targets=[target], out=scratch / "known").findings
    wanted, ids = [trigger(finding) for finding in known], {finding.id for finding in known}
    command = [sys.executable, "-m", "difftest", "fuzz", "--targets", target, "--out", "run", *options]
    began, seen = time.monotonic(), set()
    with subprocess.Popen(command, cwd=scratch, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as fuzzer:
        try:
            while True:
                ended = fuzzer.poll() is not None
                for folder in sorted(set(scratch.glob("run/findings/*")) - seen):
                    seen.add(folder)
                    seconds, finding = time.monotonic() - began, findings.load(folder).finding
                    if (finding.id in ids or trigger(finding) in wanted) and is_fixed_alike(folder, about, scratch):
                        return seconds, finding
                if ended:
                    return None
                time.sleep(0.2)
        finally:
            fuzzer.terminate()


def is_fixed_alike(folder: Path, about: dict, scratch: Path) -> bool:
    if about["correct_in"] is None:
        return True
    return check(folder, targets=[release(about["target"], about["correct_in"])], out=scratch / "fixed").exit_code == 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", type=Path)
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--seed", default="1")
    parser.add_argument("--no-feedback", action="store_true")
    arguments = parser.parse_args()
    options = ["--time", f"{arguments.minutes}m", "--seed", arguments.seed]
    if arguments.no_feedback:
        options.append("--no-feedback")
    hits = []
    for case in sorted(arguments.cases.resolve().glob("*/")):
        about = json.loads((case / "about.json").read_text())
        if about["verdict"] != "legal" and case.name in (arguments.only or [case.name]):
            with tempfile.TemporaryDirectory() as scratch:
                hits.append(hit := first_hit(case, about, options, Path(scratch)))
            result = f"{hit[0]:.0f} s, {hit[1].kind} in {' > '.join(hit[1].ops)} {hit[1].needs}" if hit else "missed"
            print(f"{case.name}: {result}", flush=True)
    print(f"{sum(map(bool, hits))} of {len(hits)} found")
    sys.exit(not all(hits) or not hits)
