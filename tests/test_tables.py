import pytest

from difftest.formats.onnx.export import WRITERS as ONNX
from difftest.formats.tflite.export import WRITERS as TFLITE
from difftest.generators.strategies import STRATEGIES
from difftest.npu.compiler import KERNELS
from difftest.ops import OPERATORS
from difftest.oracle.intervals import RULES

TABLES = {"onnx": ONNX, "tflite": TFLITE, "strategies": STRATEGIES, "npu": KERNELS, "intervals": RULES}


@pytest.mark.parametrize("table", TABLES)
def test_every_operator_is_in_every_table(table):
    assert TABLES[table].keys() == OPERATORS.keys()
