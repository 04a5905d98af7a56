"""`assert_legal`, as a user's own test suite calls it."""

import numpy as np
import pytest

from difftest.results.errors import UsageError
from difftest.testing import assert_legal
from tests.support.graphs import single

CASE = single("relu", [5, -3, 8], 0.25, 0.5)


def test_either_side_of_a_tie_is_legal_and_a_step_off_is_not():
    assert assert_legal(CASE, [np.array([[2, 0, 4]], "int8")])
    assert assert_legal(CASE, {"t1": np.array([[3, 0, 4]], "int8")}, arithmetic="float32")
    with pytest.raises(AssertionError, match=r"t1\[2\] is 5 in sample 0, and only 4 to 4 is legal(?s:.*)relu\(t0\)"):
        assert_legal(CASE, [np.array([[2, 0, 5]], "int8")], arithmetic="float32")


def test_an_output_of_another_type_is_wrong_and_a_mistaken_call_says_what_it_needs():
    with pytest.raises(AssertionError, match="has type uint8, not int8"):
        assert_legal(CASE, [np.array([[2, 0, 4]], "uint8")])
    for outputs, cause in (([np.zeros(3, "int8")], "leading axis"), ({}, "lack 't1'"), ([], "1 output")):
        with pytest.raises(UsageError, match=cause):
            assert_legal(CASE, outputs)
    with pytest.raises(UsageError, match="Did you mean 'xnnpack'"):
        assert_legal(CASE, [np.zeros((1, 3), "int8")], arithmetic="xnnpak")
