"""Builds an ONNX model, and wraps operators in DequantizeLinear and QuantizeLinear as the spelling asks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto

from difftest.formats.layout import Names
from difftest.graph import Array, Graph, Node, Tensor
from difftest.ops.operator import ACTIVATION_RANGE
from difftest.results.errors import Unsupported

ELEMENT_TYPES = {
    "float32": TensorProto.FLOAT,
    "int8": TensorProto.INT8,
    "uint8": TensorProto.UINT8,
    "int16": TensorProto.INT16,
    "uint16": TensorProto.UINT16,
    "int32": TensorProto.INT32,
    "int64": TensorProto.INT64,
}
_BY_DTYPE = {np.dtype(name): code for name, code in ELEMENT_TYPES.items()}


class Writer:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.opset, self.flags = graph.spelling.opset, graph.spelling.flags
        self.model = onnx.ModelProto(producer_name="difftest")
        opset = self.model.opset_import.add(domain="", version=self.opset)
        self.model.ir_version = onnx.helper.find_min_ir_version_for([opset])
        self._body = self.model.graph
        self._body.name = "case"
        self.names = Names(graph)
        self._written: set[str] = set()
        self._parameters: dict[str, str] = {}
        self._dequantized: dict[str, str] = {}
        for declarations, names in ((self._body.input, graph.inputs), (self._body.output, graph.outputs)):
            for name in names:
                declared = declarations.add(name=name).type.tensor_type
                declared.elem_type = ELEMENT_TYPES[graph.tensors[name].dtype]
                declared.shape.SetInParent()
                for length in graph.tensors[name].shape:
                    declared.shape.dim.add(dim_value=length)

    def emit(self, op_type: str, inputs: Sequence[str], outputs: Sequence[str] = (), **attrs: Any) -> str:
        """Add one ONNX node, and return its first output. An attribute that is None is left out."""
        outputs = outputs or [self.names.fresh(op_type.lower())]
        node = self._body.node.add(op_type=op_type, input=inputs, output=outputs)
        for name, value in attrs.items():
            if isinstance(value, int):
                node.attribute.add(name=name, type=AttributeProto.INT, i=value)
            elif isinstance(value, tuple):
                node.attribute.add(name=name, type=AttributeProto.INTS, ints=value)
            elif value is not None:
                node.attribute.append(onnx.helper.make_attribute(name, value))
        return outputs[0]

    def constant(self, stem: str, values: Any, dtype: str) -> str:
        return self._initializer(self.names.fresh(stem), np.array(values, dtype))

    def _initializer(self, name: str, data: Array) -> str:
        self._body.initializer.add(name=name, data_type=_BY_DTYPE[data.dtype], dims=data.shape, raw_data=data.tobytes())
        return name

    def stored(self, tensor: Tensor) -> str:
        if tensor.data is not None and tensor.name not in self._written:
            self._written.add(self._initializer(tensor.name, tensor.data))
        return tensor.name

    def real(self, tensor: Tensor, name: str | None = None) -> str:
        """The name of the tensor's float value, which the caller may choose."""
        if tensor.quantization is None:
            if not tensor.is_float:
                raise Unsupported("arithmetic on plain integers has no QDQ form")
            return self.stored(tensor)
        if name is None and "shared_dequantize" in self.flags and tensor.name in self._dequantized:
            return self._dequantized[tensor.name]
        inputs = [self.stored(tensor), *self._scale_and_zero_point(tensor, may_omit=True)]
        result = name or self.names.fresh(f"{tensor.name}_real")
        self._dequantized[tensor.name] = result
        return self.emit("DequantizeLinear", inputs, [result], axis=tensor.quantization.axis)

    def reals(self, node: Node) -> list[str]:
        return [self.real(tensor) for tensor in self.graph.inputs_of(node)]

    def quantize(self, real: str, tensor: Tensor) -> None:
        assert tensor.quantization
        if tensor.dtype == "int32":
            raise Unsupported("QuantizeLinear cannot give int32")
        typed = "output_dtype" in self.flags and self.opset >= 21
        inputs = [real, *self._scale_and_zero_point(tensor, may_omit=typed or tensor.dtype == "uint8")]
        output_dtype = ELEMENT_TYPES[tensor.dtype] if typed else None
        self.emit("QuantizeLinear", inputs, [tensor.name], axis=tensor.quantization.axis, output_dtype=output_dtype)

    def _scale_and_zero_point(self, tensor: Tensor, may_omit: bool) -> list[str]:
        quantization = tensor.quantization
        assert quantization
        if tensor.dtype in ("int16", "uint16") and self.opset < 21:
            raise Unsupported("16-bit quantization needs opset 21")
        if tensor.dtype == "int32" and any(quantization.zero_point):
            raise Unsupported("DequantizeLinear demands a zero point of 0 for int32")
        # By the specification a scale of shape [1] is per axis: valid only where the default axis has length 1.
        scalar = quantization.axis is None and not ("vector_scales" in self.flags and tensor.shape[1:2] == (1,))

        def parameter(role: str, values: tuple[float, ...], dtype: str) -> str:
            stem = f"{tensor.name}_{role}"
            if stem not in self._parameters:
                self._parameters[stem] = self.constant(stem, values[0] if scalar else values, dtype)
            return self._parameters[stem]

        scale = parameter("scale", quantization.scale, "float32")
        if may_omit and "omit_zero_points" in self.flags and not any(quantization.zero_point):
            return [scale]
        return [scale, parameter("zero_point", quantization.zero_point, tensor.dtype)]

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

    def clamp(self, activation: str, real: str) -> tuple[str, list[str]]:
        """The operator and inputs of an activation."""
        if activation == "relu":
            return "Relu", [real]
        return "Clip", [real, *(self.constant("limit", limit, "float32") for limit in ACTIVATION_RANGE[activation])]


def unless_default(node: Node, value: Any, default: Any) -> Any:
    """None, so that the attribute is left out, unless it says something or the node spells out its defaults."""
    return None if value == default and "defaults" not in node.spelling else value
