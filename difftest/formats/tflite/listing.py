"""Shows a .tflite file as text, with the schema's own names for operators, options and types."""

from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from difftest.formats.tflite.source import contents, indices

_SHOWN = 12
_ENUMERATIONS = {"padding": schema.Padding, "fusedActivationFunction": schema.ActivationFunctionType}


def listing(data: bytes) -> str:
    """List the tensors and the operators of the main subgraph."""
    model = schema.ModelT.InitFromPackedBuf(data, 0)
    body = model.subgraphs[0]
    names = [(tensor.name or b"").decode(errors="replace") for tensor in body.tensors]
    roles = dict.fromkeys(indices(body.inputs), "input ") | dict.fromkeys(indices(body.outputs), "output ")
    lines = [
        f"{roles.get(index, '')}{names[index]}: {_tensor(tensor, contents(model.buffers[tensor.buffer], data))}"
        for index, tensor in enumerate(body.tensors)
    ]
    for operator in body.operators or ():
        code = model.operatorCodes[operator.opcodeIndex]
        op = _name(schema.BuiltinOperator, max(code.builtinCode, code.deprecatedBuiltinCode))
        inputs = [names[index] for index in indices(operator.inputs) if index >= 0]
        outputs = ", ".join(names[index] for index in indices(operator.outputs))
        lines.append(f"{outputs} = {op}({', '.join([*inputs, *_options(operator.builtinOptions)])})")
    return "\n".join(lines)


def _name(enumeration: type, value: int) -> str:
    return next((name for name, each in vars(enumeration).items() if each == value), str(value))


def _numbers(values: Any) -> str:
    values = np.ravel(values)
    return f"[{', '.join(map(str, values[:_SHOWN]))}{', ...' if len(values) > _SHOWN else ''}]"


def _tensor(tensor: Any, raw: bytes) -> str:
    dtype = _name(schema.TensorType, tensor.type)
    text, quantization = f"{dtype}{indices(tensor.shape)}", tensor.quantization
    if quantization and quantization.scale is not None:
        text += f" scale={_numbers(quantization.scale)} zero_point={_numbers(quantization.zeroPoint)}"
        if len(quantization.scale) > 1:
            text += f" quantized_dimension={quantization.quantizedDimension}"
    if raw and dtype.lower() in np.sctypeDict:
        text += f" = {_numbers(np.frombuffer(raw, dtype.lower()))}"
    return text


def _options(options: Any) -> list[str]:
    """Those that differ from the schema's defaults, and the padding."""
    defaults = vars(type(options)()) if options else {}
    shown = []
    for key, default in defaults.items():
        value = getattr(options, key)
        if key == "padding" or not np.array_equal(value, default):
            shown.append(f"{key}={_name(_ENUMERATIONS[key], value) if key in _ENUMERATIONS else value}")
    return shown
