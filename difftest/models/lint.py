"""Every problem of a model, in one pass."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from difftest.features import multiplier
from difftest.formats import PORTABLE
from difftest.formats.model import Model
from difftest.formats.tflite import rules
from difftest.graph import INTEGER_RANGE, OPAQUE, Graph, Node, Tensor
from difftest.graph.validity import Problem
from difftest.models.scope import is_weight_only
from difftest.ops import conv, validate

_SHARED_AT_LEAST = 4


def lint(model: Model) -> list[Problem]:
    """Errors first. An error makes the model invalid; a warning is legal, but suspect."""
    graph, faults = model.graph, validate(model.graph)
    problems = [*model.problems, *(_placed(graph, fault) for fault in faults)]
    faulty = {name for fault in faults for name in (fault.tensor, fault.node)}
    for node in graph.nodes:
        names = node.inputs + node.outputs
        if node.op == OPAQUE or not faulty.isdisjoint(names) or not all(name in graph.tensors for name in names):
            continue
        if model.format == "tflite":
            problems += [
                Problem(f"in TFLite, {rule}", t.name, node.name, node.op)
                for t, rule in PORTABLE.violations(graph, node)
            ]
        problems += [Problem(text, t.name, node.name, node.op, "warning") for t, text in _risks(model, node)]
    problems += [_placed(graph, problem) for problem in _negative_scales(model)]
    problems += _placeholder_range(graph)
    return sorted(dict.fromkeys(problems), key=lambda problem: problem.severity)


def _placed(graph: Graph, problem: Problem) -> Problem:
    """A tensor's problem belongs to the node that writes it, or else to the first that reads it."""
    if problem.node or problem.tensor is None:
        return problem
    node = graph.producers.get(problem.tensor) or next(iter(graph.consumers.get(problem.tensor, ())), None)
    return replace(problem, node=node.name, op=node.label) if node else problem


def _negative_scales(model: Model) -> Iterator[Problem]:
    """Weight-only quantizers write them on purpose, and such weights are only dequantized."""
    graph = model.graph
    for tensor in graph.tensors.values() if model.format != "tflite" else ():
        if tensor.quantization and min(tensor.quantization.scale, default=0) < 0:
            if tensor.data is not None and all(is_weight_only(graph, node) for node in graph.consumers[tensor.name]):
                continue
            yield Problem("has a negative scale, on which runtimes disagree", tensor.name, severity="warning")


def _risks(model: Model, node: Node) -> Iterator[tuple[Tensor, str]]:
    inputs, y = model.graph.inputs_of(node), model.graph.tensors[node.name]
    x, weighted = inputs[0], node.op in conv.WEIGHTED
    factors = inputs[:2] if node.op in (*conv.OPERATORS, "mul") else []
    if not all(tensor.quantization for tensor in (x, y, *factors)) or y.dtype == "int32":
        return
    if (factor := multiplier(node, inputs, y)) is not None:
        if factor >= 256:
            yield y, f"the rescale multiplier is {factor:.3g}: from 256 on, kernels overflow or refuse"
        elif factor < 2.0**-32:
            yield y, f"the rescale multiplier is {factor:.3g}: below 2^-32, kernels give zero or refuse"
    if not weighted:
        return
    weights, bias = inputs[1], inputs[2:]
    if bias and bias[0].quantization and model.format != "tflite" and not rules.has_accumulator_scale(*inputs):
        yield bias[0], "the bias's scale is not input scale times weight scale, which fused kernels assume"
    if weights.data is not None and x.storage in ("int8", "uint8"):
        reach = np.max(np.abs(np.subtract.outer(INTEGER_RANGE[x.dtype], np.ravel(x.zero_point))))
        rows = np.moveaxis(np.abs(weights.data.astype(np.int32) - weights.zero_point), conv.weight_axis(node), 0)
        worst = rows.reshape(len(rows), -1).sum(axis=1, dtype=np.int64) * reach
        worst = worst + sum(np.abs(b.data.astype(np.int64)) for b in bias if b.quantization and b.data is not None)
        if worst.max() >= 2**31:
            yield weights, f"the accumulator can reach {worst.max():,}, which overflows int32"
    if model.format == "tflite" and weights.dtype == "int8" and weights.data is not None and weights.data.min() < -127:
        yield weights, "holds -128, which TFLite's specification excludes from int8 weights"


def _placeholder_range(graph: Graph) -> Iterator[Problem]:
    """Calibration gives nearly every tensor its own range. Only [0, 6] recurs by right, and never on all of them."""
    free = [
        (node, y)
        for node in graph.nodes
        for y in graph.outputs_of(node)
        if node.op not in rules.KEEPS_PARAMETERS
        and node.op != "cast"
        and y.dtype in ("int8", "uint8", "int16", "uint16")
        if y.quantization
        and len(y.quantization.scale) == len(y.quantization.zero_point) == 1
        and y.quantization.axis is None
        if y.quantization != rules.fixed_parameters(node.op, y.dtype) and y.quantization.scale[0] > 0
    ]
    for encoding, count in Counter((y.dtype, y.quantization) for _, y in free).most_common(1):
        node, tensor = [(node, y) for node, y in free if (y.dtype, y.quantization) == encoding][-1]
        low, high = tensor.real(np.array(INTEGER_RANGE[tensor.dtype]))
        relu6 = low == 0 and abs(high - 6) < 0.01
        last_shares = tensor is free[-1][1] and node.op != "relu6" and node.attrs.get("activation") != "relu6"
        if count >= _SHARED_AT_LEAST and count > len(free) / 2 and (last_shares or not relu6):
            message = (
                f"{count} of {len(free)} layers, this one included, share the range [{low:.4g}, {high:.4g}]. "
                "That looks like a placeholder range, not a calibrated one, and would ruin accuracy"
            )
            yield Problem(message, tensor.name, node.name, node.label, "warning")
