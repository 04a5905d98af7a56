from contextlib import suppress

import pytest

from difftest.formats import encode
from difftest.formats.onnx.export import WRITERS as ONNX
from difftest.formats.tflite.export import WRITERS as TFLITE
from difftest.generators import CaseStream, cases
from difftest.generators.strategies import STRATEGIES
from difftest.npu.compiler import KERNELS
from difftest.ops import OPERATORS
from difftest.oracle.intervals import RULES
from difftest.results.errors import Unsupported
from tests.support.models import READERS

TABLES = {"onnx": ONNX, "tflite": TFLITE, "strategies": STRATEGIES, "npu": KERNELS, "intervals": RULES}


def test_the_readers_reach_every_operator():
    stream, seen = CaseStream(cases((1, 1)), 0), {"onnx": set(), "tflite": set()}
    for graph in (stream.case(number).graph for number in range(1500)):
        for format, read in READERS.items():
            with suppress(Unsupported):
                seen[format].update(read(encode(graph, format)).graph.ops)
    assert OPERATORS.keys() - seen["tflite"] == set()
    # ONNX has these only as several operators, which are read as they stand.
    assert OPERATORS.keys() - seen["onnx"] == {"pack", "unpack", "rsqrt", "squared_difference"}


@pytest.mark.parametrize("table", TABLES)
def test_every_operator_is_in_every_table(table):
    assert TABLES[table].keys() == OPERATORS.keys()
