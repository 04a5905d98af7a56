"""The versions of operators in the .tflite files that difftest writes."""

from contextlib import suppress

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from difftest.formats import encode
from difftest.formats.tflite.versions import VERSIONS, version_of
from difftest.generators import CaseStream, cases
from difftest.graph import Quantization, Tensor
from difftest.results.errors import Unsupported
from tests.support.graphs import Sketch, single
from tests.support.paths import SHARED

NAMES = {code: name.lower() for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
TYPES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}
CONVERTED = SHARED / "models"


def name_of(code):
    return NAMES[max(code.builtinCode, code.deprecatedBuiltinCode)]


def versions(data):
    return {name_of(code): code.version for code in schema.ModelT.InitFromPackedBuf(data, 0).operatorCodes}


@pytest.mark.parametrize(
    ("op", "dtype", "rank", "attrs", "version"),
    [
        ("add", "int16", 1, {}, 3),
        ("sub", "int16", 1, {}, 5),
        ("mul", "int16", 1, {}, 4),
        ("mul", "int8", 1, {}, 2),
        ("max_pool_2d", "int16", 4, {}, 3),
        ("transpose", "int8", 5, {"permutation": (4, 3, 2, 1, 0)}, 4),
        ("pad", "uint8", 5, {"pads": ((0, 1),) * 5}, 4),
        ("resize_bilinear", "int8", 4, {"size": (3, 3), "coordinates": "half_pixel"}, 3),
        ("resize_bilinear", "int8", 4, {"size": (3, 3), "coordinates": "align_corners"}, 2),
        ("tile", "int8", 1, {"multiples": (2,)}, 3),
        ("relu", "uint8", 1, {}, 2),
        ("leaky_relu", "int8", 1, {}, 1),
    ],
)
def test_a_version_follows_from_types_ranks_and_options(op, dtype, rank, attrs, version):
    sketch = Sketch()
    x = sketch.input(np.ones((2,) * rank), 0.1, 0, dtype)
    sketch.op(op, [x, x] if op in ("add", "sub", "mul") else [x], 0.1, 0, dtype, **attrs)
    assert versions(encode(sketch.case().graph, "tflite")) == {op: version}


def test_operators_of_one_kind_share_the_highest_version():
    sketch = Sketch()
    x = sketch.input([1], 0.1)
    sketch.op("mul", [sketch.op("mul", [x, x], 0.001), x], 0.1)
    assert versions(encode(sketch.case().graph, "tflite")) == {"mul": 3}


def test_the_table_has_just_the_operators_that_are_written():
    stream = CaseStream(cases((1, 2), portable=1), 0)
    written = set(versions(encode(single("clip", [1], 0.1, 0.1, lowest=0.0, highest=1.0).graph, "tflite")))
    for number in range(800):
        with suppress(Unsupported):
            written.update(versions(encode(stream.case(number).graph, "tflite")))
    assert written == VERSIONS.keys()


@pytest.mark.skipif(not CONVERTED.exists(), reason="the shared models are absent")
@pytest.mark.parametrize("name", ["kws_int8", "resnet8_int8", "movenet_lightning_int8", "seanet_conv_16x8"])
def test_the_table_agrees_with_files_from_the_converter(name):
    data = (CONVERTED / f"{name}.tflite").read_bytes()
    model, ours = schema.ModelT.InitFromPackedBuf(data, 0), {}

    def tensor(index):
        entry = model.subgraphs[0].tensors[index]
        scales = entry.quantization and entry.quantization.scale
        quantization = None if scales is None else Quantization.per_tensor(float(scales[0]), 0)
        return Tensor("", TYPES[entry.type], () if entry.shape is None else tuple(entry.shape), quantization)

    for node in model.subgraphs[0].operators:
        if (op := name_of(model.operatorCodes[node.opcodeIndex])) in VERSIONS:
            inputs = [tensor(index) for index in node.inputs if index >= 0]
            version = version_of(op, inputs, tensor(node.outputs[0]), node.builtinOptions)
            ours[op] = max(version, ours.get(op, 1))
    assert ours and ours == {op: versions(data)[op] for op in ours}
