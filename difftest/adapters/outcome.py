"""What a target did with a case."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from difftest.graph import OPAQUE, Array, Case, Tensor, Values
from difftest.results.status import Kind, Status


@dataclass(frozen=True)
class Outcome:
    """What a target did with one case, before the oracle has looked at it."""

    status: Status | Kind
    outputs: Values = field(default_factory=dict)
    message: str = ""

    stage: str = "run"
    """Where a failure came: "compile" or "run"."""

    log: str = ""
    """The end of what the worker printed, after a failure."""

    kernels: tuple[str, ...] = ()
    """What the runtime ran, if it was asked and can tell."""

    notes: tuple[str, ...] = ()
    """What a reader of the result must know: nodes that fell back to the CPU, and assumptions."""

    on_cpu: tuple[str, ...] = ()
    """The operators of the nodes that fell back to the CPU."""

    board_log: str = ""
    """What a board's `log_command` printed after a failure."""

    unredacted_titles: tuple[str, ...] = field(default=(), repr=False)
    """The titles that older findings have for this failure, made before redaction. They may hold secrets."""


def outcome_of(case: Case, results: list[Array], reply: Mapping[str, Any] | None = None) -> Outcome:
    """Turn the arrays that a target gave into an outcome.

    An output of the wrong shape or type is a wrong result with no values to judge. Where difftest does not derive
    the shape and type itself, such an output is only left out, and noted.
    """
    graph, names = case.graph, case.graph.outputs
    if len(results) != len(names) * case.samples:
        return Outcome(Kind.MISMATCH, message=f"gave {len(results) // case.samples} outputs, not {len(names)}")
    outputs, left_out = {}, []
    for position, name in enumerate(names):
        tensor, samples = graph.tensors[name], results[position :: len(names)]
        if not (fault := _fault(tensor, samples)):
            outputs[name] = np.array(samples, tensor.storage)
        elif name in graph.producers and graph.producers[name].op != OPAQUE and name not in graph.dynamic_tensors:
            return Outcome(Kind.MISMATCH, message=fault)
        else:
            left_out.append(f"The {fault}, so it was not compared.")
    kernels, notes, on_cpu = (tuple((reply or {}).get(key, ())) for key in ("kernels", "notes", "on_cpu"))
    return Outcome(Status.RAN, outputs, kernels=kernels, notes=(*notes, *left_out), on_cpu=on_cpu)


def _fault(tensor: Tensor, samples: list[Array]) -> str:
    """Say what is wrong with an output's type or shape. A board may write in either byte order."""
    dtype = np.dtype(tensor.storage)
    for result in samples:
        if result.dtype != dtype and result.dtype.newbyteorder() != dtype:
            return f"output {tensor.name!r} has type {result.dtype}, not {tensor.dtype}"
        if result.shape != tensor.shape:
            return f"output {tensor.name!r} has shape {list(result.shape)}, not {list(tensor.shape)}"
    return ""
