import numpy as np
import pytest

from difftest.graph import DTYPES, Quantization, Tensor
from difftest.graph.dtype import IntegerType
from difftest.oracle.arithmetic import Arithmetic
from difftest.oracle.judge import Judge
from tests.support.graphs import Sketch


@pytest.mark.parametrize(
    ("name", "bits", "storage", "limits", "middle"),
    [
        ("int4", 4, "int8", (-8, 7), 0),
        ("uint2", 2, "uint8", (0, 3), 2),
        ("uint8", 8, "uint8", (0, 255), 128),
        ("int16", 16, "int16", (-32768, 32767), 0),
    ],
)
def test_an_integer_type_knows_its_range(name, bits, storage, limits, middle):
    dtype = DTYPES[name]
    assert (dtype.bits, dtype.storage, dtype.range, dtype.middle) == (bits, storage, limits, middle)
    assert (dtype.is_signed, dtype.is_sub_byte) == (name.startswith("int"), bits < 8)


def test_storing_rounds_ties_to_even_and_clamps():
    tensor = Tensor("x", "int4", (5,), Quantization.per_tensor(0.5, 1))
    np.testing.assert_array_equal(
        tensor.store(np.array([0.25, 0.75, 9, -9, np.nan])), np.int8([1, 3, 7, -8, -8]), strict=True
    )


def test_a_float_type_has_wider_gaps_between_larger_values():
    half = DTYPES["float16"]
    assert half.round(np.array([2049.0, 2051.0])).tolist() == [2048, 2052]
    assert half.spacing(np.array([1.0, -2048.0])).tolist() == [2**-10, 2]


class MultiplesOfFour(IntegerType):
    def round(self, values):
        return 4 * np.rint(values / 4)

    def spacing(self, values):
        return 4

    def round_interval(self, lo, hi):
        return self.clamp(4 * np.ceil(lo / 4 - 0.5)), self.clamp(4 * np.floor(hi / 4 + 0.5))


def test_storing_and_the_oracle_follow_the_grid_of_a_new_type(monkeypatch):
    monkeypatch.setitem(DTYPES, "coarse", MultiplesOfFour("coarse", "int8", 6, (-128, 124)))
    sketch = Sketch()
    y = sketch.op("quantize", [sketch.input([5, 6, 127], 1.0)], 1.0, dtype="coarse")
    case = sketch.case()
    assert case.graph.tensors[y].store(np.array([5.0, 7.0, 127.0])).tolist() == [4, 8, 124]
    judge = Judge(case, Arithmetic())
    legal = judge.envelope()[y]
    assert (legal.lo.tolist(), legal.hi.tolist()) == ([[4, 4, 124]], [[4, 8, 124]])
    assert not judge.is_loose
