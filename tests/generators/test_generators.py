from collections import Counter
from contextlib import suppress

import pytest
from hypothesis import given

from difftest.formats import FORMATS, encode
from difftest.generators import CaseStream, cases
from difftest.graph import stored
from difftest.ops import OPERATORS, evaluate, validate
from difftest.results.errors import Unsupported


@given(cases())
def test_cases_are_valid_by_our_rules_and_by_onnx(case):
    assert validate(case.graph) == []
    with suppress(Unsupported):
        FORMATS["onnx"].validate(encode(case.graph, "onnx"))


@given(cases(ops=list(FORMATS["tflite"].operators), portable=1))
def test_portable_cases_have_a_tflite_form(case):
    assert encode(case.graph, "tflite")[4:8] == b"TFL3"


@pytest.mark.parametrize("op", OPERATORS)
def test_size_and_operators_are_obeyed(op):
    stream = CaseStream(cases((3, 3), [op]), 0)
    for graph in (stream.case(number).graph for number in range(40)):
        assert graph.ops == [op] * 3
        assert validate(graph) == []


def test_the_largest_size_can_be_drawn():
    stream = CaseStream(cases((100, 100)), 0)
    assert {len(stream.case(number).graph.nodes) for number in range(10)} == {100}


def test_a_case_depends_only_on_seed_and_number():
    first, second, other = (CaseStream(cases(), seed) for seed in (7, 7, 8))
    forward = [stored.dumps(first.case(number)) for number in range(30)]
    assert [stored.dumps(second.case(number)) for number in reversed(range(30))] == forward[::-1]
    assert len({*forward, *(stored.dumps(other.case(number)) for number in range(30))}) == 60


def test_cases_are_varied_and_their_outputs_alive():
    stream, seen = CaseStream(cases(), 0), Counter()
    for case in map(stream.case, range(3000)):
        graph, values = case.graph, evaluate(case)
        seen.update(set(graph.ops) | {tensor.dtype for tensor in graph.tensors.values()})
        seen["inputs"] += len(graph.inputs) > 1
        seen["outputs"] += len(graph.outputs) > 1
        seen["shared"] += any(len(readers) > 1 for readers in graph.consumers.values())
        seen["constant"] += all(values[name].min() == values[name].max() for name in graph.outputs)
        for node in graph.nodes:
            seen.update(name for name, plain in OPERATORS[node.op].defaults.items() if node.attrs[name] != plain)
            seen["unequal strides"] += len(set(node.attrs.get("stride", ()))) > 1
    options = {name for operator in OPERATORS.values() for name in operator.defaults}
    wanted = {*OPERATORS, *options, "int8", "uint8", "float32", "inputs", "outputs", "shared", "unequal strides"}
    assert {name for name in wanted if seen[name] < 3} == set()
    assert seen["constant"] < 150
