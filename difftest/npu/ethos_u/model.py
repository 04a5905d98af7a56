"""A .tflite file that Vela has compiled: command streams, with operators for the CPU between them."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from difftest.formats.model import Shapes
from difftest.formats.tflite.compiled import ETHOS_U
from difftest.formats.tflite.reader import read
from difftest.formats.tflite.source import TfliteSource, contents, indices
from difftest.graph import OPAQUE, Array, Node, Tensor
from difftest.graph.validity import tensor_faults
from difftest.npu.ethos_u.engine import Engine
from difftest.npu.ethos_u.memory import Region
from difftest.npu.ethos_u.operations import ASSUMED
from difftest.npu.ethos_u.stream import StreamFault, disassembled, parse
from difftest.npu.verify import size_of
from difftest.ops.evaluate import exact_of
from difftest.results.errors import Unsupported


class CompiledModel:
    """Runs a compiled model. Every tensor lives at its planned place in the arena, and the CPU rounds exactly."""

    def __init__(self, data: bytes) -> None:
        model = read(data, Shapes())
        assert isinstance(model.source, TfliteSource)
        self.graph = model.graph
        self._data = data
        self._file = model.source.model
        self._body = self._file.subgraphs[0]
        self._names = model.source.names
        operands = (
            indices(operator.inputs)[:4]
            for operator in self._body.operators or ()
            if self._file.operatorCodes[operator.opcodeIndex].customCode == ETHOS_U.encode()
        )
        # Each stream's tensors: payload, constants, scratch and fast scratch. The key is its node's position, not its
        # name, since two streams may each write a part of one tensor.
        self._streams = dict(zip((i for i, node in enumerate(self.graph.nodes) if node.label == ETHOS_U), operands))
        self.on_cpu = [node for node in self.graph.nodes if node.label != ETHOS_U]
        self._engines: dict[int, Engine] = {}
        self._places: dict[str, Region] = {}
        self._has_run = False

    def _contents(self, index: int) -> bytes:
        """The constant bytes of the file's tensor with this index."""
        return contents(self._file.buffers[self._body.tensors[index].buffer], self._data)

    @property
    def accelerator(self) -> str | None:
        """The accelerator that it was compiled for, such as ethos-u55-128. None if everything runs on the CPU."""
        return next((parse(self._contents(payload))[0].name for payload, *_ in self._streams.values()), None)

    def listing(self) -> Iterator[str]:
        """Disassemble each command stream, and name the operators on the CPU, in execution order."""
        for position, node in enumerate(self.graph.nodes):
            if position in self._streams:
                head, *commands = disassembled(self._contents(self._streams[position][0]))
                yield from (f"{node.name}: {head}", *commands)
            else:
                yield f"{node.name}: {node.label} on the CPU"

    def _require_writers(self, offsets: list[int]) -> None:
        """Raise unless every tensor that is read is an input, a constant, or written by an earlier operator."""
        written = {-1, *indices(self._body.inputs), *(i for operands in self._streams.values() for i in operands)}
        steps = [(operator.inputs, operator.outputs) for operator in self._body.operators or ()]
        for inputs, outputs in [*steps, (self._body.outputs, None)]:
            for index in indices(inputs):
                if index not in written and not self._contents(index) and all(indices(self._body.tensors[index].shape)):
                    if offsets[index] >= 0:
                        raise Unsupported("a tensor that only shares another's memory is not modelled")
                    raise StreamFault(f"no operator of the compiled model writes the tensor {self._names[index]!r}")
            written.update(indices(outputs))

    def _allocate(self) -> None:
        """Place each tensor in memory by the file's offline plan, and make an engine for each command stream."""
        plans = [entry for entry in self._file.metadata or () if entry.name == b"OfflineMemoryAllocation"]
        if not plans:
            raise Unsupported("a compiled model without an offline memory plan is not modelled")
        offsets = np.frombuffer(contents(self._file.buffers[plans[0].buffer], self._data), "<i4")[3:].tolist()
        self._require_writers(offsets)
        for node in self.on_cpu:
            if node.op == OPAQUE:
                raise Unsupported(f"Vela left {node.label} to the CPU, and difftest does not know it")
        for tensor in self.graph.tensors.values():
            for fault in tensor_faults(tensor):
                raise Unsupported(f"a tensor of the compiled model {fault}")
        sizes = {name: size_of(tensor) for name, tensor in self.graph.tensors.items() if tensor.data is None}
        for operands in self._streams.values():
            for index in operands[2:]:  # the two scratch tensors
                sizes[self._names[index]] = int(np.prod(self._body.tensors[index].shape))
        planned = {name: offset for name, offset in zip(self._names, offsets) if offset >= 0 and name in sizes}
        arena = Region.empty("the arena", max((offset + sizes[name] for name, offset in planned.items()), default=0))
        self._places = {
            name: arena.part(name, planned[name], size) if name in planned else Region.empty(name, size)
            for name, size in sizes.items()
        }
        for position, (payload, constants, scratch, fast) in self._streams.items():
            fixed = np.frombuffer(self._contents(constants), np.uint8)
            own = self._places[self._names[scratch]]
            regions = {
                0: Region("the constants", fixed, np.zeros_like(fixed), writable=False),
                1: own.part("the scratch tensor", 0, len(own.data)),
                2: Region.empty("the fast scratch tensor", sizes[self._names[fast]]),
            }
            self._engines[position] = Engine(self._contents(payload), regions)

    def _store(self, tensor: Tensor, values: Array) -> None:
        place = self._places[tensor.name]
        place.data[:], place.unset[:] = np.frombuffer(values.astype(tensor.storage).tobytes(), np.uint8), 0

    def _fetch(self, tensor: Tensor) -> Array:
        """Read a tensor from memory. On the first run, raise StreamFault if any of it was never written."""
        if tensor.data is not None:
            return tensor.data
        place = self._places[tensor.name]
        if not self._has_run and place.unset.any():
            reads = [engine.first_unset_read for engine in self._engines.values() if engine.first_unset_read]
            how = "is not written whole"
            if reads:
                how = f"depends on memory that was never written, first read by {reads[0]}"
            raise StreamFault(f"the tensor {tensor.name!r} {how}")
        return place.data.view(tensor.storage).reshape(tensor.shape).copy()

    def run(self, inputs: Mapping[Any, Array]) -> list[Array]:
        """Run one set of inputs. Inputs and outputs go by their position in the file, not by name."""
        self._has_run = bool(self._places)
        if not self._has_run:
            self._allocate()
        for name, values in zip(self.graph.inputs, inputs.values()):
            self._store(self.graph.tensors[name], values)
        for position, node in enumerate(self.graph.nodes):
            if position in self._engines:
                self._engines[position].run()
            else:
                self._run_on_cpu(node)
        return [self._fetch(self.graph.tensors[name]) for name in self.graph.outputs]

    def _run_on_cpu(self, node: Node) -> None:
        values = {tensor.name: self._fetch(tensor)[None] for tensor in self.graph.inputs_of(node)}
        with np.errstate(all="ignore"):
            for tensor, real in zip(self.graph.outputs_of(node), exact_of(self.graph, node, values)):
                self._store(tensor, tensor.store(real))

    @property
    def kernels(self) -> list[str]:
        """The kinds of operation that ran on the NPU, and the operators on the CPU."""
        on_npu = [kernel for engine in self._engines.values() for kernel in engine.kernels]
        return on_npu + [f"{node.label} on the CPU" for node in self.on_cpu]

    @property
    def assumptions(self) -> list[str]:
        """The unconfirmed rules of the hardware that the runs so far relied on, in words."""
        return sorted({ASSUMED[rule] for engine in self._engines.values() for rule in engine.context.assumed})
