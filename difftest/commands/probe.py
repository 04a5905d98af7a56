"""Finds out what a target takes and how it rounds, by asking it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial
from itertools import product
from typing import Any, get_args

import numpy as np

from difftest.execution.prepared import PreparedCase
from difftest.execution.probe_cases import probe_case
from difftest.execution.tester import Tester
from difftest.generators import CaseStream, cases
from difftest.graph import Array, Case
from difftest.npu.compiler import compile_graph
from difftest.npu.hardware import Hardware, Rounding
from difftest.ops import OPERATORS, evaluate
from difftest.results.errors import TargetUnavailable
from difftest.results.status import Status

PROBED_UP_TO = {"max_kernel": 64, "max_stride": 16, "max_dimension": 65536}


class Support(StrEnum):
    """What a target does with an operator."""

    RUNS = "runs"
    """It gives outputs, which may still be wrong."""

    DECLINED = "declined"
    FAILS = "fails"

    NOT_ASKED = "not asked"
    """The target's format has no quantized form of the operator."""


@dataclass
class ProbeResult:
    """What was found out about a target."""

    target: str
    version: str
    operators: dict[str, Support] = field(default_factory=dict)
    rounding: dict[str, str] = field(default_factory=dict)
    """How each operator rounds: the name of one of the emulator's roundings, or else a description."""

    hardware: dict[str, Any] = field(default_factory=dict)
    """The keys of a hardware profile that could be determined."""

    def operators_with(self, support: Support) -> list[str]:
        return [op for op, found in self.operators.items() if found == support]


_TRIES = 6
_TIES = (0.25, 0.125, 0.3, 0.11)
"""Multipliers that give exact ties of either sign, and some on which two roundings differ from one."""


def probe(tester: Tester, tell: Callable[[str], None]) -> ProbeResult:
    tester.start()
    asker, result = _Asker(tester), ProbeResult(tester.target.name, tester.version)
    plainest = ("conv_2d", "fully_connected", "relu", "add", "reshape")
    types = [t for t in ("int8", "uint8", "int16") if any(asker.answer(op, [t]) == Support.RUNS for op in plainest)]
    if not types:
        raise TargetUnavailable(f"{tester.target.name} runs none of {', '.join(plainest)}: {asker.last_refusal}")
    tell(f"It runs {', '.join(types)}. Trying {len(OPERATORS)} operators, then limits and rounding.")
    result.operators = {op: asker.answer(op, types) for op in sorted(OPERATORS)}
    runs = [op for op, answer in result.operators.items() if answer == Support.RUNS]
    result.hardware = {
        "types": types,
        "missing_ops": [op for op, a in result.operators.items() if a == Support.DECLINED],
    }
    result.hardware |= _limits(asker, types[0], runs)
    result.hardware |= _rounding(asker, types[0], runs, min(32, result.hardware.get("max_dimension", 32)), result)
    return result


class _Asker:
    def __init__(self, tester: Tester) -> None:
        self._tester, self.last_refusal = tester, "no case has a form in its format"

    def result(self, case: Case) -> Array | None:
        result = self._tester.run(PreparedCase(case))
        outcome = (self._tester.run(result.prepared) if result.kind else result).outcome  # a board may fail by chance
        if outcome.status == Status.DOWN:
            raise TargetUnavailable(f"{self._tester.target.name} is down: {outcome.message}")
        return outcome.outputs.get("y")

    def answer(self, op: str, types: Sequence[str]) -> Support:
        """ "runs", "declined", "fails", or "not asked" where the format cannot say it. One that runs may be wrong."""
        small = {"max_kernel": 1, "max_stride": 1, "max_dimension": 8, "channels_first": 0}
        stream = CaseStream(cases((1, 1), [op], 1, types, **small), 0)
        prepared_cases = [PreparedCase(stream.case(number).sample(0)) for number in range(8 * _TRIES)]
        quantized = [s for s in prepared_cases if any(t.quantization for t in s.case.graph.tensors.values())]
        answer = Support.NOT_ASKED
        for prepared in [s for s in quantized if s.has_form_for(self._tester.target)][:_TRIES]:
            result = self._tester.run(prepared)
            if result.outcome.status == Status.RAN and not result.outcome.on_cpu:
                return Support.RUNS
            answer = Support.FAILS if result.kind or answer == Support.FAILS else Support.DECLINED
            self.last_refusal = result.outcome.message
        return answer


def _largest(works: Callable[[int], bool], most: int) -> int | None:
    """None if there is no limit up to `most`, or nothing works. Sizes double, so that none is far too large."""
    if not works(1):
        return None
    good = 1
    while works(bad := min(2 * good, most)):
        if (good := bad) == most:
            return None
    while bad - good > 1:
        good, bad = (middle, bad) if works(middle := (good + bad) // 2) else (good, middle)
    return good


def _limits(asker: _Asker, dtype: str, runs: Sequence[str]) -> dict[str, int]:
    """The smaller of height's and width's. A kernel or stride that needs too long an axis is no limit of its own."""
    windowed = next((op for op in ("conv_2d", "depthwise_conv_2d", "max_pool_2d") if op in runs), None)

    def works(key: str, size: int) -> bool:
        assert windowed
        for pair in ((size, 1), (1, size)):
            kernel, stride = (pair if key == name else (1, 1) for name in ("max_kernel", "max_stride"))
            weights = None if windowed == "max_pool_2d" else np.ones((1, *kernel, 1), int)
            attrs: dict[str, Any] = {"kernel": kernel} if weights is None else {}
            if asker.result(probe_case(windowed, dtype, (1, *pair, 1), weights, stride=stride, **attrs)) is None:
                return False
        return True

    found: dict[str, int] = {}
    for key in reversed(PROBED_UP_TO) if windowed else ():
        most = PROBED_UP_TO[key]
        if limit := _largest(partial(works, key), min(most, found.get("max_dimension", most))):
            found[key] = limit
    return found


def _questions(op: str, dtype: str, side: int) -> Iterator[Case]:
    """The last has sums so fine that a short multiplier shows."""
    weighted = {"conv_2d": (1, 1, 1, 1), "depthwise_conv_2d": (1, 1, 1, 1), "fully_connected": (1, 1)}
    weights = np.ones(weighted[op], int) if op in weighted else None
    shape = (side, 1) if op == "fully_connected" else (1, side, side, 1)
    for multiplier in _TIES * (4 if op == "fully_connected" else 1):
        yield probe_case(op, dtype, shape, weights, multiplier / (32 if op == "mul" else 1))
    for seed in range(8 if op == "conv_2d" else 0):
        fine = np.random.default_rng(seed).integers(-127, 128, (min(side, 16), 1, 1, 2))
        yield probe_case(op, dtype, (1, side, side, 2), fine, 0.0101 + 0.0013 * seed)


def _rounding(asker: _Asker, dtype: str, runs: Sequence[str], side: int, result: ProbeResult) -> dict[str, Any]:
    """For each operator, a setting with which the emulator gives the target's very bits: the usual one, if it does."""
    bits, usual = 32, None
    for op in (
        op for op in ("conv_2d", "depthwise_conv_2d", "fully_connected", "mul", "quantize", "relu") if op in runs
    ):
        answers = [(case, y) for case in _questions(op, dtype, side) if (y := asker.result(case)) is not None]
        lengths = (32, *range(16, 25)) if op == "conv_2d" else (bits,)
        matches = (
            (length, rounding)
            for length, rounding in product(lengths, [usual, *get_args(Rounding)] if usual else get_args(Rounding))
            if all(np.array_equal(_emulated(case, rounding, length), y[0]) for case, y in answers)
        )
        if answers and (match := next(matches, None)):
            bits, result.rounding[op] = match
            usual = usual or match[1]
        elif answers:
            is_float = all(_is_nearest(case, y) for case, y in answers)
            result.rounding[op] = "to nearest, with ties in a way of its own" if is_float else "unknown"
    known = {op: rounding for op, rounding in result.rounding.items() if rounding in get_args(Rounding)}
    if not usual:
        return {}
    by_op = {op: rounding for op, rounding in known.items() if rounding != usual}
    return {"rounding": usual, "rounding_by_op": by_op, "multiplier_bits": bits}


def _emulated(case: Case, rounding: Rounding, bits: int) -> Array:
    hardware = Hardware(rounding, {}, bits, accumulator_bits=48, types=("int8", "uint8", "int16"))
    return compile_graph(case.graph, hardware).run({"x": case.inputs["x"][0]})["y"]


def _is_nearest(case: Case, actual: Array) -> bool:
    graph, (node,) = case.graph, case.graph.nodes
    y, values = graph.tensors["y"], evaluate(case)
    operands = [x.real(values[x.name]) if x.data is None else x.real_data for x in graph.inputs_of(node)]
    exact = y.clamp(y.steps(OPERATORS[node.op].meaning(node.attrs, *operands)[0]))
    return bool(np.abs(exact - actual).max() < 0.501)  # half a step, and what float32 adds to a near tie
