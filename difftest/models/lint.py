"""Lists every problem of a model that shows without running it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from difftest.features import multiplier
from difftest.formats import PORTABLE, format_of
from difftest.formats.constraints import has_accumulator_scale
from difftest.formats.model import Model
from difftest.graph import OPAQUE, Graph, Node, Tensor
from difftest.graph.validity import Problem
from difftest.models.scope import is_weight_only
from difftest.ops import conv, operator_of, validate
from difftest.ops.operator import Rescaling

_SHARED_AT_LEAST = 4
"""The fewest layers that must share a range for it to look like a placeholder."""


def lint(model: Model) -> list[Problem]:
    """The model's problems, errors first. An error makes the model invalid; a warning is legal, but suspect."""
    graph, format = model.graph, format_of(model)
    faults = validate(graph)
    problems = [*model.problems, *(_placed(graph, fault) for fault in faults)]
    faulty = {name for fault in faults for name in (fault.tensor, fault.node)}
    for node in graph.nodes:
        names = node.inputs + node.outputs
        if node.op == OPAQUE or not faulty.isdisjoint(names) or not all(name in graph.tensors for name in names):
            continue
        for tensor, rule in format.constraints.violations(graph, node):
            problems.append(Problem(f"in {format.title}, {rule}", tensor.name, node.name, node.op))
        for tensor, risk in _risks(model, node):
            problems.append(Problem(risk, tensor.name, node.name, node.op, "warning"))
    if not format.constraints.positive_scales:
        problems += [_placed(graph, problem) for problem in _negative_scales(graph)]
    problems += _placeholder_range(graph)
    return sorted(dict.fromkeys(problems), key=lambda problem: problem.severity)


def _placed(graph: Graph, problem: Problem) -> Problem:
    """Assign a tensor's problem to the node that writes the tensor, or else to the first that reads it."""
    if problem.node or problem.tensor is None:
        return problem
    node = graph.producers.get(problem.tensor) or next(iter(graph.consumers.get(problem.tensor, ())), None)
    return replace(problem, node=node.name, op=node.label) if node else problem


def _negative_scales(graph: Graph) -> Iterator[Problem]:
    """Warn of negative scales, except in weight-only weights, where quantizers write them on purpose."""
    for tensor in graph.tensors.values():
        if tensor.quantization and min(tensor.quantization.scale, default=0) < 0:
            if tensor.data is not None and all(is_weight_only(graph, node) for node in graph.consumers[tensor.name]):
                continue
            yield Problem("has a negative scale, on which runtimes disagree", tensor.name, severity="warning")


def _risks(model: Model, node: Node) -> Iterator[tuple[Tensor, str]]:
    """What is legal in a quantized node but likely to go wrong, each with the tensor concerned."""
    inputs, y = model.graph.inputs_of(node), model.graph.tensors[node.name]
    operator, format = operator_of(node), format_of(model)
    scaled = inputs[:2] if operator.rescaling is Rescaling.PRODUCT else inputs[:1]
    if not all(tensor.quantization for tensor in (*scaled, y)) or y.dtype == "int32":
        return
    if (factor := multiplier(node, inputs, y)) is not None:
        if factor >= 256:
            yield y, f"the rescale multiplier is {factor:.3g}: from 256 on, kernels overflow or refuse"
        elif factor < 2.0**-32:
            yield y, f"the rescale multiplier is {factor:.3g}: below 2^-32, kernels give zero or refuse"
    if not operator.has_weights:
        return
    x, weights, *bias = inputs
    may_have_own_scale = bias and bias[0].quantization and not format.constraints.accumulator_bias_scale
    if may_have_own_scale and not has_accumulator_scale(*inputs):
        yield bias[0], "the bias's scale is not input scale times weight scale, which fused kernels assume"
    if weights.data is None:
        return
    if x.storage in ("int8", "uint8"):
        largest_input = np.max(np.abs(np.subtract.outer(x.type.range, np.ravel(x.zero_point))))
        rows = np.moveaxis(np.abs(weights.data.astype(np.int32) - weights.zero_point), conv.weight_axis(node), 0)
        worst = rows.reshape(len(rows), -1).sum(axis=1, dtype=np.int64) * largest_input
        worst = worst + sum(np.abs(b.data.astype(np.int64)) for b in bias if b.quantization and b.data is not None)
        if worst.max() >= 2**31:
            yield weights, f"the accumulator can reach {worst.max():,}, which overflows int32"
    if format.constraints.symmetric_int8_weights and weights.dtype == "int8" and weights.data.min() < -127:
        yield weights, f"holds -128, which {format.title}'s specification excludes from int8 weights"


def _is_calibrated(node: Node, y: Tensor) -> bool:
    """Whether a node's output has one valid range that calibration chose, not one that is copied or prescribed."""
    q = y.quantization
    if q is None or operator_of(node).keeps_parameters or operator_of(node).on_stored_values:
        return False
    if y.dtype not in ("int8", "uint8", "int16", "uint16"):
        return False
    per_tensor = q.axis is None and len(q.scale) == len(q.zero_point) == 1
    return per_tensor and q != PORTABLE.fixed_parameters(node.op, y.dtype) and q.scale[0] > 0


def _placeholder_range(graph: Graph) -> Iterator[Problem]:
    """Warn if most layers share one range, which suggests that the model was never calibrated.

    Calibration gives nearly every tensor its own range. Only relu6's [0, 6] rightly recurs, and never on all layers.
    """
    free = [(node, y) for node in graph.nodes for y in graph.outputs_of(node) if _is_calibrated(node, y)]
    for encoding, count in Counter((y.dtype, y.quantization) for _, y in free).most_common(1):
        node, tensor = [(node, y) for node, y in free if (y.dtype, y.quantization) == encoding][-1]
        low, high = tensor.real(np.array(tensor.type.range))
        relu6 = low == 0 and abs(high - 6) < 0.01
        last_shares = tensor is free[-1][1] and node.op != "relu6" and node.attrs.get("activation") != "relu6"
        if count >= _SHARED_AT_LEAST and count > len(free) / 2 and (last_shares or not relu6):
            message = (
                f"{count} of {len(free)} layers, this one included, share the range [{low:.4g}, {high:.4g}]. "
                "That looks like a placeholder range, not a calibrated one, and would ruin accuracy"
            )
            yield Problem(message, tensor.name, node.name, node.label, "warning")
