"""Finds the nodes and tensors in a TIM-VX debug log, whatever else is on and between its lines."""

import re
import unicodedata
from dataclasses import dataclass, field
from math import prod

import numpy as np

from difftest.graph import OTHER, Quantization, Tensor, dtype_named
from difftest.ops.cost import MAX_ELEMENTS
from difftest.results.errors import UsageError

_NODE = re.compile(r"Setup node id\[ *(\d+)\] +uid\[ *-?\d+\] +op\[(\w+)\]")
_TENSOR = re.compile(
    r"(in|out)\( *\d+\) *: *id\[ *(\d+)\].*?const\[(\d)\] *shape\[([\d, ]*)\].*?fmt\[ *(\w+) *\] *qnt\[(.*?)\]"
)
_FAILURE = re.compile(
    r"(Check|Setup|Create) node\[(\d+)\] +(\w+) +fail|Compile graph fail|Pre-run subgraph\(\d+\) on TIMVX failed"
    r"|Inputs/Outputs data type not support.*"
)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_TYPES = {f"{kind[0]}{bits}": f"{kind}{bits}" for kind in ("int", "uint", "float") for bits in (8, 16, 32)}
PRINT_ERROR = 5e-7
"""The largest error of a scale in the log, which prints six decimals."""


@dataclass
class LoggedNode:
    """A node as the log lists it: its id, the name of its operator in TIM-VX, and its tensors."""

    number: int
    op: str
    inputs: list[Tensor] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)


def parse(text: str, notes: list[str]) -> tuple[list[LoggedNode], list[re.Match[str]]]:
    """Return the nodes of a log, and the lines that tell of a failure. What was assumed is added to `notes`."""
    logged: list[LoggedNode] = []
    failures: list[re.Match[str]] = []
    for line in _COLOUR.sub("", unicodedata.normalize("NFKC", text)).splitlines():
        line = line[-1000:]
        if node := _NODE.search(line):
            if any(int(node[1]) == earlier.number for earlier in logged[:1]):
                notes.append("The log sets up several graphs. Only the last one was read.")
                logged = []
            logged.append(LoggedNode(int(node[1]), node[2]))
        elif (tensor := _TENSOR.search(line)) and logged:
            (logged[-1].inputs if tensor[1] == "in" else logged[-1].outputs).append(_tensor(tensor, notes))
        elif failure := _FAILURE.search(line):
            failures.append(failure)
    if logged and not logged[-1].outputs:
        notes.append(f"Node {logged[-1].number}, {logged[-1].op}, is left out: the log ends before its output.")
    logged = [node for node in logged if node.outputs]
    if not logged:
        raise UsageError("names no node with its tensors. Capture the log with VSI_NN_LOG_LEVEL=5")
    return logged, failures


def _tensor(match: re.Match[str], notes: list[str]) -> Tensor:
    """The tensor on a line, whose shape is printed innermost first. A constant holds zeros until values are made up."""
    dtype, shape = _TYPES.get(match[5], OTHER), tuple(map(int, re.findall(r"\d+", match[4])))[::-1]
    if prod(shape) > MAX_ELEMENTS:
        raise UsageError(f"is too large: tensor {match[2]} has more than {MAX_ELEMENTS:,} elements")
    numbers = [float(number) for number in re.findall(r"= *(-?\d+\.?\d*)", match[6])]
    quantization = None
    if "PERCHANNEL" in match[6] and shape:
        notes.append("Per-channel scales are not in the log. They were chosen to fit each output's range.")
        quantization = Quantization((1.0,) * shape[0], (0,) * shape[0], 0)
    elif match[6].startswith("DFP") and len(numbers) == 1:
        quantization = Quantization.per_tensor(2.0 ** -np.clip(numbers[0], -100, 100), 0)
    elif len(numbers) == 2:
        if numbers[1] == 0:
            notes.append(f"A scale that prints as 0.000000 was taken as {PRINT_ERROR / 2}.")
        quantization = Quantization.per_tensor(numbers[1] or PRINT_ERROR / 2, int(numbers[0]))
    data = np.zeros(shape, dtype) if match[3] == "1" and dtype != OTHER else None
    return Tensor(f"tensor{match[2]}", dtype, shape, quantization if dtype_named(dtype).is_integer else None, data)
