"""Judges a model that Vela has already compiled, by the source model that it was made from."""

from collections.abc import Callable, Sequence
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
    """Return the file's content if Vela wrote it, or else None."""
    if path.suffix.lower() != ".tflite" or not path.is_file():
        return None
    from difftest.formats.tflite.compiled import is_compiled

    with reading(path):
        data = path.read_bytes()
    return data if is_compiled(data) else None


def source_of(path: Path) -> Path:
    """Find the source of NAME_vela.tflite, which is NAME.tflite beside it."""
    source = path.with_stem(path.stem.removesuffix("_vela"))
    if source == path or not source.is_file():
        beside = "" if source == path else f"put {source.name} beside it, or "
        raise UsageError(f"{path} was compiled by Vela, and only its source says what is right: {beside}give --source")
    return source


def require_same_interface(path: Path, source: Graph) -> None:
    """Refuse a compiled model whose inputs or outputs differ in type or size from those of its source."""

    def types_and_sizes(graph: Graph, names: Sequence[str]) -> list[tuple[str, int]]:
        tensors = [graph.tensors[name] for name in names if name in graph.tensors]
        return [(tensor.dtype, prod(tensor.shape)) for tensor in tensors]

    compiled = load_model(path, Shapes(), 0).graph
    for ours, theirs in ((compiled.inputs, source.inputs), (compiled.outputs, source.outputs)):
        if types_and_sizes(compiled, ours) != types_and_sizes(source, theirs):
            raise UsageError(f"{path} has other inputs or outputs than its source model")


def target_for(data: bytes) -> SelectedTarget:
    """Return the built-in Ethos-U target that a compiled model is for, set to the model's accelerator."""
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
    tester: Tester, data: bytes, source: PreparedCase, triage: Triage, origin: str, check_source: Callable[[], Coverage]
) -> Coverage:
    """Run the compiled model `data`, and judge its outputs by the bounds of its `source`.

    Its inner tensors cannot be seen. So unless it is a single tight node, it passes only if its outputs equal those of
    a fresh compile, and `check_source` finds that this one passes.
    """
    result = tester.run_and_judge(PreparedCase(source.case, {"tflite": data}))
    nodes = len(source.case.graph.nodes)
    notes = list(result.outcome.notes)
    if result.kind:
        filed = triage.handle(tester, result, origin)
        return Coverage(Status.FAILED if filed else Status.UNDECIDED, nodes, notes=notes)
    if result.verdict is None:
        return Coverage(Status.UNSUPPORTED, nodes, reason=result.outcome.message)
    if result.verdict.tight and nodes == 1:
        return Coverage(Status.PASSED, nodes, tight_nodes=nodes, notes=notes)
    fresh = tester.run(source).outcome.outputs
    coverage = check_source()
    if fresh and all(np.array_equal(y, fresh[name]) for name, y in result.outcome.outputs.items()):
        return coverage
    reason = (
        "its outputs lie within their bounds, but differ from those of a fresh compile, so its layers are not known"
    )
    return Coverage(Status.UNDECIDED, nodes, reason=reason, notes=notes)
