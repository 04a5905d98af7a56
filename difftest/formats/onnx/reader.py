"""Reads an ONNX model into a graph: node by node, with constants and shape arithmetic folded, then fused."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import prod
from pathlib import Path

import numpy as np
import onnx

from difftest.formats.assembler import QUANTIZED_NAME
from difftest.formats.fusion import fused
from difftest.formats.model import Model, Shapes
from difftest.formats.onnx import float_readers, movement_readers, quantized_readers
from difftest.formats.onnx.call import Call, Context
from difftest.formats.onnx.functions import inlined
from difftest.formats.onnx.loading import load
from difftest.formats.onnx.source import OnnxSource, inner_graphs, reads
from difftest.formats.onnx.sparse import densified
from difftest.formats.onnx.writer import CONTRIB_DOMAIN, DTYPES_BY_CODE, ELEMENT_TYPES
from difftest.graph import OTHER, Array, Spelling, Tensor
from difftest.graph.validity import Problem
from difftest.ops.cost import MAX_ELEMENTS
from difftest.results.errors import UsageError

_STANDARD = {**float_readers.READERS, **movement_readers.READERS, **quantized_readers.READERS}
READERS = {"": _STANDARD, "ai.onnx": _STANDARD, CONTRIB_DOMAIN: quantized_readers.CONTRIB_READERS}
_DOCUMENTED_DOMAINS = (*READERS, "ai.onnx.ml")
"""An operator of any other domain may be quantized, whatever its name."""

_SHAPE_OPERANDS = {"Squeeze": (1,), "Unsqueeze": (1,), "Expand": (1,), "Tile": (1,), "Split": (1,), "Resize": (2, 3)}
"""Positions of operands that only ONNX's shape inference reads. If one is an input, it needs the user's value."""

_NEVER_FOLDED = ("DequantizeLinear", "QuantizeLinear", "Loop", "Scan", "If", "Bernoulli", "Multinomial", "Dropout")


def read(data: bytes, folder: Path, shapes: Shapes, observed: Mapping[str, Tensor] | None = None) -> Model:
    """Read an ONNX file, whose external data lies in `folder`.

    `observed` gives the type and shape of outputs of opaque nodes, as a runtime showed them.
    """
    model, data = load(data, folder)
    try:
        dense = densified(model)
        checked = data if dense is model else dense  # the checker lets no operator read a sparse initializer
        return _Reader(inlined(dense), observed or {}).read(model, data, shapes, checked)
    except (LookupError, TypeError, ValueError) as error:
        raise UsageError(f"is a damaged ONNX file ({error})") from None


def _declared(name: str, kind: onnx.TypeProto) -> Tensor | None:
    """The tensor that an ONNX type describes, or None unless it gives the whole shape."""
    tensor = kind.tensor_type
    if not (tensor.HasField("shape") and all(dim.HasField("dim_value") for dim in tensor.shape.dim)):
        return None
    return Tensor(name, DTYPES_BY_CODE.get(tensor.elem_type, OTHER), tuple(dim.dim_value for dim in tensor.shape.dim))


def constant_from(name: str, values: Array) -> Tensor:
    """A constant tensor with these values. Its type is OTHER if difftest cannot compute with theirs."""
    tensor = Tensor(name, values.dtype.name if values.dtype.name in ELEMENT_TYPES else OTHER, values.shape)
    return replace(tensor, data=values if tensor.dtype == OTHER else values.astype(tensor.storage, copy=False))


class _Reader:
    """Reads one model, whose sparse constants have been made dense and whose local functions have been inlined."""

    def __init__(self, model: onnx.ModelProto, observed: Mapping[str, Tensor]) -> None:
        self._model, self._observed = model, observed
        self._opsets = {
            "" if opset.domain == "ai.onnx" else opset.domain: opset.version for opset in model.opset_import
        }
        self._context = Context(self._opsets.get("", 13))
        self._stated = {value.name: value.type for value in (*model.graph.value_info, *model.graph.output)}
        self._shapes: dict[str, Array] = {}
        self._guessed: list[str] = []
        # ONNX's own codes, by tensor name, which tell apart the types that a graph only knows as OTHER.
        self._type_codes = {tensor.name: tensor.data_type for tensor in model.graph.initializer}

    def read(self, original: onnx.ModelProto, data: bytes, shapes: Shapes, checked: bytes | onnx.ModelProto) -> Model:
        """Read every node, and fuse the result.

        `original` and `data` are the model as runtimes get it, with sparse constants and local functions. `checked` is
        the form of it that ONNX's checker is given.
        """
        body, context = self._model.graph, self._context
        notes: list[str] = []
        try:
            onnx.checker.check_model(checked, full_check=True)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, UnicodeDecodeError) as error:
            context.problems.append(Problem(f"onnx.checker: {' '.join(str(error).split())}"))
        for initializer in body.initializer:
            context.declare(constant_from(initializer.name, onnx.numpy_helper.to_array(initializer)))
        inputs = {value.name: value.type.tensor_type for value in body.input if value.name not in context.tensors}
        dims = {
            name: tuple(d.dim_value if d.dim_value > 0 else None for d in t.shape.dim) for name, t in inputs.items()
        }
        fixed = shapes.fixed(dims, notes)
        context.given = shapes.constant_inputs(fixed)
        for name, shape in fixed.items():
            context.undecided(context.declare(Tensor(name, DTYPES_BY_CODE.get(inputs[name].elem_type, OTHER), shape)))
        for node in body.node:
            self._add(node)
        literal = context.graph(list(inputs), [value.name for value in body.output])
        if any(node.op == "dequantize" and len(literal.consumers[node.name]) > 1 for node in literal.nodes):
            context.flags.add("shared_dequantize")
        graph, aliases = fused(replace(literal, spelling=Spelling(context.opset, frozenset(context.flags))))
        source = OnnxSource(data, original, self._shapes, context.parameters)
        model = Model(graph, "onnx", source, context.problems, notes, aliases, tuple(self._guessed))
        return replace(model, has_quantized_constants=context.has_quantized_constants)

    def _add(self, node: onnx.NodeProto) -> None:
        """Fold a node, or translate it, or else add it as opaque."""
        context, names = self._context, list(filter(None, node.output))
        if unknown := [name for name in node.input if name and name not in context.tensors]:
            raise ValueError(f"{node.op_type} reads {unknown[0]!r}, which nothing before it writes")
        if not names or self._folded(node):
            return
        for position in _SHAPE_OPERANDS.get(node.op_type, ()):
            if position < len(node.input) and node.input[position]:
                context.parameter(context.tensors[node.input[position]])
        reader = READERS.get(node.domain, {}).get(node.op_type)
        if reader and context.translated(
            lambda: reader(Call(context, node, partial(self._inferred, node))), node.op_type, names[0]
        ):
            return
        self._add_opaque(node, names)

    def _add_opaque(self, node: onnx.NodeProto, names: list[str]) -> None:
        """Add a node that no reader could translate. `names` are those of its outputs."""
        context = self._context
        try:
            outputs, dynamic = self._inferred(node), False
        except (ValueError, LookupError):
            outputs = [self._guess(name, node) for name in names]
            dynamic = not all(_declared(name, self._stated.get(name, onnx.TypeProto())) for name in names)
        bodies = list(inner_graphs(node))
        inner = [each for body in bodies for each in body.node]
        quantized = any(
            each.domain not in _DOCUMENTED_DOMAINS or QUANTIZED_NAME.search(each.op_type) for each in (node, *inner)
        )
        stored = [tensor for body in bodies for tensor in body.initializer]
        stored += [attribute.t for each in inner for attribute in each.attribute if attribute.HasField("t")]
        constants = [Tensor(t.name, DTYPES_BY_CODE.get(t.data_type, OTHER), tuple(t.dims)) for t in stored]
        context.opaque(
            node.op_type, list(dict.fromkeys(reads(node))), outputs, constants, quantized=quantized, dynamic=dynamic
        )
        for tensor in outputs:
            context.undecided(tensor)

    def _guess(self, name: str, node: onnx.NodeProto) -> Tensor:
        """An output that ONNX cannot infer: as observed or declared, or else like the node's first input."""
        if known := self._observed.get(name) or _declared(name, self._stated.get(name, onnx.TypeProto())):
            return known
        self._guessed.append(name)
        first = self._context.tensors[node.input[0]] if node.input and node.input[0] else Tensor("", "float32", (1,))
        return Tensor(name, first.dtype, first.shape)

    def _type_code(self, tensor: Tensor) -> int:
        if tensor.dtype == OTHER:
            return self._type_codes[tensor.name]
        return ELEMENT_TYPES[self._context.type_in_file(tensor)]

    def _inferred(self, node: onnx.NodeProto) -> list[Tensor]:
        """The node's outputs by ONNX's shape inference. Raises ValueError unless that gives every one in full."""
        inputs = [self._context.tensors[name] for name in node.input if name]
        dequantized = [t for t in inputs if t.quantization and t.data is not None]
        types = {t.name: onnx.helper.make_tensor_type_proto(self._type_code(t), t.shape) for t in inputs}
        small = [t for t in inputs if t.data is not None and t.data.size <= 64 and t not in dequantized]
        values = {t.name: onnx.numpy_helper.from_array(np.asarray(t.data)) for t in small}
        pinned = self._context.parameters
        values |= {t.name: onnx.numpy_helper.from_array(pinned[t.name]) for t in inputs if t.name in pinned}
        try:
            schema = onnx.defs.get_schema(node.op_type, self._opsets[node.domain], node.domain)
            found = onnx.shape_inference.infer_node_outputs(
                schema, node, types, values, opset_imports=list(self._model.opset_import)
            )
        except (onnx.defs.SchemaError, onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            raise ValueError(error) from None
        self._type_codes.update((name, kind.tensor_type.elem_type) for name, kind in found.items())
        outputs = [_declared(name, found[name]) for name in node.output if name]
        if not all(outputs):
            raise ValueError("a shape depends on data")
        return [tensor for tensor in outputs if tensor]

    def _folded(self, node: onnx.NodeProto) -> bool:
        """Compute a node that needs only constants and shapes, unless it is huge. Returns whether it did."""
        context = self._context
        inputs = [context.tensors[name] for name in node.input if name]
        reads_only_shape = node.op_type in ("Shape", "Size") and not node.domain
        if node.domain or node.op_type in _NEVER_FOLDED or node.op_type.startswith("Random"):
            return False
        if not reads_only_shape and any(tensor.data is None or tensor.quantization for tensor in inputs):
            return False
        with suppress(Exception):  # whatever ONNX's reference implementation cannot compute stays a node
            if inputs and max(prod(y.shape) for y in self._inferred(node)) > MAX_ELEMENTS:
                return False
            from onnx.reference import ReferenceEvaluator

            feeds = {t.name: np.broadcast_to(np.int8(0), t.shape) if reads_only_shape else t.data for t in inputs}
            results = ReferenceEvaluator(node, opsets=self._opsets).run(None, feeds)
            operands = inputs  # those whose values reach the result
            if reads_only_shape:
                operands = []
            elif node.op_type == "CastLike":
                operands = inputs[:1]
            for name, values in zip(node.output, results):
                context.declare_folded(constant_from(name, np.asarray(values)), operands)
                if reads_only_shape:
                    self._shapes[name] = np.asarray(values)
            return True
        return False
