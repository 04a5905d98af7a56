"""Runs a .tflite model on Arm NN, through its TFLite parser."""

from __future__ import annotations

import glob
import tempfile
import weakref
from typing import Any

import numpy as np
import pyarmnn

VERSION = pyarmnn.GetVersion()
RUNTIMES: list[Any] = []


class Down(Exception):
    status = "down"


def _runtime() -> Any:
    """Return Arm NN's runtime, which is made once. Debian keeps the back ends in a folder of their own."""
    if not RUNTIMES:
        settings = pyarmnn.CreationOptions()
        for folder in glob.glob("/usr/lib/*/armnn[0-9]*")[:1]:
            settings.m_DynamicBackendsPath = folder
        RUNTIMES.append(pyarmnn.IRuntime(settings))
    return RUNTIMES[0]


def load(model: bytes, options: dict[str, Any], outputs: list[str]) -> Any:
    runtime, settings = _runtime(), pyarmnn.TfLiteParserOptions()
    if options["backend"] not in map(str, runtime.GetDeviceSpec().GetSupportedBackends()):
        raise Down(f"this Arm NN has no back end {options['backend']}")
    parser = pyarmnn.ITfLiteParser(settings)
    with tempfile.NamedTemporaryFile(suffix=".tflite") as file:
        file.write(model)
        file.flush()
        network = parser.CreateNetworkFromBinaryFile(file.name)
    sources = [parser.GetNetworkInputBindingInfo(0, name) for name in parser.GetSubgraphInputTensorNames(0)]
    results = [parser.GetNetworkOutputBindingInfo(0, name) for name in parser.GetSubgraphOutputTensorNames(0)]
    backends = [pyarmnn.BackendId(options["backend"])]
    optimized, _ = pyarmnn.Optimize(network, backends, runtime.GetDeviceSpec(), pyarmnn.OptimizerOptions())
    number, _ = runtime.LoadNetwork(optimized)

    def run(inputs: dict[str, Any]) -> list[Any]:
        tensors = pyarmnn.make_output_tensors(results)
        runtime.EnqueueWorkload(number, pyarmnn.make_input_tensors(sources, list(inputs.values())), tensors)
        return [np.array(array) for array in pyarmnn.workload_tensors_to_ndarray(tensors)]

    weakref.finalize(run, runtime.UnloadNetwork, number)
    return run
