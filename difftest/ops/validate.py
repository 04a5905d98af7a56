"""Checks a graph, and lists everything that is wrong with it."""

from collections.abc import Iterator, Sequence

import msgspec

from difftest.graph import OPAQUE, OTHER, Graph, Node, Tensor, dtype_named
from difftest.graph.validity import Problem, tensor_faults, wiring_problems
from difftest.ops.operator import Invalid
from difftest.ops.table import OPERATORS


def validate(graph: Graph) -> list[Problem]:
    """List the problems of a graph's wiring, nodes and tensors. A valid graph has none."""
    problems = list(wiring_problems(graph))
    if not problems:  # otherwise a node's tensors may not exist
        for node in graph.nodes:
            faults = node_faults(node, graph.inputs_of(node), graph.outputs_of(node))
            problems += [Problem(fault, node=node.name, op=node.op) for fault in faults]
    return problems + [Problem(fault, t.name) for t in graph.tensors.values() for fault in tensor_faults(t)]


def node_faults(node: Node, inputs: Sequence[Tensor], outputs: Sequence[Tensor], shaped: bool = True) -> Iterator[str]:
    """Check a node's inputs, attributes, shapes and types. Each message follows the node's name.

    Pass `shaped=False` if the outputs' shapes are not known yet.
    """
    operator = OPERATORS.get(node.op)
    if node.op == OPAQUE and isinstance(node.attrs.get("name"), str):
        return
    if operator is None:
        yield "is not a known operator"
    elif len(inputs) not in operator.arity:
        yield f"cannot take {len(inputs)} inputs"
    elif node.attrs.keys() != operator.options.keys():
        yield f"needs exactly the attributes {sorted(operator.options)}"
    elif not all(all(tensor.shape) for tensor in inputs):
        yield "reads an empty tensor"
    elif faults := list(_attribute_faults(node)):
        yield from faults
    else:
        if shaped:
            yield from _shape_faults(node, inputs, outputs)
        yield from _type_faults(node, inputs, outputs[0])


def _type_faults(node: Node, inputs: Sequence[Tensor], y: Tensor) -> Iterator[str]:
    x = inputs[0]
    if any(tensor.dtype == OTHER for tensor in (*inputs, y)):
        yield "has a tensor of a type that only opaque nodes take"
    if node.op == "quantize" and y.quantization is None:
        yield "needs a quantized output"
    if node.op == "dequantize" and not (x.quantization and y.is_float):
        yield "needs a quantized input and a float output"
    if node.op == "select" and inputs[2].dtype != "bool":
        yield "needs a bool condition"
    if node.op == "arg_max" and (y.quantization or y.dtype not in ("int32", "int64")):
        yield "gives a plain int32 or int64"
    if node.op == "cast" and not casts_exactly(x.dtype, y.dtype):
        yield "needs an output type that holds every input value"


def casts_exactly(source: str, result: str) -> bool:
    """Whether a cast between the types of these names keeps every value, up to float32's rounding."""
    before, after = dtype_named(source), dtype_named(result)
    if before.is_integer and after.is_integer:
        return after.lowest <= before.lowest and before.highest <= after.highest
    return result in ("float32", "float64") and source != "float64"


def _attribute_faults(node: Node) -> Iterator[str]:
    for name, option in OPERATORS[node.op].options.items():
        try:
            msgspec.convert(node.attrs[name], option.type)
        except msgspec.ValidationError as error:
            yield f"attribute {name}: {error}"


def _shape_faults(node: Node, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Iterator[str]:
    try:
        shapes = OPERATORS[node.op].shapes(node.attrs, *(tensor.shape for tensor in inputs))
    except Invalid as error:
        yield str(error)
        return
    declared = [tensor.shape for tensor in outputs]
    if list(shapes) != declared:
        yield f"gives the shapes {[list(s) for s in shapes]}, not {[list(s) for s in declared]}"
