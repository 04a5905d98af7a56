"""Loads an ONNX file with its external data."""

from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import external_data_helper

from difftest.formats.model import MAX_FILE_BYTES
from difftest.results.errors import UsageError


def load(data: bytes, folder: Path) -> tuple[onnx.ModelProto, bytes]:
    """Parse an ONNX file. Returns the model, and its bytes with any external data moved inside."""
    try:
        model = onnx.load_from_string(data)
    except (DecodeError, ValueError):
        raise UsageError("is a truncated or damaged ONNX file, or no model at all") from None
    if not (model.graph.node and model.graph.output and model.opset_import):
        raise UsageError("is a truncated ONNX file, or no model at all: it lacks nodes, outputs or an opset")
    external = [t for t in external_data_helper._get_all_tensors(model) if external_data_helper.uses_external_data(t)]
    size = len(data)
    for tensor in external:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        try:
            path = (folder / location).resolve()
            if not path.is_relative_to(folder.resolve()):
                raise ValueError("it lies outside the model's folder")
            if not path.is_file():
                raise ValueError("there is no such file")
            offset = int(entries.get("offset", 0))
            length = int(entries.get("length", path.stat().st_size - offset))
            size += length
            if min(offset, length) < 0 or offset + length > path.stat().st_size:
                raise ValueError("the file is too short")
            if size > MAX_FILE_BYTES:
                raise ValueError(f"the model is larger than {MAX_FILE_BYTES >> 20} MiB")
            with path.open("rb") as file:
                file.seek(offset)
                tensor.raw_data = file.read(length)
        except (OSError, ValueError) as error:
            raise UsageError(f"keeps {tensor.name!r} in {location!r}, but {error}") from None
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
    return model, model.SerializeToString() if external else data
