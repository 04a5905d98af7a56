"""Varies a case a little. A fixed bug often lives on in a sibling operator, type or opset."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
from numpy.random import Generator

from difftest.edit.axes import with_span
from difftest.edit.encodings import reencoded, retyped
from difftest.edit.refit import refitted
from difftest.edit.sources import sources, with_values
from difftest.formats.spelling import GRAPH_FLAGS, NODE_FLAGS, OPSETS
from difftest.formats.tflite.rules import KEEPS_PARAMETERS, fixed_parameters, is_portable
from difftest.generators import numbers
from difftest.generators.builder import CHANNELS, MAX_ELEMENTS, Builder
from difftest.generators.choices import Choices
from difftest.generators.config import GeneratorConfig
from difftest.generators.strategies import draw_case, grow
from difftest.generators.style import Style
from difftest.graph import INTEGER_RANGE, Array, Case, Graph, Node, Tensor
from difftest.ops import OPERATORS, conv, evaluate, validate
from difftest.ops.evaluate import stays_in_domain
from difftest.ops.operator import ACTIVATION_RANGE
from difftest.ops.table import POSITIVE_OPERAND

_FAMILIES = [
    family.split()
    for family in (
        "conv_2d depthwise_conv_2d transpose_conv fully_connected batch_matmul",
        "average_pool_2d max_pool_2d",
        "add sub mul minimum maximum squared_difference prelu",
        "quantize relu relu6 clip leaky_relu logistic tanh hard_swish gelu abs",
        "softmax log_softmax",
        "mean sum reduce_max reduce_min",
        "resize_bilinear resize_nearest_neighbor",
        "reshape transpose slice strided_slice gather tile pad mirror_pad split unpack concatenation pack",
        "depth_to_space space_to_depth",
    )
]
_VALUES: dict[str, Sequence[Any]] = {
    "activation": ("none", *ACTIVATION_RANGE),
    "padding": ("valid", "same"),
    **dict.fromkeys(("stride", "dilation", "kernel"), ((1, 1), (2, 2), (1, 2), (3, 1), (3, 3))),
    **dict.fromkeys(("keep_dims", "ceil_mode", "count_padding", "approximate"), (False, True)),
}

Mutation = Callable[[Choices, Generator, Case, GeneratorConfig], Case | None]


def family_of(op: str) -> list[str]:
    return next((family for family in _FAMILIES if op in family), [op])


def _with_node(case: Case, old: Node, new: Node, *tensors: Tensor) -> Case | None:
    return refitted(Case(case.graph.with_node(old, new).with_tensors(*tensors), case.inputs))


def _respell(choose: Choices, rng: Generator, case: Case, config: GeneratorConfig) -> Case | None:
    spelling, node = case.graph.spelling, choose.pick(case.graph.nodes)
    if choose.chance(0.3):
        return _with_node(case, node, replace(node, spelling=node.spelling ^ {choose.pick(list(NODE_FLAGS))}))
    if choose.chance(0.4):
        spelling = replace(spelling, flags=spelling.flags ^ {choose.pick(list(GRAPH_FLAGS))})
    return Case(replace(case.graph, spelling=replace(spelling, opset=choose.pick(OPSETS))), case.inputs)


def _retype(choose: Choices, rng: Generator, case: Case, config: GeneratorConfig) -> Case | None:
    dtype: str = choose.pick(config.types)
    dtype = dtype.replace("uint16", "int16") if is_portable(case.graph) else dtype
    return retyped(case, dict.fromkeys({"int8", "uint8", "int16", "uint16"} - {dtype}, dtype))


def _rescale(choose: Choices, rng: Generator, case: Case, config: GeneratorConfig) -> Case | None:
    tensor = choose.pick(list(case.graph.tensors.values()))
    if not (q := tensor.quantization) or tensor.dtype in ("int32", "int64"):
        return None
    moves = tensor.data is None and tensor.dtype != "int16" and choose.chance(0.5)
    zero_points = rng.integers(*INTEGER_RANGE[tensor.dtype], len(q.scale), endpoint=True) if moves else None
    return reencoded(case, tensor, q.holding(np.array(q.scale) * numbers.log_uniform(rng, 0.4, 2.5), zero_points))


def _change_option(choose: Choices, rng: Generator, case: Case, config: GeneratorConfig) -> Case | None:
    node = choose.pick(case.graph.nodes)
    if not (names := [name for name in _VALUES if name in node.attrs]):
        return None
    name = choose.pick(names)
    return _with_node(case, node, node.with_attrs(**{name: choose.pick(_VALUES[name])}))


def _swap_operator(choose: Choices, rng: Generator, case: Case, config: GeneratorConfig) -> Case | None:
    """For one that takes the same operands. The output's parameters follow TFLite's rules if they did before."""
    node = choose.pick(case.graph.nodes)
    op, x, y = choose.pick(family_of(node.op)), case.graph.tensors[node.inputs[0]], case.graph.tensors[node.name]
    attrs = {name: node.attrs.get(name, option.default) for name, option in OPERATORS[op].options.items()}
    if op in conv.OPERATORS or None in attrs.values() or len(node.inputs) not in OPERATORS[op].arity:
        return None
    if y.quantization and is_portable(case.graph):
        kept = x.quantization if op in KEEPS_PARAMETERS else None
        y = replace(y, quantization=kept or fixed_parameters(op, y.dtype) or y.quantization)
    return _with_node(case, node, replace(node, op=op, attrs=attrs), y) if len(node.outputs) == 1 else None


def _stretch(choose: Choices, rng: Generator, case: Case, config: GeneratorConfig) -> Case | None:
    tensor = choose.pick(sources(case))
    if not tensor.shape:
        return None
    axis = choose.integer(0, len(tensor.shape) - 1)
    length = choose.pick((*CHANNELS, tensor.shape[axis] + 1, 2 * tensor.shape[axis]))
    return next(with_span(case, (tensor.name, axis), 0, length), None)


def _new_constant(choose: Choices, rng: Generator, case: Case, config: GeneratorConfig) -> Case | None:
    tensor = choose.pick(sources(case))
    if tensor.data is None or not tensor.quantization or tensor.dtype in ("int32", "int64"):
        return None
    return with_values(case, tensor, np.maximum(numbers.samples(rng, tensor)[:1], 1 + INTEGER_RANGE[tensor.dtype][0]))


def _put_in_front(choose: Choices, rng: Generator, case: Case, config: GeneratorConfig) -> Case | None:
    """A node that leaves an input as it is, but that an optimizer may merge with what follows."""
    graph, x = case.graph, case.graph.tensors[choose.pick(case.graph.inputs)]
    rank, source = len(x.shape), replace(x, name=f"{x.name}_source")
    if not (x.quantization and rank) or source.name in graph.tensors:
        return None
    neighbours: dict[str, dict[str, Any]] = {
        "quantize": {},
        "reshape": {"shape": x.shape},
        "transpose": {"permutation": tuple(range(rank))},
        "pad": {"pads": ((0, 0),) * rank},
        "concatenation": {"axis": rank - 1},
    }
    op = choose.pick(list(neighbours))
    nodes = (Node(op, (source.name,), (x.name,), neighbours[op]), *graph.nodes)
    return Case.fed(graph.with_tensors(source).window(nodes), {**case.inputs, source.name: case.inputs[x.name]})


_MUTATIONS: tuple[Mutation, ...] = (
    *(_respell, _retype, _rescale, _change_option, _swap_operator, _new_constant, _put_in_front),
    *(_stretch, _stretch),
)


def _resampled(rng: Generator, case: Case) -> Case:
    """The first sample is the case's own last one. Where not any value will do, the others are that, shuffled."""
    free = POSITIVE_OPERAND.keys().isdisjoint(case.graph.ops)

    def samples(tensor: Tensor, own: Array) -> Array:
        if free and (tensor.quantization or tensor.is_float):
            return np.concatenate([own, numbers.samples(rng, tensor)[[0, 2, 3]]])
        shuffled = (rng.permutation(own.ravel()).reshape(own.shape) for _ in range(numbers.SAMPLES - 1))
        return np.concatenate([own, *shuffled])

    return Case(case.graph, {name: samples(case.graph.tensors[name], x[-1:]) for name, x in case.inputs.items()})


def _is_well_formed(graph: Graph, largest: int) -> bool:
    return all(prod(tensor.shape) <= largest for tensor in graph.tensors.values()) and not validate(graph)


def _stays_in_range(case: Case) -> bool:
    return stays_in_domain(case, margin=2) and all(np.isfinite(array).all() for array in evaluate(case).values())


def draw_sibling(choose: Choices, original: Case, config: GeneratorConfig, ops: Sequence[str]) -> Case | None:
    """None when the changes did not give a valid case within the config's operators and sizes."""
    rng, allowed, portable = (
        np.random.default_rng(choose.seed()),
        set(config.ops or OPERATORS),
        is_portable(original.graph),
    )
    if choose.chance(0.2):
        return _relative(choose, original, config, portable)
    largest = max(MAX_ELEMENTS, *(2 * prod(tensor.shape) for tensor in original.graph.tensors.values()))
    case = original
    with np.errstate(all="ignore"):
        for _ in range(choose.integer(1, 4)):
            changed = choose.pick(_MUTATIONS)(choose, rng, case, config)
            if changed and _is_well_formed(changed.graph, largest) and (is_portable(changed.graph) or not portable):
                case = changed
        case = _resampled(rng, case)
        if not (
            allowed.issuperset(case.graph.ops) and len(case.graph.nodes) <= config.size[1] and _stays_in_range(case)
        ):
            return None
    size = min(config.size[1], max(config.size[0], len(case.graph.nodes) + choose.chance(0.25)))
    return case if size == len(case.graph.nodes) else _extended(choose, case, ops, size, portable)


def _relative(choose: Choices, original: Case, config: GeneratorConfig, portable: bool) -> Case | None:
    """A new graph from the same families of operators, spelled in the same way."""
    ops = [op for own in original.graph.ops for op in (own, own, *family_of(own)) if not config.ops or op in config.ops]
    if not ops:
        return None
    size = min(config.size[1], max(config.size[0], len(original.graph.nodes)))
    near = GeneratorConfig(
        size=(size, size), ops=tuple(ops), types=config.types, portable=float(portable), extreme=config.extreme
    )
    case = draw_case(choose, near, ops)
    return Case(replace(case.graph, spelling=original.graph.spelling, settings=original.graph.settings), case.inputs)


def _extended(choose: Choices, case: Case, ops: Sequence[str], size: int, portable: bool) -> Case | None:
    quantized = [tensor for tensor in case.graph.tensors.values() if tensor.quantization and tensor.data is None]
    if any(t.dtype == "float16" or (t.quantization and t.quantization.half) for t in case.graph.tensors.values()):
        return None
    dtype = next((t.storage for t in quantized if t.dtype != "int32"), "int8")
    builder = Builder(choose, Style(portable, dtype, [dtype]))
    builder.adopt(case)
    grow(builder, ops, size)
    extended = builder.case(case.graph.spelling)
    return Case(replace(extended.graph, settings=case.graph.settings), extended.inputs)
