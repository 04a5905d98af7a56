"""Judges a model that Vela has already compiled, by the source model that it was made from."""

from collections.abc import Callable
from dataclasses import replace
from math import prod
from pathlib import Path

import numpy as np
from msgspec import structs

from difftest.adapters.selection import SelectedTarget, select
from difftest.execution.prepared import PreparedCase
from difftest.execution.tester import Tester
from difftest.formats.model import Shapes
from difftest.formats.tensors import reading
from difftest.graph import Graph
from difftest.models.loading import load_model
from difftest.results.errors import Unsupported, UsageError
from difftest.results.status import Status
from difftest.runs.coverage import Coverage
from difftest.triage.pipeline import Triage


def compiled_bytes(path: Path) -> bytes | None:
    """The file's content, if Vela wrote it."""
    if path.suffix.lower() != ".tflite" or not path.is_file():
        return None
    from difftest.formats.tflite.compiled import is_compiled

    with reading(path):
        data = path.read_bytes()
    return data if is_compiled(data) else None


def source_of(path: Path) -> Path:
    source = path.with_stem(path.stem.removesuffix("_vela"))
    if source == path or not source.is_file():
        beside = "" if source == path else f"put {source.name} beside it, or "
        raise UsageError(f"{path} was compiled by Vela, and only its source says what is right: {beside}give --source")
    return source


def require_same_edges(path: Path, source: Graph) -> None:
    def edges(graph: Graph) -> list[list[tuple[str, int]]]:
        tensors = ([graph.tensors.get(name) for name in names] for names in (graph.inputs, graph.outputs))
        return [[(t.dtype, prod(t.shape)) for t in side if t] for side in tensors]

    if edges(load_model(path, Shapes(), 0).graph) != edges(source):
        raise UsageError(f"{path} has other inputs or outputs than its source model")


def target_for(data: bytes) -> SelectedTarget:
    """The built-in target of the file's product, set to its accelerator."""
    (choice,) = select(Path.cwd(), ["ethos-u55"])  # says so if Vela's tables are not installed
    from difftest.npu.ethos_u.model import CompiledModel
    from difftest.npu.ethos_u.stream import StreamFault

    try:
        accelerator = CompiledModel(data).accelerator
    except (Unsupported, StreamFault) as reason:
        raise UsageError(f"the compiled model cannot be read: {reason}") from None
    product = (accelerator or "ethos-u55").split("-")[1]
    definition = structs.replace(choice.target.definition, product=product, accelerator=accelerator)
    return replace(choice, target=replace(choice.target, name=f"ethos-{product}", definition=definition))


def judge_compiled(
    tester: Tester, data: bytes, source: PreparedCase, triage: Triage, origin: str, inspect: Callable[[], Coverage]
) -> Coverage:
    """Only its outputs can be seen, so to pass they must also equal those of a fresh compile that passes."""
    result, nodes = tester.run_and_judge(PreparedCase(source.case, {"tflite": data})), len(source.case.graph.nodes)
    notes = list(result.outcome.notes)
    if result.kind:
        filed = triage.handle(tester, result, origin)
        return Coverage(Status.FAILED if filed else Status.UNDECIDED, nodes, notes=notes)
    if result.verdict is None:
        return Coverage(Status.UNSUPPORTED, nodes, reason=result.outcome.message)
    if result.verdict.tight and nodes == 1:
        return Coverage(Status.PASSED, nodes, tight_nodes=nodes, notes=notes)
    fresh, coverage = tester.run(source).outcome.outputs, inspect()
    if fresh and all(np.array_equal(y, fresh[name]) for name, y in result.outcome.outputs.items()):
        return coverage
    reason = (
        "its outputs lie within their bounds, but differ from those of a fresh compile, so its layers are not known"
    )
    return Coverage(Status.UNDECIDED, nodes, reason=reason, notes=notes)
