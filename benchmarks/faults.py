"""Counts the bugs of a board with planted faults, and checks that an accepted one hides no other.

python benchmarks/faults.py together FOLDER     # ten faults at once, drawn by the seed, for two nights
python benchmarks/faults.py pairs FOLDER        # one fault is accepted, and then a second joins it in its operator
"""

import argparse
import json
import random
import sys
from pathlib import Path

from nights import accept, news, night

from difftest.npu.faults import FAULTS

PAIRS = [
    ("mul", "multiplier-8-bit", "no-left-shift"),
    ("mul", "truncate", "multiplier-8-bit"),
    ("fully_connected", "accumulator-16-bit", "bias-12-bit"),
    ("fully_connected", "truncate", "channel-0-scale"),
    ("conv_2d", "pad-with-zero", "dilation-ignored"),
    ("depthwise_conv_2d", "weights-7-bit", "first-batch-only"),
    ("transpose_conv", "kernel-not-flipped", "activation-dropped"),
    ("average_pool_2d", "average-floors", "pads-swapped"),
    ("sub", "wrap-around", "broadcast-swaps-operands"),
    ("relu", "clamp-off-by-one", "vector-tail"),
]


def board(folder: Path, *faults: str) -> Path:
    """Define a `command` target: the reference NPU with these faults, behind a program that runs .tflite files."""
    (folder / "adapters").mkdir(parents=True, exist_ok=True)
    program = Path(__file__).resolve().parents[1] / "tests/support/chip.py"
    command = json.dumps([sys.executable, str(program), "{ }", json.dumps(faults)])
    table = f'adapter = "command"\nformat = "tflite"\npersistent = true\ncommand = {command}\n'
    (folder / "adapters" / "board.toml").write_text(table)
    return folder


def show(label: str, run: dict) -> None:
    print(f"{label}: exit {run['exit_code']}, {len(run['findings'])} findings of {len(run['bugs'])} bugs")
    for bug in news(run):
        print(f"    {bug['status']} {bug['id']}: {bug['change'] or bug['title']}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("experiment", choices=("together", "pairs"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cases", type=int)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--swap", action="store_true", help="accept the second fault of each pair first")
    options = parser.parse_args()
    if options.experiment == "together":
        planted = random.Random(options.seed).sample(sorted(FAULTS), 10)
        print("planted:", *planted)
        workspace = board(options.folder, *planted)
        for seed in (options.seed, options.seed + 1):
            run = night(workspace, seed, "--targets", "board", "--profile", "npu", "--cases", options.cases or 1000)
            show(f"seed {seed}", run)
            accept(workspace, run)
        return
    for op, *pair in PAIRS:
        first, second = reversed(pair) if options.swap else pair
        fuzz = ("--targets", "board", "--profile", "npu", "--ops", op, "--size", 1, "--cases", options.cases or 150)
        workspace = board(options.folder / f"{first}+{second}", first)
        show(f"{op} with {first}", run := night(workspace, options.seed, *fuzz))
        accept(workspace, run)
        alone = night(board(workspace / "alone", second), options.seed + 1, *fuzz, "--no-reduce")
        print(f"  {second} alone fails {alone['targets']['board']['failed']} cases")
        show(f"  with {second} too", night(board(workspace, first, second), options.seed + 1, *fuzz))


if __name__ == "__main__":
    main()
