"""Where TFLite lets an int16 tensor have a zero point."""

import pytest

from difftest.execution.prepared import PreparedCase
from difftest.formats import PORTABLE
from tests.support.graphs import Sketch


def one_node(op, x, y):
    sketch = Sketch()
    sketch.op(op, [sketch.input([[1, 20, 30]], *x)], *y, **({"axis": 1} if op == "softmax" else {}))
    return sketch.case()


def broken(case):
    return [(tensor.name, rule) for tensor, rule in PORTABLE.violations(case.graph, case.graph.nodes[0])]


@pytest.mark.parametrize(
    ("op", "x", "y", "tensor"),
    [
        ("softmax", (0.01, 9, "int16"), (2**-15, 0, "int16"), "t0"),
        ("quantize", (0.01, 9, "int16"), (0.02, 0, "int16"), "t0"),
        ("quantize", (0.01, 0, "int16"), (0.02, 9, "int16"), "t1"),
        ("dequantize", (0.01, 9, "int16"), (None,), "t0"),
    ],
)
def test_an_int16_zero_point_is_invalid(op, x, y, tensor):
    case = one_node(op, x, y)
    assert broken(case) == [(tensor, "int16 has zero point 0")]
    assert not PORTABLE.allows(case.graph)


@pytest.mark.parametrize(
    ("x", "y"), [((None,), (0.01, 9, "int16")), ((0.1, 3), (0.01, 9, "int16")), ((0.01, 9, "int16"), (0.1, 3))]
)
def test_a_quantize_to_another_type_takes_one(tester, x, y):
    assert tester("litert-ref").test(PreparedCase(one_node("quantize", x, y)), by_layers=False).status == "passed"


def test_a_softmax_from_8_to_16_bits_has_fixed_parameters():
    assert broken(one_node("softmax", (0.1, 9), (2**-16, -32768, "int16"))) == []
    assert broken(one_node("softmax", (0.1, 9), (2**-15, 0, "int16"))) == [
        ("t1", "softmax gives scale 1/65536 and zero point -32768")
    ]
