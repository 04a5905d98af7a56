"""Makes siblings of a case on which an explanation is put to the test: the same nodes, with other numbers."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from math import prod

import numpy as np

from difftest.edit.axes import with_span
from difftest.edit.encodings import at_accumulator_scale, biased_operands, has_bias_type, reencoded
from difftest.edit.refit import refitted
from difftest.edit.sources import sources, values_of, with_values
from difftest.formats import PORTABLE
from difftest.formats.constraints import has_accumulator_scale
from difftest.graph import Array, Case, Graph, Tensor
from difftest.ops import operator_of, validate
from difftest.ops.evaluate import stays_in_domain

_TRIES, _FAR_SIBLINGS, _FAR_STEPS = 40, 6, 48
_MOST_GROWN_LENGTH, _MOST_GROWN_ELEMENTS = 8, 256


def with_more_inputs(case: Case, rng: np.random.Generator, count: int) -> Case:
    """Return the case with about `count` more samples: some near its last one, and some from all over the range."""
    graph = case.graph
    fresh = {name: _fresh(rng, graph.tensors[name], values[-1:], count) for name, values in case.inputs.items()}
    drawn = Case(graph, fresh)
    kept = list(range(count))
    if not stays_in_domain(drawn):
        kept = [sample for sample in kept if stays_in_domain(drawn.sample(sample))]
    return Case(graph, {name: np.concatenate([values, fresh[name][kept]]) for name, values in case.inputs.items()})


def _fresh(rng: np.random.Generator, x: Tensor, like: Array, count: int) -> Array:
    """Draw samples whose sizes are spread over several powers of two, since any one size may saturate the result."""
    shape, real = (count, *x.shape), x.real(like)
    if not (x.is_float or x.quantization):
        return rng.integers(like.min(), like.max(), shape, endpoint=True).astype(like.dtype)
    reach = 4 * (np.abs(real).max() or 1.0) if x.is_float else x.type.span * x.step
    sizes = 2.0 ** -rng.uniform(0, 1 + x.type.bits * 0.75 if x.quantization else 8, (count, *[1] * len(x.shape)))
    drawn = rng.uniform(-1, 1, shape) * reach * sizes
    drawn[::4] = (real * rng.uniform(0, 2, shape))[::4]
    drawn[1] = 0
    return x.store(drawn)


def variations(case: Case, rng: np.random.Generator) -> Iterator[Case]:
    """Yield valid siblings with other scales, zero points and constants. Every second one has longer axes too.

    Later ones stay closer to the case, for a failure that needs its numbers nearly as they are. A portable case gives
    portable siblings.
    """
    is_portable, count = PORTABLE.allows(case.graph), 0
    for _ in range(_TRIES):
        spread = 1 if count < _FAR_SIBLINGS else 0.1
        sibling = _grown(case, rng) if count % 2 == 0 else case
        sibling = _with_other_parameters(sibling, rng, spread, is_portable)
        sibling = _with_other_constants(sibling, rng, spread, anew=spread == 1 and count % 3 != 2)
        if validate(sibling.graph) or not stays_in_domain(sibling):
            continue
        if not is_portable or PORTABLE.allows(sibling.graph):
            count += 1
            yield sibling


def _grown(case: Case, rng: np.random.Generator) -> Case:
    """Lengthen some axes, and change the sizes of windows and resizes. A minimized case is too small to tell."""
    for node in case.graph.nodes:
        if "size" in node.attrs:
            larger = node.with_attrs(size=tuple(length + int(rng.integers(3)) for length in node.attrs["size"]))
            case = refitted(Case(case.graph.with_node(node, larger), case.inputs)) or case
    for position, name in product(range(len(case.graph.nodes)), ("kernel", "stride", "dilation")):
        node = case.graph.nodes[position]
        if max(node.attrs.get(name, (1,))) > 1:
            other = node.with_attrs(**{name: tuple(int(length) for length in rng.integers(2, 5, 2))})
            changed = refitted(Case(case.graph.with_node(node, other), case.inputs))
            case = changed if changed and not validate(changed.graph) else case
    for tensor in sources(case):
        for axis in range(len(tensor.shape)):
            length = case.graph.tensors[tensor.name].shape[axis]
            if length <= _MOST_GROWN_LENGTH and rng.random() < 0.5:
                longer = with_span(case, (tensor.name, axis), 0, length + int(rng.integers(1, 4)))
                case = next((each for each in longer if each and _is_small(each) and not validate(each.graph)), case)
    return case


def _is_small(case: Case) -> bool:
    return all(prod(tensor.shape) <= _MOST_GROWN_ELEMENTS for tensor in case.graph.tensors.values())


def _with_other_parameters(case: Case, rng: np.random.Generator, spread: float, is_portable: bool) -> Case:
    """Scales change by less than a factor of two, so that a failure which needs an extreme one tends to stay.

    For the same reason zero points of 0 stay in half of the siblings, and a bias's scale keeps its ratio to the sum's.
    """
    graph = case.graph
    done = [
        graph.tensors[node.name]
        for node in graph.nodes
        if is_portable and PORTABLE.fixed_parameters(node.op, graph.tensors[node.name].dtype)
    ]
    weights = [graph.tensors[node.inputs[1]] for node in graph.nodes if operator_of(node).has_weights]
    keeps_zeros = rng.random() < 0.5
    for tensor in graph.tensors.values():
        quantization = tensor.quantization
        if not quantization or has_bias_type(tensor) or any(map(tensor.same_encoding, done)):
            continue
        done.append(tensor)
        scales = np.array(quantization.scale) * 2 ** (spread * rng.uniform(-0.7, 0.7, len(quantization.scale)))
        zero_points = np.array(quantization.zero_point)
        stays_symmetric = keeps_zeros or tensor.type.bits != 8 or any(map(tensor.same_encoding, weights))
        if zero_points.any() or not stays_symmetric:
            zero_points = tensor.clamp(zero_points + np.rint(spread * rng.integers(-8, 9, len(zero_points))))
        case = reencoded(case, case.graph.tensors[tensor.name], quantization.holding(scales, zero_points))
    return _with_biases_following(graph, case)


def _with_biases_following(before: Graph, case: Case) -> Case:
    """Rescale each bias with a scale of its own by the factor by which its node's sum has been rescaled."""
    for operands in biased_operands(before):
        bias = operands[2]
        old = at_accumulator_scale(*operands)
        new = at_accumulator_scale(*(case.graph.tensors[each.name] for each in operands))
        if old and new and bias.quantization and not has_accumulator_scale(*operands):
            factors = np.resize(np.ravel(new.scale / old.scale), len(bias.quantization.scale))
            rescaled = replace(bias, quantization=bias.quantization.holding(factors * bias.quantization.scale))
            case = Case(case.graph.with_tensors(rescaled), case.inputs)
    return case


def _with_other_constants(case: Case, rng: np.random.Generator, spread: float, anew: bool) -> Case:
    """Constants keep their rough size, and move by a few steps besides.

    With `anew`, they move much further. Minimizing has made most of them zero, which lets wrong edits fit.
    """
    for tensor in sources(case):
        if tensor.data is not None and (tensor.is_float or tensor.quantization):
            values = values_of(case, tensor)
            real = tensor.real(values) * 2 ** (spread * rng.uniform(-0.7, 0.7, values.shape))
            if tensor.quantization:
                reach = min(tensor.type.span // 4, _FAR_STEPS) if anew else 3
                real += spread * rng.integers(-reach, reach + 1, values.shape) * tensor.scale
            case = with_values(case, tensor, tensor.store(real))
    return case
