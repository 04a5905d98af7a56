"""Model files that the tests make for themselves."""
# ruff: noqa: E501

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from difftest.formats import encode
from difftest.formats.model import Shapes
from difftest.formats.onnx import reader as onnx_reader
from difftest.formats.tflite import reader as tflite_reader
from difftest.graph import Case
from difftest.ops import evaluate
from tests.support.graphs import Sketch
from tests.support.paths import SHARED

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="there is no shared folder beside the checkout")


def deep_network(scale=0.05, depth=12):
    """Convolutions with a padded one and a sum in the middle, ending in a softmax. With no `scale` it is float."""
    sketch, rng = Sketch(), np.random.default_rng(0)
    x = sketch.input(rng.integers(-100, 100, (1, 6, 6, 8)) * (1 if scale else 0.05), scale, 3)
    for layer in range(depth):
        steps, bias = rng.integers(-127, 128, (8, 1, 1, 8)), rng.integers(-500, 500, 8)
        if not scale:
            operands = [x, sketch.constant(steps * 0.0047, None), sketch.constant(bias * 0.05 * 0.0047, None)]
        else:
            operands = [x, sketch.constant(steps, 0.0047), sketch.constant(bias, scale * 0.0047, dtype="int32")]
        x = sketch.op("conv_2d", operands, scale, 3)
        if layer == depth // 2:
            x = sketch.op("pad", [x], scale, 3, pads=((0, 0), (1, 0), (0, 0), (0, 0)))
    sketch.op("softmax", [x], scale and 1 / 256, -128, axis=3)
    return sketch.case()


def save(path, case):
    """Writes the model, and beside it inputs.npz. Returns all its exactly rounded tensors."""
    path.write_bytes(encode(case.graph, path.suffix[1:]))
    np.savez(path.with_name("inputs.npz"), **{name: values[0] for name, values in case.inputs.items()})
    return {name: values[0] for name, values in evaluate(Case(case.graph, case.inputs)).items()}


def from_text(path, text, **constants):
    """ONNX's text syntax, with constants that are too long to write in it."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 19, "com.microsoft": 1, "acme": 1]>\n{text}')
    model.graph.initializer.extend(numpy_helper.from_array(values, name) for name, values in constants.items())
    onnx.save(model, path)
    return path


def with_constant_parameters(test):
    """One of ONNX's node tests, with all inputs but the first folded to constants."""
    model, (inputs, outputs) = onnx.ModelProto(), test.data_sets[0]
    model.CopyFrom(test.model)
    arrays = [
        numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x) for x in (*inputs, *outputs)
    ]
    for value, array in list(zip(model.graph.input, arrays))[1:]:
        model.graph.initializer.append(numpy_helper.from_array(array, value.name))
    del model.graph.input[1:]
    return helper.make_model(model.graph, opset_imports=model.opset_import), arrays[0], arrays[len(inputs) :]


LOG = """\
D [setup_node:440]Setup node id[0] uid[1] op[CONV2D]
D [validate_op_io_types:165]Validate [CONV2D]
D [print_tensor:139]in(0) : id[   1] vtl[0] const[0] shape[ 8, 8, 3, 1   ] fmt[u8 ] qnt[ASM zp=128, scale=0.007874]
D [print_tensor:139]in(1) : id[   2] vtl[0] const[1] shape[ 3, 3, 3, 4   ] fmt[u8 ] qnt[ASM zp=120, scale=0.020000]
D [print_tensor:139]in(2) : id[   3] vtl[0] const[1] shape[ 4            ] fmt[i32] qnt[ASM zp=  0, scale=0.000157]
D [print_tensor:139]out(0): id[   4] vtl[2] const[0] shape[ 4, 4, 4, 1   ] fmt[u8 ] qnt[ASM zp=  0, scale=0.031373]
D [setup_node:440]Setup node id[1] uid[2] op[CONV2D]
D [print_tensor:139]in(0) : id[   4] vtl[2] const[0] shape[ 4, 4, 4, 1   ] is_scalar[0] fmt[u8 ] qnt[ASM zp=  0, scale=0.031373]
D [print_tensor:139]in(1) : id[   5] vtl[0] const[1] shape[ 3, 3, 4, 1   ] fmt[u8 ] qnt[ASM zp=131, scale=0.010000]
D [print_tensor:139]in(2) : None
D [print_tensor:139]out(0): id[   6] vtl[2] const[0] shape[ 4, 4, 4, 1   ] fmt[u8 ] qnt[ASM zp=  0, scale=0.031373]
D [setup_node:440]Setup node id[2] uid[3] op[ADD]
D [print_tensor:139]in(0) : id[   4] vtl[2] const[0] shape[ 4, 4, 4, 1   ] fmt[u8 ] qnt[ASM zp=  0, scale=0.031373]
D [print_tensor:139]in(1) : id[   6] vtl[2] const[0] shape[ 4, 4, 4, 1   ] fmt[u8 ] qnt[ASM zp=  0, scale=0.031373]
D [print_tensor:139]out(0): id[   7] vtl[2] const[0] shape[ 4, 4, 4, 1   ] fmt[u8 ] qnt[ASM zp=  0, scale=0.031373]
D [setup_node:440]Setup node id[3] uid[4] op[SIGMOID]
D [print_tensor:139]in(0) : id[   7] vtl[2] const[0] shape[ 4, 4, 4, 1   ] fmt[u8 ] qnt[ASM zp=  0, scale=0.031373]
D [print_tensor:139]out(0): id[   8] vtl[2] const[0] shape[ 4, 4, 4, 1   ] fmt[u8 ] qnt[ASM zp=  0, scale=0.031373]
D [setup_node:440]Setup node id[4] uid[5] op[POOL]
D [print_tensor:139]in(0) : id[   8] vtl[2] const[0] shape[ 4, 4, 4, 1   ] fmt[u8 ] qnt[ASM zp=  0, scale=0.031373]
D [print_tensor:139]out(0): id[   0] vtl[0] const[0] shape[ 1, 1, 4, 1   ] fmt[u8 ] qnt[ASM zp=  0, scale=0.031373]
Compile graph fail.
"""


READERS = {
    "onnx": lambda data: onnx_reader.read(data, None, Shapes()),
    "tflite": lambda data: tflite_reader.read(data, Shapes()),
}
