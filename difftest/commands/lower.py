"""`difftest lower`: shows what an emulator compiles a model to."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from difftest.adapters.outcome import Outcome
from difftest.adapters.selection import select
from difftest.adapters.supervisor import Supervisor
from difftest.adapters.target import Target
from difftest.commands.check.compiled import compiled_bytes, target_for
from difftest.commands.lint import require_valid
from difftest.execution.prepared import PreparedCase
from difftest.graph import Array, Case, Shape
from difftest.graph.validity import Problem
from difftest.models.opening import calibrated, open_model
from difftest.models.user_tensors import UserTensors
from difftest.npu.compiler import compile_graph
from difftest.npu.listing import listing, name_of
from difftest.npu.program import Program
from difftest.npu.verify import verify
from difftest.results.errors import Unsupported, UsageError


@dataclass(frozen=True)
class Lowered:
    """A compiled model as lines of text, or the `error` that kept it from compiling.

    `problems` come from the compiler's verify stage. A warning there is a node that falls back to the CPU.
    """

    problems: list[Problem]
    listing: list[str]
    error: str | None = None

    @property
    def exit_code(self) -> int:
        return 1 if self.error else 0


def lower(
    path: Path,
    name: str | None,
    inputs: UserTensors | None,
    shapes: Mapping[str | None, Shape],
    dump: Path | None,
    seed: int,
) -> Lowered:
    """Compile a model for the emulator of this `name`. A file that Vela has compiled is only disassembled."""
    compiled = compiled_bytes(path)
    target = (target_for(compiled) if compiled else select(Path.cwd(), [name or "npu"])[0]).target
    emulator = target.definition.emulator()
    if not (emulator or target.capabilities.runs_compiled_models):
        raise UsageError(f"{target.name} is no emulator: give npu, ethos-u55, ethos-u65, or a target of those adapters")
    if dump and not emulator:
        raise UsageError("--dump is for the steps of an npu target")
    if compiled:
        return _disassembled(target, compiled, target.options)
    opened = open_model(path, inputs, shapes, seed, any_shape=inputs is None)
    require_valid(path, opened)
    model, case = calibrated(opened.model, opened.case(seed), seed)
    if emulator is None:
        try:
            _, data = PreparedCase(case, opened.files, model.source).model_for(target)
        except Unsupported as reason:
            return Lowered([], [], str(reason))
        return _disassembled(target, data, target.options_for(case.graph))
    problems = verify(case.graph, emulator.hardware)
    if any(problem.severity == "error" for problem in problems):
        return Lowered(problems, [], "The model does not pass the verify stage.")
    program = compile_graph(case.graph, emulator.hardware, emulator.faults)
    if dump:
        _dump(program, case, dump)
    return Lowered(problems, list(listing(program)))


def _disassembled(target: Target, model: bytes, options: Mapping[str, object]) -> Lowered:
    """Have an Ethos-U target list the commands of a TFLite file, which it compiles first if need be."""
    with closing(Supervisor(target)) as supervisor:
        result = supervisor.call("listing", model, options)
    if isinstance(result, Outcome):
        return Lowered([], [], result.message)
    return Lowered([], result.value)


def _dump(program: Program, case: Case, folder: Path) -> None:
    """Run the program on the case's first sample, and save its listing, its inputs and each step's result."""

    def save(number: int, result: Array) -> None:
        narrow = result.dtype.kind != "f" and np.array_equal(result, result.astype(np.int32))
        name = f"{number:05}_{name_of(program.instructions[number].step)}.npy"
        np.save(folder / name, result.astype(np.int32) if narrow else result)

    try:
        if folder.exists() and any(folder.iterdir()):
            raise UsageError(f"{folder} is not empty: give --dump a new folder")
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "program.txt").write_text("\n".join(listing(program)) + "\n", "utf-8")
        inputs = {name: values[0, ...] for name, values in case.inputs.items()}
        for position, values in enumerate(inputs.values()):
            np.save(folder / f"input_{position}.npy", values)
        program.run(inputs, save)
    except OSError as error:
        raise UsageError(f"cannot write to {folder}: {error.strerror}") from None
