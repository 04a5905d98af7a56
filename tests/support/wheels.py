"""Wheels of a stand-in for ONNX Runtime."""

import zipfile

RELU = """
import numpy
class SessionOptions:
    def add_session_config_entry(self, key, value): pass
class InferenceSession:
    def __init__(self, *arguments, **options): pass
    def run(self, outputs, inputs): return [numpy.maximum(x, {floor}) for x in inputs.values()]
"""
"""A runtime that takes every model for a relu. It is right if `floor` is 0."""


def write_wheel(folder, version, code, package="onnxruntime", module="onnxruntime.py"):
    folder.mkdir(parents=True, exist_ok=True)
    path, info = folder / f"{package}-{version}-py3-none-any.whl", f"{package}-{version}.dist-info"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(module, code)
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {package}\nVersion: {version}\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")
    return path
