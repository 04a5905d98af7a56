import hashlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from difftest.generators import CaseStream, cases
from difftest.graph import stored
from difftest.ops import OPERATORS, evaluate, validate
from difftest.reduce import DETAIL_PASSES, NODE_PASSES, Reducer


def reduced(case, holds):
    reducer = Reducer(case, holds)
    reducer.run((*NODE_PASSES, *DETAIL_PASSES))
    return reducer.best


def elements(case):
    return sum(values.size for values in case.inputs.values())


@settings(max_examples=40)
@given(cases(size=(1, 5)), st.integers(20, 200))
def test_any_predicate_sees_only_runnable_cases_and_ends(case, odds):
    def holds(candidate):
        assert validate(candidate.graph) == []
        values = evaluate(candidate)
        assert all(values[name].shape[1:] == candidate.graph.tensors[name].shape for name in values)
        return hashlib.sha256(stored.dumps(candidate)).digest()[0] < odds

    best = reduced(case, holds)
    assert best is case or holds(best)
    assert len(best.graph.nodes) <= len(case.graph.nodes)


@pytest.mark.parametrize("op", OPERATORS)
def test_one_operator_is_cut_out_and_made_tiny(op):
    stream = CaseStream(cases((8, 8)), 3)
    case = next(case for case in map(stream.case, range(200)) if op in case.graph.ops)
    best = reduced(case, lambda candidate: op in candidate.graph.ops)
    assert (best.graph.ops, best.samples, best.graph.spelling.flags) == ([op], 1, frozenset())
    assert elements(best) <= max(4, best.graph.nodes[0].attrs.get("block", 1) ** 2)


def test_what_the_failure_needs_survives():
    def holds(case):
        strided = [node for node in case.graph.nodes if node.op == "conv_2d" and node.attrs["stride"][1] > 1]
        return "output_dtype" in case.graph.spelling.flags and any(case.graph.consumers[n.name] for n in strided)

    best = reduced(next(filter(holds, map(CaseStream(cases((30, 30)), 4).case, range(500)))), holds)
    assert best.graph.ops == ["conv_2d", "quantize"]
    assert best.graph.nodes[0].attrs["stride"] == (1, 2)
    assert best.graph.spelling.flags == {"output_dtype"}
