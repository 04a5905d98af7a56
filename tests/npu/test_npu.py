import msgspec
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from difftest.adapters.npu.arithmetic import of_hardware
from difftest.execution.prepared import PreparedCase
from difftest.formats import PORTABLE
from difftest.generators import CaseStream, cases
from difftest.graph import Case, stored
from difftest.npu.compiler import compile_graph
from difftest.npu.fixed_point import quantize_multiplier, rescale
from difftest.npu.hardware import Hardware, shipped_profiles
from difftest.npu.steps import Host
from difftest.npu.verify import verify
from difftest.ops import OPERATORS, operators_where
from difftest.oracle.judge import Judge

INTEGER_OPS = sorted({op for op in OPERATORS if PORTABLE.has_kernel(op, "int8")} - {"quantize", "dequantize", "cast"})


@given(st.integers(-(2**20), 2**20), st.floats(1e-6, 100))
def test_single_rounding_is_nearest(x, multiplier):
    result = rescale(np.array([x]), *quantize_multiplier(multiplier, 32), "single")[0]
    assert abs(result - x * multiplier) <= 0.5 + abs(x * multiplier) * 2**-31


@given(cases(ops=INTEGER_OPS, portable=1))
def test_quantized_graphs_run_on_integers_alone(case):
    assume(not any(tensor.is_float for tensor in case.graph.tensors.values()))
    program = compile_graph(case.graph, Hardware())
    memory = {**program.constants, **{name: values[0].astype(np.int64) for name, values in case.inputs.items()}}
    for instruction in program.instructions:
        assert not isinstance(instruction.step, Host)
        result = memory[instruction.result] = instruction.step.run(*(memory[r] for r in instruction.operands))
        assert result.dtype == np.int64 and result.min() >= -(2**31) and result.max() < 2**31


@pytest.mark.parametrize(
    "hardware",
    [
        *(Hardware(), Hardware("single"), Hardware("natural"), Hardware("truncate", {}), Hardware(multiplier_bits=16)),
        *(msgspec.convert(table, Hardware) for table in shipped_profiles().values()),
    ],
    ids=["default", "single", "natural", "truncate", "short", *shipped_profiles()],
)
def test_each_profile_stays_within_the_bounds_derived_from_it(hardware):
    stream, arithmetic = CaseStream(cases(portable=1, dtypes=hardware.types), 1), of_hardware(hardware)
    for case in (Case(c.graph.exposed(), c.sample(0).inputs) for c in map(stream.case, range(300))):
        if any(problem.severity == "error" for problem in verify(case.graph, hardware)):
            assert "int16" in hardware.types
            continue
        outputs = compile_graph(case.graph, hardware).run({name: values[0] for name, values in case.inputs.items()})
        assert Judge(case, arithmetic).layers({name: y[None] for name, y in outputs.items()}).violations == []


def test_it_follows_the_reference_kernels_of_litert(tester):
    ops = sorted(set(INTEGER_OPS) - {"log_softmax"})  # that kernel cuts off too early, which the fuzzer reports
    npu, reference, stream = tester("npu-litert"), tester("litert-ref"), CaseStream(cases((1, 1), ops, portable=1), 2)
    prepared_cases = [PreparedCase(stream.case(number)) for number in range(900)]
    int8 = [s for s in prepared_cases if s.case.graph.tensors[s.case.graph.outputs[0]].dtype == "int8"]
    results = [
        (npu.run_and_judge(prepared).outcome, reference.run_and_judge(prepared).outcome.outputs) for prepared in int8
    ]
    compared = [(ours, theirs) for ours, theirs in results if theirs]
    assert len(compared) > 500
    for ours, theirs in compared:
        assert ours.status == "ran", ours.message
        np.testing.assert_equal(ours.outputs, theirs)


PLAIN = "conv_2d,depthwise_conv_2d,fully_connected,add,mul,relu,max_pool_2d,pad,reshape,logistic"
PRODUCTS = operators_where(lambda op: op.sums_products)
WEIGHTED = operators_where(lambda op: op.has_weights)
GUILTY = {
    "truncate": {*PRODUCTS, "add", "sub", "mul", "prelu", "relu", "relu6", "quantize", "max_pool_2d"},
    "clamp-off-by-one": {*WEIGHTED, "add", "mul", "relu", "quantize", "max_pool_2d"},
    "pad-with-zero": {"conv_2d", "depthwise_conv_2d", "pad", "max_pool_2d"},
    "channel-0-scale": set(PRODUCTS),
    "accumulator-16-bit": set(PRODUCTS),
}


def assert_only_the_upper_clamp_is_wrong(case, chip, sound):
    (wrong,), (right,) = (target.run_and_judge(PreparedCase(case)).outcome.outputs.values() for target in (chip, sound))
    assert np.array_equal(wrong, np.minimum(right, int(right.max()) - 1))


@pytest.mark.parametrize("fault", GUILTY)
def test_a_planted_fault_is_found_pinned_and_reduced(workspace, tester, fault):
    workspace.define("chip", f'adapter = "npu"\nfaults = ["{fault}"]')
    words = ("--cases", 25, "--size", 5, "--ops", PLAIN, "--seed", 1, "--jobs", 1, "--profile", "ordinary")
    code, result = workspace.json("fuzz", "--targets", "chip,npu", *words)
    assert (code, result["targets"]["npu"]["failed"]) == (1, 0)
    assert sum(finding["hits"] for finding in result["findings"]) == result["targets"]["chip"]["failed"] > 0
    for finding in result["findings"]:
        case = stored.loads((workspace.path / finding["path"] / "case.json").read_bytes())
        (node,) = case.graph.nodes
        assert (finding["kind"], finding["reduced"], finding["node"]) == ("mismatch", True, node.name)
        assert node.op in GUILTY[fault]
        assert tester("npu").test(PreparedCase(case), by_layers=False).status == "passed"
        if fault == "clamp-off-by-one":
            assert_only_the_upper_clamp_is_wrong(case, tester("chip"), tester("npu"))
        assert sum(values.size for values in case.inputs.values()) <= 32
    assert workspace.repro(result["findings"][0]).returncode == 1
