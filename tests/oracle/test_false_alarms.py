"""Random graphs on the runtimes that optimize, where a missing or too narrow shortcut would raise a false alarm.

These runtimes have real bugs too, so an alarm is not false by itself. It is false if leaving out roundings explains it.
"""

from collections import Counter
from dataclasses import replace

import pytest

from difftest.adapters.arithmetics import ARITHMETICS
from difftest.adapters.onnxruntime.arithmetic import MERGED_PAIRS, ROUNDED_WEIGHTS
from difftest.adapters.openvino.arithmetic import (
    SKIPPED_ROUNDING,
    STRIPPED_PAIR,
    UNROUNDED_REQUANTIZE,
)
from difftest.execution.prepared import PreparedCase
from difftest.generators import CaseStream, cases
from difftest.ops import operators_where
from difftest.oracle.arithmetic import Arithmetic
from difftest.oracle.deviation import Shortcut
from difftest.oracle.judge import Judge
from tests.support.x86 import for_any_x86

WEIGHTED = operators_where(lambda op: op.has_weights)
FUSED_OPS = ("quantize", "dequantize", "transpose", "average_pool_2d", "add", "sub", *WEIGHTED)


def results(target, count, ops, dtypes, **options):
    stream = CaseStream(cases((2, 4), ops, 0.5, dtypes), 5)
    found = (target.run_and_judge(PreparedCase(for_any_x86(stream.case(n))), options=options) for n in range(count))
    return [result for result in found if result.verdict]


def excuses(found):
    return Counter(each.shortcut for result in found if not result.kind for each in result.verdict.excused)


def any_rounding_skipped(graph):
    """Shortcuts that know nothing of any runtime's patterns, and keep the result within a step of the model."""
    for name in graph.producers:
        if graph.tensors[name].quantization:
            yield from (Shortcut("", name, r.name, unrounded=True, limited=True) for r in graph.consumers[name])


def is_only_skipped_rounding(result):
    verdict = Judge(result.case, Arithmetic(optimizers=(any_rounding_skipped,))).whole(result.outcome.outputs)
    return verdict.tight and not verdict.violations


@pytest.mark.parametrize(
    ("name", "count", "kinds"),
    [
        ("ort", 400, {MERGED_PAIRS}),
        ("ort-int8", 400, {MERGED_PAIRS}),
        ("openvino", 150, {SKIPPED_ROUNDING, UNROUNDED_REQUANTIZE, STRIPPED_PAIR}),
    ],
)
def test_no_alarm_is_only_a_skipped_rounding(tester, name, count, kinds):
    found = results(tester(name), count, FUSED_OPS, ["int8", "uint8", "int16"])
    alarms = [result for result in found if result.kind]
    assert [result.case.graph.ops for result in alarms if is_only_skipped_rounding(result)] == []
    assert len(found) - len(alarms) > 0.75 * count
    assert excuses(found).keys() >= kinds


def without_limits(graph):
    return [replace(shortcut, limited=False) for shortcut in ARITHMETICS["onnxruntime"].shortcuts(graph)]


def test_the_shortcuts_cover_what_their_passes_do_in_onnx_runtime(tester):
    """An alarm that goes away without these two passes is false, unless it is a coarse rounding that a merge lost."""
    target, ops = tester("ort"), ("quantize", "dequantize", "relu", "transpose", "conv_2d", "fully_connected")
    exact_sums = {"session.x64quantprecision": "1"}  # the runtime's own int8 weights are not small
    found = results(target, 800, ops, ["int8", "uint8"], session=exact_sums)
    off = {"session": exact_sums, "disabled": ["DoubleQDQPairsRemover", "WeightBiasQuantization"]}
    caused = [result for result in found if result.kind and not target.run_and_judge(result.prepared, options=off).kind]
    unlimited = Arithmetic(optimizers=(without_limits,))
    assert [t.case.graph.ops for t in caused if Judge(t.case, unlimited).whole(t.outcome.outputs).violations] == []
    assert excuses(found)[MERGED_PAIRS] > 20 and excuses(found)[ROUNDED_WEIGHTS] > 2
