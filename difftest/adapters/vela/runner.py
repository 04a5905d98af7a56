"""Compiles a .tflite model with Vela, unless that was done, and runs its command streams on difftest's emulator."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from difftest.adapters.vela import Vela
from difftest.formats.tflite.compiled import is_compiled, output_shapes
from difftest.npu.ethos_u.model import CompiledModel
from difftest.npu.ethos_u.stream import StreamFault
from difftest.results.errors import Unsupported, UsageError

VELA = Vela(os.environ.get("VELA_PYTHON"))
VERSION = VELA.version


def _compiled(model: bytes, options: dict[str, Any]) -> tuple[CompiledModel, Any, list[str]]:
    """Return the compiled model, the shapes of its outputs, and Vela's reasons for what it left to the CPU."""
    data, reasons = (model, []) if is_compiled(model) else VELA.compile(model, options)
    try:
        return CompiledModel(data), output_shapes(model), reasons
    except UsageError as error:
        raise StreamFault(f"what Vela wrote {error}") from None


def listing(model: bytes, options: dict[str, Any]) -> tuple[list[str], list[Any]]:
    """Return the lines that `difftest lower` prints."""
    compiled, _, reasons = _compiled(model, options)
    return [*compiled.listing(), *reasons], []


def load(model: bytes, options: dict[str, Any], outputs: list[str]) -> Any:
    compiled, shapes, reasons = _compiled(model, options)
    if len(compiled.on_cpu) == len(compiled.graph.nodes):
        raise Unsupported(" ".join(["Vela leaves it all to the CPU.", *reasons[:1]]))

    def run(inputs: dict[str, Any]) -> list[Any]:
        """Run the model, and give each output the source's shape: Vela does not always keep dimensions of 1."""
        results = compiled.run(inputs)
        return [y.reshape(shape) if y.size == np.prod(shape) else y for y, shape in zip(results, shapes)]

    def notes() -> list[str]:
        on_cpu = ", ".join(f"{node.name!r} ({node.label})" for node in compiled.on_cpu)
        fallbacks = [" ".join([f"On the CPU: {on_cpu}.", *reasons])] if on_cpu else []
        return fallbacks + [
            f"The result rests on a rule of the hardware that is assumed, not known: {rule}."
            for rule in compiled.assumptions
        ]

    vars(run).update(kernels=lambda: compiled.kernels, notes=notes)
    return run
