"""`difftest targets probe`: finds out by small experiments what a target supports and how it rounds."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial
from itertools import product
from typing import Any, Final, get_args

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
"""The keys of a hardware profile that limit sizes, each with the largest value that is tried."""

_TYPES: Final = ("int8", "uint8", "int16")
_COMMON_OPS = ("conv_2d", "fully_connected", "relu", "add", "reshape")
"""A target supports a type if it runs one of these in it."""

_ROUNDING_OPS = ("conv_2d", "depthwise_conv_2d", "fully_connected", "mul", "quantize", "relu")
_TRIES = 6
"""How many cases of an operator must be refused before it counts as not supported."""

_TIES = (0.25, 0.125, 0.3, 0.11)
"""Multipliers that give exact ties of either sign, and some on which rounding twice differs from rounding once."""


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


def probe(tester: Tester, tell: Callable[[str], None]) -> ProbeResult:
    """Find out a target's types, operators, size limits and rounding. `tell` gets a line on the progress."""
    tester.start()
    prober = _Prober(tester)
    result = ProbeResult(tester.target.name, tester.version)
    types = [dtype for dtype in _TYPES if any(prober.support(op, [dtype]) == Support.RUNS for op in _COMMON_OPS)]
    if not types:
        raise TargetUnavailable(f"{tester.target.name} runs none of {', '.join(_COMMON_OPS)}: {prober.last_refusal}")
    tell(f"It runs {', '.join(types)}. Trying {len(OPERATORS)} operators, then limits and rounding.")
    result.operators = {op: prober.support(op, types) for op in sorted(OPERATORS)}
    runs = result.operators_with(Support.RUNS)
    limits = _limits(prober, types[0], runs)
    result.rounding, arithmetic = _rounding(prober, types[0], runs, side=min(32, limits.get("max_dimension", 32)))
    result.hardware = {"types": types, "missing_ops": result.operators_with(Support.DECLINED), **limits, **arithmetic}
    return result


class _Prober:
    """Runs small cases on the target, without judging them."""

    def __init__(self, tester: Tester) -> None:
        self._tester = tester
        self.last_refusal = "no case has a form in its format"

    def output(self, case: Case) -> Array | None:
        """Return the output of a probe case, or None if the target does not run it."""
        result = self._tester.run(PreparedCase(case))
        if result.kind:  # a board may fail by chance
            result = self._tester.run(result.prepared)
        if result.outcome.status == Status.DOWN:
            raise TargetUnavailable(f"{self._tester.target.name} is down: {result.outcome.message}")
        return result.outcome.outputs.get("y")

    def support(self, op: str, types: Sequence[str]) -> Support:
        """Try a few small quantized cases of an operator. One that runs without falling back to the CPU is enough."""
        small = {"max_kernel": 1, "max_stride": 1, "max_dimension": 8, "channels_first": 0}
        stream = CaseStream(cases((1, 1), [op], 1, types, **small), 0)
        drawn = [PreparedCase(stream.case(number).sample(0)) for number in range(8 * _TRIES)]
        quantized = [each for each in drawn if any(tensor.quantization for tensor in each.case.graph.tensors.values())]
        usable = [each for each in quantized if each.has_form_for(self._tester.target)]
        support = Support.NOT_ASKED
        for prepared in usable[:_TRIES]:
            result = self._tester.run(prepared)
            if result.outcome.status == Status.RAN and not result.outcome.on_cpu:
                return Support.RUNS
            support = Support.FAILS if result.kind or support == Support.FAILS else Support.DECLINED
            self.last_refusal = result.outcome.message
        return support


def _largest(works: Callable[[int], bool], most: int) -> int | None:
    """Return the largest size that works, or None if all up to `most` do, or none does.

    Sizes double until one fails, so that none is far too large. A binary search follows.
    """
    if not works(1):
        return None
    good = 1
    while works(bad := min(2 * good, most)):
        good = bad
        if good == most:
            return None
    while bad - good > 1:
        middle = (good + bad) // 2
        if works(middle):
            good = middle
        else:
            bad = middle
    return good


def _limits(prober: _Prober, dtype: str, runs: Sequence[str]) -> dict[str, int]:
    """Find the largest dimension, stride and kernel that work along both height and width.

    The dimension comes first, since a kernel or stride that needs too long an axis is no limit of its own.
    """
    op = next((op for op in ("conv_2d", "depthwise_conv_2d", "max_pool_2d") if op in runs), None)
    if op is None:
        return {}

    def works(key: str, size: int) -> bool:
        for pair in ((size, 1), (1, size)):
            kernel = pair if key == "max_kernel" else (1, 1)
            stride = pair if key == "max_stride" else (1, 1)
            weights = None if op == "max_pool_2d" else np.ones((1, *kernel, 1), int)
            attrs: dict[str, Any] = {"kernel": kernel} if weights is None else {}
            if prober.output(probe_case(op, dtype, (1, *pair, 1), weights, stride=stride, **attrs)) is None:
                return False
        return True

    found: dict[str, int] = {}
    for key, most in reversed(PROBED_UP_TO.items()):
        if limit := _largest(partial(works, key), min(most, found.get("max_dimension", most))):
            found[key] = limit
    return found


def _rounding_cases(op: str, dtype: str, side: int) -> Iterator[Case]:
    """Yield cases whose results tell roundings apart. Those for conv_2d also show a multiplier with few bits."""
    weight_shapes = {"conv_2d": (1, 1, 1, 1), "depthwise_conv_2d": (1, 1, 1, 1), "fully_connected": (1, 1)}
    weights = np.ones(weight_shapes[op], int) if op in weight_shapes else None
    shape = (side, 1) if op == "fully_connected" else (1, side, side, 1)
    for multiplier in _TIES * (4 if op == "fully_connected" else 1):
        yield probe_case(op, dtype, shape, weights, multiplier / (32 if op == "mul" else 1))
    if op == "conv_2d":
        for seed in range(8):
            varied = np.random.default_rng(seed).integers(-127, 128, (min(side, 16), 1, 1, 2))
            yield probe_case(op, dtype, (1, side, side, 2), varied, 0.0101 + 0.0013 * seed)


def _rounding(prober: _Prober, dtype: str, runs: Sequence[str], side: int) -> tuple[dict[str, str], dict[str, Any]]:
    """For each operator, look for the setting with which the emulator gives exactly the target's results.

    Return how each operator rounds, and the keys of a hardware profile that follow from that. The first rounding found
    is the profile's default, and is preferred for the other operators.
    """
    by_op: dict[str, str] = {}
    default: Rounding | None = None
    bits = 32
    for op in _ROUNDING_OPS:
        if op not in runs:
            continue
        outputs = [(case, y) for case in _rounding_cases(op, dtype, side) if (y := prober.output(case)) is not None]
        if not outputs:
            continue
        lengths = (32, *range(16, 25)) if op == "conv_2d" else (bits,)
        roundings = [default, *get_args(Rounding)] if default else get_args(Rounding)
        for length, rounding in product(lengths, roundings):
            if all(np.array_equal(_emulated(case, rounding, length), y[0]) for case, y in outputs):
                bits, by_op[op] = length, rounding
                default = default or rounding
                break
        else:
            is_nearest = all(_is_nearest(case, y) for case, y in outputs)
            by_op[op] = "to nearest, with ties in a way of its own" if is_nearest else "unknown"
    if not default:
        return by_op, {}
    exceptions = {op: name for op, name in by_op.items() if name in get_args(Rounding) and name != default}
    return by_op, {"rounding": default, "rounding_by_op": exceptions, "multiplier_bits": bits}


def _emulated(case: Case, rounding: Rounding, bits: int) -> Array:
    """Return the emulator's output for a probe case, with this rounding and a multiplier of `bits` bits."""
    hardware = Hardware(rounding, {}, bits, accumulator_bits=48, types=_TYPES)
    return compile_graph(case.graph, hardware).run({"x": case.inputs["x"][0]})["y"]


def _is_nearest(case: Case, actual: Array) -> bool:
    """Whether every element is a nearest integer to the exact result, however ties are broken."""
    graph = case.graph
    (node,) = graph.nodes
    y, values = graph.tensors["y"], evaluate(case)
    operands = [x.real(values[x.name]) if x.data is None else x.real_data for x in graph.inputs_of(node)]
    exact = y.clamp(y.steps(OPERATORS[node.op].meaning(node.attrs, *operands)[0]))
    return bool(np.abs(exact - actual).max() < 0.501)  # half a step, and what float32 adds to a near tie
