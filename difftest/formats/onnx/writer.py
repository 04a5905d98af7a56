"""Builds an ONNX model, and wraps operators in DequantizeLinear and QuantizeLinear as the spelling asks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto

from difftest.formats.layout import Names
from difftest.formats.spelling import opset_of
from difftest.graph import DTYPES, Array, Graph, Node, Tensor
from difftest.ops.operator import ACTIVATION_RANGE
from difftest.results.errors import Unsupported

ELEMENT_TYPES = {
    **{name: getattr(TensorProto, name.upper()) for name, dtype in DTYPES.items() if dtype.is_integer},
    "float16": TensorProto.FLOAT16,
    "float32": TensorProto.FLOAT,
    "float64": TensorProto.DOUBLE,
}
DTYPES_BY_CODE = {code: name for name, code in ELEMENT_TYPES.items()}
CONTRIB_DOMAIN = "com.microsoft"


def _float_type(graph: Graph) -> str:
    """The one float type in which a graph is written. A scale's type counts too, since real values take it."""
    types = set()
    for tensor in graph.tensors.values():
        if tensor.quantization:
            types.add("float16" if tensor.quantization.half else "float32")
        elif tensor.is_float:
            types.add(tensor.dtype)
    if len(types) > 1 or "float64" in types:
        raise Unsupported("ONNX: a graph is written in float32 or in float16")
    return types.pop() if types else "float32"


class Writer:
    """Builds the ONNX model of one graph, in `model`. Its methods take and return the names of ONNX values."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.float_type = graph, _float_type(graph)
        self.opset, self.flags = opset_of(graph), graph.spelling.flags
        self.model = onnx.ModelProto(producer_name="difftest")
        opset = self.model.opset_import.add(domain="", version=self.opset)
        self.model.ir_version = onnx.helper.find_min_ir_version_for([opset])
        self._body = self.model.graph
        self._body.name = "case"
        self.names = Names(graph)
        self._written: set[str] = set()
        self._parameters: dict[tuple[str, str, tuple[int, ...]], str] = {}
        self._dequantized: dict[str, str] = {}
        for declarations, names in ((self._body.input, graph.inputs), (self._body.output, graph.outputs)):
            for name in names:
                declared = declarations.add(name=name).type.tensor_type
                declared.elem_type = ELEMENT_TYPES[graph.tensors[name].dtype]
                declared.shape.SetInParent()
                for length in graph.tensors[name].shape:
                    declared.shape.dim.add(dim_value=length)

    def emit(
        self, op_type: str, inputs: Sequence[str], outputs: Sequence[str] = (), contrib: bool = False, **attrs: Any
    ) -> str:
        """Add one ONNX node, and return its first output. An attribute that is None is left out."""
        outputs = outputs or [self.names.fresh(op_type.lower())]
        node = self._body.node.add(op_type=op_type, input=inputs, output=outputs)
        if contrib:
            node.domain = CONTRIB_DOMAIN
            if len(self.model.opset_import) == 1:
                self.model.opset_import.add(domain=CONTRIB_DOMAIN, version=1)
        for name, value in attrs.items():
            if isinstance(value, int):
                node.attribute.add(name=name, type=AttributeProto.INT, i=value)
            elif isinstance(value, tuple):
                node.attribute.add(name=name, type=AttributeProto.INTS, ints=value)
            elif value is not None:
                node.attribute.append(onnx.helper.make_attribute(name, value))
        return outputs[0]

    def constant(self, stem: str, values: Any, dtype: str) -> str:
        """Add an initializer with a new name made from `stem`, and return that name."""
        return self._initializer(self.names.fresh(stem), np.array(values, DTYPES[dtype].storage), dtype)

    def _initializer(self, name: str, data: Array, dtype: str) -> str:
        code = ELEMENT_TYPES[dtype]
        if DTYPES[dtype].is_sub_byte:
            packed = data.astype(onnx.helper.tensor_dtype_to_np_dtype(code))
            self._body.initializer.append(onnx.numpy_helper.from_array(packed, name))
        else:
            self._body.initializer.add(name=name, data_type=code, dims=data.shape, raw_data=data.tobytes())
        return name

    def stored(self, tensor: Tensor) -> str:
        """The name of a tensor's stored values. A constant is written on first use."""
        if tensor.data is not None and tensor.name not in self._written:
            self._written.add(self._initializer(tensor.name, tensor.data, tensor.dtype))
        return tensor.name

    def real(self, tensor: Tensor, name: str | None = None) -> str:
        """The name of a tensor's float value, dequantized if need be. The caller may choose the `name`."""
        if tensor.quantization is None:
            if not tensor.is_float:
                raise Unsupported("arithmetic on plain integers has no QDQ form")
            return self.stored(tensor)
        if name is None and "shared_dequantize" in self.flags and tensor.name in self._dequantized:
            return self._dequantized[tensor.name]
        if tensor.dtype == "int64":  # a TFLite bias, for which DequantizeLinear has no type
            if tensor.data is None:
                raise Unsupported("DequantizeLinear takes no int64")
            return self.constant(f"{tensor.name}_real", tensor.real_data[0], self.float_type)
        if tensor.dtype == "int32" and np.any(tensor.zero_point):
            raise Unsupported("DequantizeLinear demands a zero point of 0 for int32")
        result = self._dequantized[tensor.name] = name or self.names.fresh(f"{tensor.name}_real")
        return self._convert("DequantizeLinear", self.stored(tensor), result, tensor, may_omit=True)

    def reals(self, node: Node) -> list[str]:
        """The names of the float values of all the node's inputs."""
        return [self.real(tensor) for tensor in self.graph.inputs_of(node)]

    def quantize(self, real: str, tensor: Tensor) -> None:
        """Add the QuantizeLinear that stores the float value `real` in `tensor`."""
        if tensor.storage not in ("int8", "uint8", "int16", "uint16"):
            raise Unsupported(f"QuantizeLinear cannot give {tensor.dtype}")
        typed = "output_dtype" in self.flags and self.opset >= 21 and not self._is_contrib(tensor)
        output_dtype = ELEMENT_TYPES[tensor.dtype] if typed else None
        may_omit = typed or tensor.dtype == "uint8"
        self._convert("QuantizeLinear", real, tensor.name, tensor, may_omit=may_omit, output_dtype=output_dtype)

    def _is_contrib(self, tensor: Tensor) -> bool:
        """Whether the tensor's QuantizeLinear and DequantizeLinear are those of com.microsoft."""
        assert tensor.quantization
        return "contrib" in self.flags and not (tensor.quantization.block or tensor.type.is_sub_byte)

    def _convert(
        self, op_type: str, source: str, result: str, tensor: Tensor, may_omit: bool, output_dtype: int | None = None
    ) -> str:
        """Add a QuantizeLinear or DequantizeLinear. `may_omit` says whether a zero point of 0 may be left out."""
        quantization = tensor.quantization
        assert quantization
        # By the specification a scale of shape [1] is per axis: valid only where the default axis has length 1.
        vector = "vector_scales" in self.flags and tensor.shape[1:2] == (1,)
        omitted = may_omit and "omit_zero_points" in self.flags and not any(quantization.zero_point)
        inputs = [source, *self.parameters(tensor, vector=vector, scale_only=omitted)]
        attrs = {"axis": quantization.axis, "block_size": quantization.block or None, "output_dtype": output_dtype}
        return self.emit(op_type, inputs, [result], contrib=self._is_contrib(tensor), **attrs)

    def parameters(self, tensor: Tensor, vector: bool = False, scale_only: bool = False) -> list[str]:
        """The names of the tensor's scale and zero point. With `vector`, single ones have the shape [1]."""
        quantization = tensor.quantization
        assert quantization
        shape = quantization.grid(tensor.shape)
        if vector and not shape:
            shape = (1,)
        roles: list[tuple[str, Sequence[float], str]] = [("scale", quantization.scale, self.float_type)]
        if not scale_only:
            roles.append(("zero_point", quantization.zero_point, tensor.dtype))
        for role, values, dtype in roles:
            if (tensor.name, role, shape) not in self._parameters:
                stem = f"{tensor.name}_{role}"
                self._parameters[tensor.name, role, shape] = self.constant(stem, np.array(values).reshape(shape), dtype)
        return [self._parameters[tensor.name, role, shape] for role, *_ in roles]

    def finish(self, node: Node, op_type: str, inputs: Sequence[str], **attrs: Any) -> None:
        """Add the last float operator of `node`, then its fused activation, and store its outputs."""
        activation = node.attrs.get("activation", "none")
        if activation != "none":
            op_type, inputs = self.clamp(activation, self.emit(op_type, inputs, **attrs))
            attrs = {}
        outputs = self.graph.outputs_of(node)
        if not all(tensor.quantization or tensor.is_float for tensor in outputs):
            raise Unsupported("arithmetic on plain integers has no QDQ form")
        reals = [tensor.name if tensor.is_float else self.names.fresh(f"{tensor.name}_exact") for tensor in outputs]
        self.emit(op_type, inputs, reals, **attrs)
        for real, tensor in zip(reals, outputs):
            if tensor.quantization:
                self.quantize(real, tensor)

    def clamp(self, activation: str, real: str, limits: tuple[float, float] | None = None) -> tuple[str, list[str]]:
        """The ONNX operator and the inputs with which to apply an activation to `real`."""
        if activation == "relu":
            return "Relu", [real]
        return "Clip", [
            real,
            *(self.constant("limit", limit, self.float_type) for limit in limits or ACTIVATION_RANGE[activation]),
        ]


def unless_default(node: Node, value: Any, default: Any) -> Any:
    """The value to write for an attribute: None, which leaves it out, if it is the default and need not be spelled."""
    return None if value == default and "defaults" not in node.spelling else value
