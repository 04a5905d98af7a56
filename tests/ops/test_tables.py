"""What every operator must have, and that the facts which it states are true."""

from contextlib import suppress

import numpy as np
import pytest

from difftest.formats import FORMATS, encode
from difftest.generators import CaseStream, cases
from difftest.generators.strategies import STRATEGIES
from difftest.npu.kernels import KERNELS
from difftest.ops import OPERATORS, operators_where
from difftest.ops.operator import ONE, TWO_OR_THREE, Rescaling
from difftest.oracle.intervals import rule_for
from difftest.results.errors import Unsupported
from tests.support.models import READERS


def test_every_operator_can_be_drawn_and_bounded():
    assert STRATEGIES.keys() == OPERATORS.keys()
    assert all(map(rule_for, OPERATORS))


def test_the_npu_has_kernels_only_for_known_operators():
    assert KERNELS.keys() <= OPERATORS.keys()


def test_each_format_reads_the_operators_that_it_writes():
    stream, seen = CaseStream(cases((1, 1)), 0), {"onnx": set(), "tflite": set()}
    for graph in (stream.case(number).graph for number in range(1500)):
        for format, read in READERS.items():
            with suppress(Unsupported):
                seen[format].update(read(encode(graph, format)).graph.ops)
    assert set(FORMATS["tflite"].operators) - seen["tflite"] == set()
    # ONNX has these only as several operators, which are read as they stand.
    assert set(FORMATS["onnx"].operators) - seen["onnx"] == {"pack", "unpack", "rsqrt", "squared_difference"}


@pytest.mark.parametrize("name", OPERATORS)
def test_the_facts_of_an_operator_fit_together(name):
    op = OPERATORS[name]
    kinds = (op.pointwise, op.on_stored_values, op.moves_values, op.broadcasts, op.sums_products)
    assert sum(map(bool, kinds)) <= 1
    if op.pointwise:
        assert op.arity == ONE
    if op.clamps or op.converts:
        assert op.pointwise and not op.pointwise.turns
    if op.moves_values:
        assert op.increasing and op.keeps_parameters
    if op.has_weights:
        assert op.sums_products and op.arity == TWO_OR_THREE
    if op.sums_products:
        assert op.rescaling is Rescaling.PRODUCT
    if op.broadcasts or op.rescaling is Rescaling.PRODUCT:
        assert op.arity.start >= 2
    if op.positive_operand is not None:
        assert op.positive_operand < op.arity.start
    if op.group:
        assert len(operators_where(lambda other: other.group == op.group)) > 1


def results(node, operands):
    return np.concatenate([y.ravel() for y in OPERATORS[node.op].meaning(node.attrs, *operands)])


@pytest.mark.parametrize("name", operators_where(lambda op: op.increasing or op.keeps_parameters))
def test_what_an_operator_claims_of_its_results_is_true(name):
    op, rng, stream = OPERATORS[name], np.random.default_rng(0), CaseStream(cases((1, 1), [name]), 0)
    graphs = [stream.case(number).graph for number in range(3)]
    found = [(graph, node) for graph in graphs for node in graph.nodes if node.op == name]
    assert found
    for graph, node in found:
        operands = [rng.uniform(1, 2, (1, *x.shape)) for x in graph.inputs_of(node)]
        y = results(node, operands)
        if op.increasing:
            assert (results(node, [x + rng.random(x.shape) for x in operands]) >= y).all()
        if op.keeps_parameters:
            assert y.min() >= 0 and y.max() <= 2
        if op.moves_values:
            assert np.isin(y, np.concatenate([[0], *(x.ravel() for x in operands)])).all()


@pytest.mark.parametrize("name", operators_where(lambda op: op.pointwise))
def test_a_pointwise_function_is_monotonic_between_its_turns(name):
    op = OPERATORS[name]
    x = np.linspace(-4, 4, 801) if op.positive_operand is None else np.linspace(0.01, 4, 400)
    for part in np.split(x, np.searchsorted(x, sorted(op.pointwise.turns))):
        slopes = np.diff(op.pointwise.apply(part, **op.defaults))
        assert (slopes >= 0).all() or (slopes <= 0).all()
