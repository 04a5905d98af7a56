"""Real Vela, and the emulator of its command streams."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from difftest.execution.prepared import PreparedCase
from difftest.formats import encode
from difftest.generators import CaseStream, cases
from difftest.graph import Case, Setting
from difftest.results.errors import Unsupported
from tests.support.graphs import Sketch, small_network

pytest.importorskip("ethosu.vela")

from difftest.adapters.vela.compiler import Vela
from difftest.npu.ethos_u import model as compiled_model
from difftest.npu.ethos_u.engine import Engine
from difftest.npu.ethos_u.model import CompiledModel
from difftest.npu.ethos_u.stream import StreamFault

OPS = [
    "conv_2d",
    "depthwise_conv_2d",
    "fully_connected",
    "average_pool_2d",
    "max_pool_2d",
    "mul",
    "softmax",
    "logistic",
]
ACCELERATORS = [f"ethos-u55-{macs}" for macs in (32, 64, 128, 256)] + ["ethos-u65-256", "ethos-u65-512"]


def compiled(case, accelerator="ethos-u55-128", optimise="Performance"):
    options = {"accelerator": accelerator, "optimise": optimise, "arena_cache_size": 16384 * (optimise == "Size")}
    return Vela(None).compile(encode(case.graph, "tflite"), options)[0]


def flagged(case, *flags):
    return PreparedCase(
        Case(replace(case.graph, settings=frozenset(Setting(*flag.split("=")) for flag in flags)), case.inputs)
    )


def tall_network(rng):
    sketch = Sketch()
    x = sketch.input(rng.integers(-128, 128, (1, 48, 40, 3)), 0.02, -5)
    for shape, scale in (((24, 3, 3, 3), 0.09), ((40, 3, 3, 24), 0.5), ((5, 1, 1, 40), 1.1)):
        weights = sketch.constant(rng.integers(-127, 128, shape), 0.004)
        x = sketch.op("conv_2d", [x, weights], scale, 3, padding="same")
    return sketch.case()


@pytest.mark.parametrize("accelerator", ACCELERATORS)
def test_every_accelerator_runs_plain_kernels_legally(tester, accelerator):
    target, stream = tester(accelerator[:9]), CaseStream(cases((1, 1), OPS, 1, ["int8"]), 4)
    plain = (
        case for case in map(stream.case, range(200)) if case.graph.inputs_of(case.graph.nodes[0])[0].shape[:1] == (1,)
    )
    counts = Counter(target.test(flagged(case, f"accelerator={accelerator}"), False).status for case in plain)
    assert counts["failed"] == 0 and counts["passed"] > 60


@pytest.mark.parametrize("accelerator", ["ethos-u55-32", "ethos-u65-512"])
def test_a_cascade_gives_the_bits_of_the_reference_kernels(tester, accelerator):
    case = tall_network(np.random.default_rng(0))
    model = CompiledModel(compiled(case, accelerator, "Size"))
    (wanted,) = tester("litert-ref").run(PreparedCase(case)).outcome.outputs.values()
    assert sum("OP_CONV" in line for line in model.listing()) > 3
    for _ in range(2):
        assert np.array_equal(model.run({name: x[0] for name, x in case.inputs.items()})[0], wanted[0])
    assert len(np.unique(wanted)) > 50


def test_an_operator_on_the_cpu_runs_and_is_named(tester):
    sketch = Sketch()
    x = sketch.op("relu", [sketch.input([[-3, 5, 9]], 0.1)], 0.07)
    sketch.op("quantize", [sketch.op("ceil", [sketch.op("dequantize", [x], None)], None)], 0.5)
    result = tester("ethos-u55").run_and_judge(PreparedCase(sketch.case()))
    assert result.verdict.tight and not result.kind and "(ceil)" in result.outcome.notes[0]


def tampered(monkeypatch, case, change):
    """Runs the case with each command replaced by `change(name, parameter, word)`, or left out for None."""

    class Tampered(Engine):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            changed = ((offset, change(*command)) for offset, *command in self._commands)
            self._commands = [(offset, *command) for offset, command in changed if command]

    monkeypatch.setattr(compiled_model, "Engine", Tampered)
    return CompiledModel(compiled(case)).run({name: x[0] for name, x in case.inputs.items()})


def setting(register, value=None, by=0):
    def change(name, parameter, word):
        if name != register:
            return name, parameter, word
        return (name, value, None) if word is None else (name, parameter, word + by)

    return change


def without(command):
    return lambda name, *rest: None if name == command else (name, *rest)


def table_case():
    sketch = Sketch()
    sketch.op("logistic", [sketch.input(np.arange(-8, 8).reshape(1, 2, 2, 4), 0.3)], 1 / 256, -128)
    return sketch.case()


@pytest.mark.parametrize(
    ("case", "change", "fault"),
    [
        (small_network, setting("SET_OFM_BASE0", by=1 << 20), "out of bounds"),
        (small_network, setting("SET_OFM_REGION", 0), "constants"),
        (small_network, without("OP_CONV"), "never written"),
        (small_network, without("SET_IFM_ZERO_POINT"), "never set"),
        (small_network, without("OP_STOP"), "OP_STOP"),
        (small_network, setting("SET_OFM_DEPTH_M1", 0), "only padding"),
        (table_case, setting("SET_DMA0_LEN", by=-8), "multiples of 16"),
        (table_case, without("OP_DMA_START"), "never written"),
    ],
)
def test_a_broken_rule_is_named(monkeypatch, case, change, fault):
    with pytest.raises(StreamFault, match=fault):
        tampered(monkeypatch, case(), change)


def test_what_is_not_modelled_is_unsupported(monkeypatch):
    with pytest.raises(Unsupported, match="tanh"):
        tampered(monkeypatch, table_case(), setting("SET_ACTIVATION", 3))


def test_check_takes_a_compiled_model(workspace):
    case = tall_network(np.random.default_rng(0))
    (workspace.path / "m_vela.tflite").write_bytes(compiled(case, "ethos-u65-512"))
    alone = workspace.run("check", "m_vela.tflite")
    assert alone.returncode == 2 and "put m.tflite beside it" in alone.stderr
    (workspace.path / "m.tflite").write_bytes(encode(case.graph, "tflite"))
    result = workspace.run("check", "m_vela.tflite", "--disassemble")
    assert result.returncode == 0 and "ethos-u65-512" in result.stdout and "OP_CONV" in result.stdout
    (workspace.path / "other.tflite").write_bytes(encode(small_network().graph, "tflite"))
    assert "other inputs or outputs" in workspace.run("check", "m_vela.tflite", "--source", "other.tflite").stderr


def test_a_compiled_model_with_other_weights_is_a_finding(workspace):
    def network(weight):
        sketch = Sketch()
        sketch.op("conv_2d", [sketch.input(np.ones((1, 2, 2, 1)), 0.1), sketch.constant([[[[weight]]]], 0.01)], 0.1)
        return sketch.case()

    (workspace.path / "m_vela.tflite").write_bytes(compiled(network(90)))
    (workspace.path / "m.tflite").write_bytes(encode(network(50).graph, "tflite"))
    code, result = workspace.json("check", "m_vela.tflite")
    (finding,) = result["findings"]
    assert (code, finding["kind"], workspace.repro(finding).returncode) == (1, "mismatch", 1)


def test_another_release_compiles_in_its_own_environment(workspace):
    (workspace.path / "m.tflite").write_bytes(encode(small_network().graph, "tflite"))
    code, result = workspace.json("check", "m.tflite", "--targets", "ethos-u55@4.5.0")
    assert (code, result["targets"]["ethos-u55@4.5.0"]["version"]) == (0, "4.5.0")
