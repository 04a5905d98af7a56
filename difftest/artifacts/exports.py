"""A finding in the forms that runtimes' own test suites take. None of them needs difftest."""

import re
from collections.abc import Callable, Iterator

import numpy as np

from difftest.artifacts.folder import Evidence, render, report
from difftest.artifacts.private_settings import shareable
from difftest.artifacts.rendering import templates
from difftest.artifacts.script import script
from difftest.graph import Array
from difftest.results.errors import UsageError
from difftest.store.finding import Finding
from difftest.store.findings import with_record
from difftest.store.folders import files_of

Files = dict[str, bytes]
_C_TYPES = {"float32": "float", "float64": "double", "bool": "uint8_t", "float16": "uint16_t"}


def _onnx_test_data(finding: Finding, evidence: Evidence) -> Files:
    """Return the layout of ONNX's backend tests: the model, and test_data_set_0/ with inputs and outputs."""
    from onnx import numpy_helper

    case = evidence.case
    if "onnx" not in evidence.models or finding.defect or case.samples > 1:
        raise UsageError("ONNX test data needs a valid ONNX model that fails on one set of inputs: use --as pytest")
    tensors = {f"input_{i}": (name, case.inputs[name][-1, ...]) for i, name in enumerate(case.graph.inputs)}
    tensors |= {f"output_{i}": (name, evidence.expected[name]) for i, name in enumerate(case.graph.outputs)}
    files = {
        f"test_data_set_0/{file}.pb": numpy_helper.from_array(values, name).SerializeToString()
        for file, (name, values) in tensors.items()
    }
    slack = max(
        np.nan_to_num(np.maximum(legal.hi - evidence.expected[name], evidence.expected[name] - legal.lo)).max()
        for name, legal in evidence.bounds.items()
    )
    how = (
        "Run `model.onnx` on `test_data_set_0`. The outputs there are exactly rounded. "
        f"Legal ones differ from them by at most {slack:.3g}."
    )
    return {**files_of(evidence.models), **files, "README.md": report(finding, evidence, how).encode()}


def _pytest_file(finding: Finding, evidence: Evidence) -> Files:
    """Return one test file that holds the model and its data."""
    if evidence.target.capabilities.emulated:
        raise UsageError(f"{finding.target} is difftest's own emulator, so no test can do without difftest: use --as c")
    name = re.sub(r"\W+", "_", finding.id, flags=re.ASCII)
    return {f"test_{name}.py": script(finding, evidence, as_test=True).encode()}


def _arrays(evidence: Evidence) -> Iterator[tuple[str, str, Array]]:
    """Yield the inputs, expected outputs and bounds, each as (its name in C, the tensor's name, its values)."""
    case = evidence.case
    for sample in range(case.samples):
        stem = "input" if sample == case.samples - 1 else f"before_{sample + 1}_input"
        for i, name in enumerate(case.graph.inputs):
            yield f"{stem}_{i}", name, case.inputs[name][sample, ...]
    for i, name in enumerate(case.graph.outputs):
        if legal := evidence.bounds.get(name):
            y = evidence.expected[name]
            yield f"expected_{i}", name, y
            limit = np.finfo(y.dtype).max if y.dtype.kind == "f" else np.inf
            yield f"lowest_{i}", name, np.clip(legal.lo, -limit, limit).astype(y.dtype)
            yield f"highest_{i}", name, np.clip(legal.hi, -limit, limit).astype(y.dtype)


def _literals(values: Array) -> list[str]:
    """Return the values as exact C literals. A float16 is given by its bits."""
    if values.dtype.kind == "f" and values.itemsize > 2:
        spelled = {"inf": "INFINITY", "-inf": "-INFINITY", "nan": "NAN"}
        return [spelled.get(value.hex(), value.hex()) for value in values.ravel().tolist()]
    whole = values.ravel().view(np.uint16) if values.dtype.kind == "f" else values.ravel()
    return [str(int(value)) for value in whole]


def _raw_and_c(finding: Finding, evidence: Evidence) -> Files:
    """Return the model and its tensors as raw files, and again as arrays in a C header."""
    if not evidence.models:
        raise UsageError("no model format can express this case: use its case.json")
    models, tensors = files_of(evidence.models), list(_arrays(evidence))
    rows = [(name.replace(".", "_"), name, np.frombuffer(data, np.uint8)) for name, data in models.items()] + tensors
    arrays = [
        {
            "name": name,
            "about": re.sub(r"[^\w .:-]", "_", tensor, flags=re.ASCII) + f": {values.dtype}{list(values.shape)}",
            "type": _C_TYPES.get(values.dtype.name, f"{values.dtype}_t"),
            "literals": _literals(values),
        }
        for name, tensor, values in rows
    ]
    how = (
        "Feed `input_N.bin` to the model's input N, after any `before_*` inputs. Each element of output N must lie "
        "from `lowest_N.bin` to `highest_N.bin`. The files are raw and little-endian, and `test_data.h` has them as C "
        "arrays."
    )
    return {
        **models,
        **{f"{name}.bin": values.tobytes() for name, _, values in tensors},
        "test_data.h": templates().get_template("test_data.h.j2").render(arrays=arrays).encode(),
        "README.md": report(finding, evidence, how).encode(),
    }


def _folder(finding: Finding, evidence: Evidence) -> Files:
    """Return a finding's folder, written anew."""
    return with_record(shareable(finding, evidence.target), evidence.case, render(finding, evidence))


FORMS: dict[str, Callable[[Finding, Evidence], Files]] = {
    "pytest": _pytest_file,
    "onnx": _onnx_test_data,
    "c": _raw_and_c,
    "finding": _folder,
}
"""The values of `export --as`, each with the function that makes its files."""
