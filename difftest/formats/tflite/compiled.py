"""Recognizes a .tflite file that Vela has compiled."""

import struct
from contextlib import suppress

from ai_edge_litert import schema_py_generated as schema

ETHOS_U = "ethos-u"


def is_compiled(data: bytes) -> bool:
    """Whether the bytes are a .tflite file with an Ethos-U custom operator."""
    with suppress(struct.error, LookupError, TypeError):  # the reader says what is wrong with a damaged file
        if data[4:8] == b"TFL3" and ETHOS_U.encode() in data:
            model = schema.Model.GetRootAs(data, 0)
            codes = map(model.OperatorCodes, range(model.OperatorCodesLength()))
            return any(code.CustomCode() == ETHOS_U.encode() for code in codes)
    return False


def output_shapes(data: bytes) -> list[list[int]]:
    """The shapes that a .tflite file states for its outputs."""
    body = schema.Model.GetRootAs(data, 0).Subgraphs(0)
    tensors = (body.Tensors(body.Outputs(position)) for position in range(body.OutputsLength()))
    return [list(map(tensor.Shape, range(tensor.ShapeLength()))) for tensor in tensors]
