"""Runs one command stream, in order. Waits and block dependencies are ignored, so races cannot be seen."""

from collections.abc import Callable
from functools import partial

import numpy as np

from difftest.npu.ethos_u import operations
from difftest.npu.ethos_u.memory import SHRAM, Region, Regions, span_of
from difftest.npu.ethos_u.operations import Context, Operation
from difftest.npu.ethos_u.stream import Registers, StreamFault, parse
from difftest.results.errors import Unsupported

_NO_EFFECT = ("OP_IRQ", "OP_DMA_WAIT", "OP_KERNEL_WAIT", "OP_PMU_MASK")
_OPERATIONS: dict[str, Callable[[Context, int], Operation]] = {
    "OP_CONV": lambda context, _: operations.convolution(context, depthwise=False),
    "OP_DEPTHWISE": lambda context, _: operations.convolution(context, depthwise=True),
    "OP_POOL": operations.pool,
    "OP_ELEMENTWISE": operations.elementwise,
}
_ADDRESSES = frozenset(f"SET_{role}_BASE{tile}" for role in ("IFM", "IFM2", "OFM") for tile in range(4))
"""Commands that only set an address. A transpose becomes hundreds of operations that differ in nothing else."""

_DMA_UNIT = 16


class Engine:
    """Executes a command stream on its memory regions.

    The first run decodes and checks, which does not depend on the data. Later runs only compute.
    """

    def __init__(self, payload: bytes, regions: dict[int, Region]) -> None:
        accelerator, self._commands = parse(payload)
        shram = Region.empty("SHRAM", accelerator.shram_bytes)
        self.context = Context(Registers(), Regions({**regions, SHRAM: shram}), accelerator)
        self.kernels: set[str] = set()
        """The kinds of operation that ran."""
        self.first_unset_read = ""
        """The first operation whose result depends on memory that was never written."""
        self._last: tuple[tuple[str, int], Operation] | None = None  # reusable while only addresses change
        self._steps: list[Callable[[], None]] | None = None

    def run(self) -> None:
        if self._steps is None:
            self._steps = self._first_run()
            return
        for step in self._steps:
            step()

    def _first_run(self) -> list[Callable[[], None]]:
        """Decode, check and execute each command. Returns the steps that repeat the computation."""
        steps: list[Callable[[], None]] = []
        for offset, name, parameter, word in self._commands:
            if name.startswith("SET_"):
                self.context.registers[name[4:]] = parameter if word is None else parameter << 32 | word
                if name not in _ADDRESSES:
                    self._last = None
            elif name == "OP_STOP":
                return steps
            elif name not in _NO_EFFECT:
                try:
                    if name == "OP_DMA_START":
                        steps.append(self._copy(parameter))
                    else:
                        steps.append(self._operate(name, parameter, offset))
                except StreamFault as fault:
                    raise StreamFault(f"{fault}, in {name} at {offset:#x}") from None
        raise StreamFault("the command stream does not end in OP_STOP")

    def _operate(self, name: str, parameter: int, offset: int) -> Callable[[], None]:
        """Execute one operation, and return a function that repeats it.

        Memory that was never written is tried at both ends of its type. Reading it does no harm where the result stays
        the same.
        """
        if self._last and self._last[0] == (name, parameter):
            operation = self._last[1].moved(self.context)
        else:
            operation = _OPERATIONS[name](self.context, parameter)
        self._last = (name, parameter), operation
        self.kernels.add(f"{operation.name} {8 * operation.inputs[0].dtype.itemsize}-bit")
        values = [x.read() for x in operation.inputs]
        unset = [x.unset() for x in operation.inputs]
        result = operation.compute(*values)
        tainted = False
        if any(mask is not False for mask in unset):
            for end in (0, 1):
                fills = (span_of(x.dtype)[end] for x in operation.inputs)
                tainted = tainted | (operation.compute(*map(np.where, unset, fills, values)) != result)
            if np.any(tainted) and not self.first_unset_read:
                self.first_unset_read = f"{name} at {offset:#x}"
        operation.output.write(result, tainted)
        return lambda: operation.output.write(operation.compute(*(x.read() for x in operation.inputs)))

    def _copy(self, mode: int) -> Callable[[], None]:
        """Execute one DMA, and return a function that repeats it.

        Ethos-U55 copies only aligned multiples of 16 bytes. Ethos-U65 demands that only of SHRAM.
        """
        r, regions = self.context.registers, self.context.regions
        if mode or max(r["DMA0_SRC_REGION"], r["DMA0_DST_REGION"]) >> 9:
            raise Unsupported("strided DMA is not modelled")
        length = r["DMA0_LEN"]
        strict = self.context.accelerator.product == 55
        ends = []
        for side in ("SRC", "DST"):
            number, start = r[f"DMA0_{side}_REGION"], r[f"DMA0_{side}"]
            whole = length % _DMA_UNIT == 0 or (side == "SRC" and not strict)
            if (strict or number == SHRAM) and (start % _DMA_UNIT or not whole):
                raise StreamFault(f"a DMA's address {start} and length {length} must be multiples of {_DMA_UNIT}")
            regions[number].require(start, start + length, "a DMA", writing=side == "DST")
            ends.append(regions[number].part("a DMA", start, length))
        source, destination = ends
        self.kernels.add("DMA")
        self._last = None
        destination.unset[:] = source.unset
        step = partial(np.copyto, destination.data, source.data)
        step()
        return step
