import re

import pytest

from difftest.adapters.titles import pattern_of, title_of
from difftest.results.outcome import Kind, Outcome

REPEATS = [
    (
        "Fail: Node (reshape_q) Op (QuantizeLinear) output_dtype INT8 does not match type UINT8.",
        "Fail: Node () Op (QuantizeLinear) output_dtype UINT8 does not match type INT8.",
    ),
    (
        'In Node, ("", Pool, "com.microsoft", -1) : ("t4": tensor(int8),) , Error Unrecognized attribute: dilations',
        'In Node, ("", Pool, "com.microsoft", -1) : ("x": tensor(uint8),"s": tensor(float),) , Error Unrecognized attribute: dilations',  # noqa: E501
    ),
    (
        "the LHS lv has shape R.shape([2, 1]), while the RHS lv5 has shape R.shape([1, 2, 3, 4])",
        "the LHS lv12 has shape R.shape([7]), while the RHS lv has shape R.shape([3, 3])",
    ),
    ("cannot read /tmp/a1/model.onnx at 0x7ffe12", "cannot read /tmp/zz/model.onnx at 0x1"),
]


def error(message):
    return title_of(Outcome(Kind.COMPILE_ERROR, message=message))


@pytest.mark.parametrize(("first", "second"), REPEATS)
def test_repeats_share_a_title_that_matches_both(first, second):
    assert error(first) == error(second)
    assert re.match(pattern_of(error(first)), first) and re.match(pattern_of(error(first)), second)


def test_different_errors_do_not():
    messages = [first for first, _ in REPEATS] + [f"Node number 2 ({op}) failed" for op in ("CONV_2D", "MAX_POOL_2D")]
    assert len(set(map(error, messages))) == len(messages)


def test_corrupted_memory_is_one_title_and_an_assertion_another():
    def crash(signal, log):
        return title_of(Outcome(Kind.CRASH, message=f"killed by {signal}", log=log))

    assert crash("SIGSEGV", "") == crash("SIGABRT", "malloc(): corrupted top size")
    assert len({crash("SIGSEGV", ""), crash("SIGABRT", ""), crash("SIGABRT", "Check failed: shift <= 31")}) == 3
