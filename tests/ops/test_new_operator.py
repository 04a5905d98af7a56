"""An operator that has only what is required: a meaning, a fact that gives its bounds, and a strategy."""

import numpy as np
import pytest

from difftest.adapters.arithmetics import ARITHMETICS
from difftest.formats import encode
from difftest.generators import CaseStream, cases
from difftest.generators.builder import Strategy
from difftest.generators.strategies import STRATEGIES
from difftest.graph import stored
from difftest.npu.compiler import compile_graph
from difftest.npu.hardware import Hardware
from difftest.ops import OPERATORS, evaluate, validate
from difftest.ops.operator import ONE, Operator, same_shape
from difftest.oracle.intervals import rule_for
from difftest.oracle.judge import Judge
from difftest.results.errors import Unsupported
from tests.support.graphs import Sketch


def running_sum(attrs, x):
    return [np.cumsum(x, axis=-1)]


@pytest.fixture
def case(monkeypatch):
    """Registers the operator. The case halves 2, 4 and 7, where 3.5 is a tie, and then sums them up."""
    monkeypatch.setitem(OPERATORS, "cumsum", Operator(ONE, same_shape, running_sum, increasing=True))
    monkeypatch.setitem(STRATEGIES, "cumsum", Strategy(lambda builder, op, x: builder.add(op, [x])))
    sketch = Sketch()
    sketch.op("cumsum", [sketch.op("quantize", [sketch.input([2, 4, 7], 0.5)], 1.0)], 1.0)
    return sketch.case()


def test_it_is_drawn_and_stored(case):
    stream = CaseStream(cases((1, 2), ["cumsum"]), 0)
    for drawn in map(stream.case, range(10)):
        graph = stored.loads(stored.dumps(drawn)).graph
        assert "cumsum" in graph.ops and validate(graph) == []


def test_it_is_evaluated_and_bounded(case):
    assert evaluate(case)["t2"].tolist() == [[1, 3, 7]]
    legal = Judge(case, ARITHMETICS["float32"]).envelope()["t2"]
    assert (legal.lo.tolist(), legal.hi.tolist()) == ([[1, 3, 6]], [[1, 3, 7]])


def test_without_a_fact_it_needs_an_interval_rule(monkeypatch):
    monkeypatch.setitem(OPERATORS, "cumsum", Operator(ONE, same_shape, running_sum))
    with pytest.raises(LookupError, match="cumsum needs a rule"):
        rule_for("cumsum")


def test_without_a_kernel_it_falls_back_to_the_cpu_or_is_unsupported(case):
    reason = "node 't2' (cumsum): the NPU lacks this operator"
    program = compile_graph(case.graph, Hardware(cpu_fallback=True))
    assert list(map(str, program.fallbacks)) == [reason]
    assert program.run({"t0": case.inputs["t0"][0]})["t2"].tolist() == [1, 3, 7]
    with pytest.raises(Unsupported) as refusal:
        compile_graph(case.graph, Hardware())
    assert str(refusal.value) == reason


@pytest.mark.parametrize("format", ["onnx", "tflite", "tmfile"])
def test_without_a_writer_it_is_unsupported(case, format):
    alone = case.graph.window(case.graph.nodes[1:])
    with pytest.raises(Unsupported, match="cumsum"):
        encode(alone, format)
