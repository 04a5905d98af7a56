"""What the readers make of constants: folded from quantized ones, of types that NumPy lacks, sparse, or outputs."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from difftest import api
from difftest.formats import encode
from difftest.formats.model import Shapes
from difftest.graph import Graph, Node, Quantization, Tensor, stored
from difftest.models import scope
from difftest.models.loading import load_model
from difftest.results.errors import UsageError
from tests.support.models import from_text

WEIGHTS = np.random.default_rng(0).integers(-20, 20, (8, 8)).astype(np.int8)
SCALE = np.float32(0.01)
FOLDS = {
    "reshape": "d = DequantizeLinear(w, s)  k = Constant<value_ints=[8, 8]>()  v = Reshape(d, k)",
    "mul": "d = DequantizeLinear(w, s)  m = Mul(d, s)  v = Transpose(m)",
    "cast": "c = Cast<to=1>(w)  v = Mul(c, s)",
    "through integers": "i = Cast<to=7>(w)  n = Neg(i)  c = Cast<to=1>(n)  v = Mul(c, s)",
}
QUANTIZES = "q = QuantizeLinear(x, s)  t = DequantizeLinear(q, s)"


@pytest.fixture(autouse=True)
def in_the_workspace(workspace, monkeypatch):
    monkeypatch.chdir(workspace.path)


def saved(body, outputs="float[2,8] y", inputs="float[2,8] x", s=SCALE, after=""):
    return from_text("m.onnx", f"g ({inputs}) => ({outputs}) {{ {body} }} {after}", w=WEIGHTS, s=np.array(s))


def graph_of(workspace, name="m.onnx"):
    return load_model(workspace.path / name, Shapes(), 0).graph


@pytest.mark.parametrize("fold", FOLDS)
def test_an_unknown_layer_on_folded_quantized_weights_is_no_pass(fold):
    path = saved(FOLDS[fold] + '  a = Relu(x)  y = Einsum<equation="ij,jk->ik">(a, v)')
    summary = api.check(path, targets=["ort-noopt"])
    assert summary.exit_code == 3 and summary.targets["ort-noopt"].coverage.unjudged == {"Einsum": 1}


@pytest.mark.parametrize("fold", FOLDS)
def test_a_known_layer_on_them_is_weight_only(fold, workspace):
    path = saved(f"{FOLDS[fold]}  {QUANTIZES}  r = Sigmoid(t)  y = MatMul(r, v)")
    assert api.verify(path).exit_code == 3
    graph = stored.decode(stored.encode(graph_of(workspace)))
    assert [node.op for node in graph.nodes if scope.is_weight_only(graph, node)] == ["fully_connected"]


@pytest.mark.parametrize(
    "body",
    [
        'k = Shape(w)  c = ConstantOfShape(k)  y = Einsum<equation="ij,jk->ik">(x, c)',
        "k = Shape(w)  c = Cast<to=1>(k)  m = ReduceMax(c)  y = Mod<fmod=1>(x, m)",
        "b = Constant<value=uint8[2,8] {0,1,0,1,0,1,0,1,0,1,0,1,0,1,0,1}>()  i = Cast<to=7>(b)"
        "  y = GatherElements(x, i)",
    ],
)
def test_shapes_and_indices_are_not_quantized(body, workspace):
    saved(body)
    graph = graph_of(workspace)
    assert graph.ops == ["opaque"] and not scope.unjudged(graph)


def test_tflite_weights_stay_quantized_and_an_output_is_float(workspace):
    tensors = [
        Tensor("w", "int8", (8, 8), Quantization.per_tensor(SCALE, 0), WEIGHTS),
        *(Tensor(name, "float32", (8, 8)) for name in "dvxy"),
    ]
    nodes = (
        Node("dequantize", ("w",), ("d",)),
        Node("reshape", ("d",), ("v",), {"shape": (8, 8)}),
        Node("batch_matmul", ("x", "v"), ("y",), {"transpose_a": False, "transpose_b": False}),
    )
    written = Graph({tensor.name: tensor for tensor in tensors}, nodes, ("x",), ("y", "d"))
    (workspace.path / "m.tflite").write_bytes(encode(written, "tflite"))
    graph = graph_of(workspace, "m.tflite")
    assert scope.is_weight_only(graph, graph.nodes[-1])
    np.testing.assert_array_equal(graph.tensors["d"].data, WEIGHTS * SCALE, strict=True)


def test_a_dequantized_constant_can_be_an_output_and_weights(workspace):
    path = saved("c = DequantizeLinear(w, s)  y = Gemm<transB=1>(x, c)", "float[2,8] y, float[8,8] c")
    graph = graph_of(workspace)
    np.testing.assert_array_equal(graph.tensors["c"].data, WEIGHTS * SCALE, strict=True)
    assert graph.inputs_of(graph.nodes[0])[1].dtype == "int8"
    assert api.check(path, targets=["ort-noopt"]).exit_code == 0


@pytest.mark.parametrize(("error", "exit_code"), [(0, 0), (1, 3)])
def test_a_captured_constant_output_is_compared(error, exit_code):
    path = saved("c = DequantizeLinear(w, s)  y = Relu(x)", "float[2,8] y, float[8,8] c")
    x = np.ones((2, 8), np.float32)
    assert api.check(path, inputs={"x": x}, outputs={"y": x, "c": WEIGHTS * SCALE + error}).exit_code == exit_code


@pytest.mark.parametrize(("factor", "exit_code"), [(1, 0), (2, 1)])
def test_folded_weights_are_verified_against_the_float_model(factor, exit_code):
    text = "g (float[2,8] x) => (float[2,8] y) { y = MatMul(x, v) }"
    twin = from_text("float.onnx", text, v=WEIGHTS * SCALE * factor)
    assert api.verify(saved(FOLDS["cast"] + "  y = MatMul(x, v)"), float_model=twin).exit_code == exit_code


def test_a_folded_output_keeps_float16(workspace):
    saved("d = DequantizeLinear(w, s)  c = Transpose(d)  y = Relu(x)", "float[2,8] y, float16[8,8] c", s=np.float16(2))
    np.testing.assert_array_equal(graph_of(workspace).tensors["c"].data, WEIGHTS.T * np.float16(2), strict=True)


def with_sparse(indices, dims=(2, 8), as_node=False):
    model = onnx.load(saved(f"{QUANTIZES}  y = Add(t, b)"))
    values = numpy_helper.from_array(np.array([1, 2], np.float32), "b")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), dims)
    if as_node:
        model.graph.node.insert(0, helper.make_node("Constant", [], ["b"], sparse_value=sparse))
    else:
        model.graph.sparse_initializer.append(sparse)
    onnx.save(model, "m.onnx")
    return "m.onnx"


@pytest.mark.parametrize(("indices", "as_node"), [([1, 11], False), ([[0, 1], [1, 3]], False), ([1, 11], True)])
def test_sparse_constants_are_made_dense(indices, as_node, workspace):
    path = with_sparse(indices, as_node=as_node)
    assert graph_of(workspace).tensors["b"].data.tolist() == [[0, 1, 0, 0, 0, 0, 0, 0], [0, 0, 0, 2, 0, 0, 0, 0]]
    assert api.check(path, targets=["ort-noopt"]).exit_code == 0


def test_huge_and_damaged_sparse_constants_are_refused():
    with pytest.raises(UsageError, match="too large"):
        api.check(with_sparse([1, 11], (1 << 20, 1 << 20)), targets=["ort-noopt"])
    with pytest.raises(UsageError, match="damaged"):
        api.check(with_sparse([1, 16]), targets=["ort-noopt"])


@pytest.mark.parametrize("inputs", ["", "float[2,8] x"])
def test_a_model_of_constants_alone_is_valid_but_not_judged(inputs):
    path = saved("y = DequantizeLinear(w, s)", "float[8,8] y", inputs)
    for command in (api.verify, lambda path: api.check(path, targets=["ort-noopt"])):
        with pytest.raises(UsageError, match=r"is valid, but .* no operator reads an input"):
            command(path)


FUNCTION = '<domain: "acme", opset_import: ["": 19, "acme": 1]> F (i, s) => (o) { %s }'


@pytest.mark.parametrize(
    ("body", "exit_code"),
    [
        ("a = Mul(i, s)  o = Relu(a)", 0),
        ("q = QuantizeLinear(i, s)  o = DequantizeLinear(q, s)", 0),
        ("q = QuantizeLinear(i, s)  d = DequantizeLinear(q, s)  o = Erf(d)", 3),
    ],
)
def test_a_local_function_is_judged_by_its_body(body, exit_code):
    text = "g (float[2,8] x) => (float[2,8] y) <float s = {0.5}> { t = Tanh(x)  y = acme.F(t, s) }" + FUNCTION % body
    assert api.check(from_text("m.onnx", text), targets=["ort-noopt"]).exit_code == exit_code


def test_a_function_that_calls_itself_stays_opaque(workspace):
    saved("y = acme.F(x, s)", after=FUNCTION % "o = acme.F(i, s)")
    assert [node.label for node in scope.unjudged(graph_of(workspace))] == ["F"]


def saved_ir(type_name, values, layer):
    openvino = pytest.importorskip("openvino")
    ops = openvino.opset13
    x = ops.parameter([2, 8], np.float32, name="x")
    weights = ops.convert(ops.constant(values, dtype=getattr(openvino.Type, type_name)), np.float32)
    openvino.save_model(openvino.Model(layer(ops, x, weights), [x]), "m.xml", compress_to_fp16=False)


@pytest.mark.parametrize(
    ("type_name", "levels"),
    [
        ("f8e4m3", [-1.5, 0.25, 448]),
        ("f8e5m2", [-1.5, 0.25, 512]),
        ("f8e8m0", [0.25, 1, 8]),
        ("f4e2m1", [-6, 0.5, 3]),
        ("nf4", [-1, 0, 1]),
        ("i4", [-8, 0, 7]),
        ("u2", [0, 1, 3]),
        ("u1", [0, 1, 1]),
    ],
)
def test_ir_types_that_numpy_lacks_give_their_values(type_name, levels, workspace):
    values = np.resize(np.array(levels), (8, 8))
    values = values.astype(np.float32) if values.dtype.kind == "f" or type_name == "nf4" else values
    saved_ir(type_name, values, lambda ops, x, w: [ops.matmul(x, w, False, True)])
    graph = graph_of(workspace, "m.xml")
    (node,) = graph.nodes
    assert scope.is_weight_only(graph, node)
    np.testing.assert_array_equal(graph.inputs_of(node)[1].real_data[0], values)


def test_grouped_ir_weights_stay_quantized_and_an_output_is_float(workspace):
    def layer(ops, x, w):
        scaled = ops.multiply(w, np.arange(1, 17, dtype=np.float32).reshape(8, 2, 1))
        return [ops.matmul(x, ops.reshape(scaled, np.array([8, 8]), False), False, True), w]

    saved_ir("i8", WEIGHTS.reshape(8, 2, 4), layer)
    graph = graph_of(workspace, "m.xml")
    assert scope.is_weight_only(graph, graph.nodes[0])
    expected = WEIGHTS.reshape(8, 2, 4).astype(np.float32)
    np.testing.assert_array_equal(graph.tensors[graph.outputs[1]].data, expected, strict=True)
