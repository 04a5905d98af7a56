import re
import traceback

import pytest

from difftest.adapters.outcome import Outcome
from difftest.adapters.titles import pattern_of, stored_titles, title_of
from difftest.results.status import Kind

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


CALLERS = "RuntimeError: Exception from src/inference/src/cpp/core.cpp:117:\nException from src/dev/plugin.cpp:54:\n"
CHECKS = {
    "openvino": CALLERS + "Check '{}' failed at src/plugins/intel_cpu/{}.cpp:{}\n",
    "late": CALLERS
    + "Check 'false' failed at src/a.cpp:1: "
    + "words " * 70
    + "Check '{}' failed at src/{}.cpp:{}: why",
    "litert": "RuntimeError: tflite/kernels/{1}.cc:{2} {0} was not true.Node number 0 (ADD) failed to prepare.",
    "onnxruntime": "Fail: /src/core/{1}.cc:{2} void f(const Tensor*, float&) {0} was false. ",
    "assert": "python3: ./src/{1}.cpp:{2}: void f(): Assertion `{0}' failed.",
}


@pytest.mark.parametrize("form", CHECKS)
def test_a_failed_check_is_known_by_its_condition_and_file_and_not_by_its_line(form):
    def title(condition, file, line):
        message = CHECKS[form].format(condition, file, line)
        assert re.match(pattern_of(error(message)), " ".join(message.split())) and len(error(message)) <= 300
        return error(message)

    assert title("rank==4", "conv", 52) == title("rank==4", "conv", 1203)
    assert len({title("rank==4", "conv", 52), title("rank==2", "conv", 52), title("rank==4", "pool", 52)}) == 3


def test_an_exception_without_words_is_known_by_its_statement():
    def title(function):
        try:
            function()
        except AssertionError:
            outcome = Outcome(Kind.COMPILE_ERROR, message="AssertionError: ", log=traceback.format_exc())
        assert re.match(pattern_of(title_of(outcome)), "AssertionError:") and "AssertionError:" in stored_titles(
            outcome
        )
        return title_of(outcome)

    def convert():
        raise AssertionError

    def lower():
        raise AssertionError

    assert title(convert) == "AssertionError: (raised in test_titles.py, convert: raise AssertionError)" != title(lower)


def test_a_title_that_was_stored_without_its_condition_is_still_recognized():
    outcome = Outcome(Kind.COMPILE_ERROR, message=CHECKS["openvino"].format("rank==4", "conv", 52))
    stored = "RuntimeError: Exception from src…:…: Exception from src…:…: Check … failed at src…:…"
    assert stored in stored_titles(outcome)
    assert stored not in stored_titles(Outcome(Kind.COMPILE_ERROR, message=CALLERS + "out of range"))
