"""Finds what the other subgraphs of a .tflite file hold. Only the first is read into a graph."""

from collections.abc import Iterable, Iterator
from typing import Any

from ai_edge_litert import schema_py_generated as schema

_TYPES = schema.TensorType
_PLAIN_TYPES = (_TYPES.FLOAT32, _TYPES.FLOAT16, _TYPES.INT32, _TYPES.INT64, _TYPES.BOOL, _TYPES.STRING, _TYPES.RESOURCE)


def _reached(model: Any, operators: Iterable[Any]) -> set[int]:
    """The indices of the subgraphs that these operators call, at any depth."""
    found, pending = set[int](), list(operators)
    while pending:
        operator = pending.pop()
        for options in filter(None, (operator.builtinOptions, operator.builtinOptions2)):
            for key, index in vars(options).items():
                if key.lower().endswith(("subgraph", "subgraphindex")) and index not in found:
                    found.add(index)
                    pending += model.subgraphs[index].operators or ()
    return found


def _is_quantized(subgraph: Any) -> bool:
    return any(tensor.type not in _PLAIN_TYPES for tensor in subgraph.tensors or ())


def calls_quantized(model: Any, operator: Any) -> bool:
    """Whether an operator such as WHILE runs a subgraph with quantized tensors."""
    return any(_is_quantized(model.subgraphs[index]) for index in _reached(model, [operator]))


def left_out(model: Any, notes: list[str]) -> Iterator[str]:
    """Describe the quantized subgraphs that the first never calls, such as other signatures. Float ones get a note."""
    reached = {0, *_reached(model, model.subgraphs[0].operators or ())}
    for index, subgraph in enumerate(model.subgraphs):
        if index not in reached and subgraph.operators:
            name = (subgraph.name or b"").decode(errors="replace")
            described = f"subgraph {index} ({name!r})" if name else f"subgraph {index}"
            if _is_quantized(subgraph):
                yield described
            else:
                notes.append(f"The file also has the float {described}, which was not run.")
