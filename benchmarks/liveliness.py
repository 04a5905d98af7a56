"""The share of drawn cases whose outputs are all constant, over every element of every sample.

    python benchmarks/liveliness.py [PROFILE] [CASES]

Cases with a multiplier of 256 or more, or an extreme scale, saturate on purpose, and are counted apart.
"""

import sys
from collections import Counter
from pathlib import Path

from difftest.features import EXTREMES
from difftest.fuzzing.feedback import Feedback
from difftest.fuzzing.guide import Guide
from difftest.fuzzing.profiles import load_profile
from difftest.fuzzing.target_limits import TargetLimits
from difftest.ops import evaluate

if __name__ == "__main__":
    profile, count = (*sys.argv[1:], *("default", 10000)[len(sys.argv) - 1 :])
    guide, counts = Guide(load_profile(Path.cwd(), profile), 1, feedback=True), Counter()
    for number in range(int(count)):
        drawn = guide.draw(number, TargetLimits(("onnx", "tflite")[number % 2]), Feedback())
        values, group = evaluate(drawn.case), "ordinary" if EXTREMES.isdisjoint(drawn.features) else "extreme"
        counts[group] += 1
        counts[group, "constant"] += all(values[name].min() == values[name].max() for name in drawn.case.graph.outputs)
    for group in ("ordinary", "extreme"):
        print(f"{group}: {counts[group]:,} cases, {counts[group, 'constant'] / max(1, counts[group]):.1%} constant")
