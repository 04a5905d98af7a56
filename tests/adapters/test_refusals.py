"""Which errors are refusals.

messages/ holds what the real runtimes raised and printed, model-labelled. Tengine's are put together from the format
strings in its source.
"""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from difftest.adapters.refusals import message_of, refusing_phrases
from difftest.adapters.registry import known_targets
from difftest.execution.prepared import PreparedCase
from tests.support.graphs import Sketch, single

DEFINITIONS = {target.definition.adapter: target.definition for target in known_targets(None).values()}
ADAPTERS = sorted(DEFINITIONS.keys() - {"npu", "tflite-runtime"})  # the first is our own, and the second is LiteRT
STRAY = {"micro": "Type INT64 (4) not supported.\r\n", "tengine": "Input data type 5 not to be supported.\n"}


def replies(adapter, kind):
    messages = json.loads((Path(__file__).with_name("messages") / f"{adapter}.json").read_text())[kind]
    assert messages
    return [{"status": "run-error", "message": each["raised"], "printed": each.get("printed")} for each in messages]


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_each_pattern_has_a_real_refusal_and_each_refusal_a_pattern(adapter):
    definition, refusals = DEFINITIONS[adapter], replies(adapter, "refusals")
    assert [reply for reply in refusals if not refusing_phrases(definition, reply, None)] == []
    texts = [message_of(definition, reply) for reply in refusals]
    if adapter == "micro":  # it shares patterns with LiteRT, as it shares kernels
        texts += [reply["message"] for reply in replies("litert", "refusals")]
    patterns = (*definition.declines, *definition.error_rules.declines_if)
    assert [pattern for pattern in patterns if not any(re.search(pattern, text) for text in texts)] == []


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_no_real_error_is_a_refusal(adapter):
    assert [reply for reply in replies(adapter, "errors") if refusing_phrases(DEFINITIONS[adapter], reply, None)] == []


@pytest.mark.parametrize("adapter", STRAY)
def test_an_earlier_line_changes_neither_an_error_nor_a_refusal(adapter):
    definition = DEFINITIONS[adapter]
    with_a_reason = [
        reply
        for reply in replies(adapter, "errors") + replies(adapter, "refusals")
        if not any(re.match(pattern, reply["printed"]) for pattern in definition.error_rules.printed_after_reason)
    ]
    assert len(with_a_reason) > 8
    for reply in with_a_reason:
        warned = reply | {"printed": STRAY[adapter] + reply["printed"]}
        assert message_of(definition, warned) == message_of(definition, reply)


def test_a_delegate_cannot_refuse_a_node_that_it_took():
    def is_refusal(node):
        error = f"RuntimeError: Type INT16 is not supported.Node number 3 ({node}) failed to prepare."
        return bool(refusing_phrases(DEFINITIONS["litert"], {"status": "compile-error", "message": error}, None))

    assert is_refusal("CONV_2D") and not is_refusal("TfLiteXNNPackDelegate")


def test_an_error_without_a_reason_is_a_refusal_only_of_what_the_runtime_lacks(tester):
    def mirrored(dtype):
        sketch = Sketch()
        sketch.op("mirror_pad", [sketch.input([1, 2], 0.1, 0, dtype)], 0.1, 0, dtype, pads=((1, 0),))
        return sketch.case()

    (silent,) = (reply for reply in replies("micro", "refusals") if reply["printed"].startswith("Node MIRROR_PAD"))
    assert refusing_phrases(DEFINITIONS["micro"], silent, mirrored("int16").graph)
    assert not refusing_phrases(DEFINITIONS["micro"], silent, mirrored("int8").graph)
    assert tester("tflite-micro").run(PreparedCase(mirrored("int16"))).outcome.status in ("unsupported", "ran")


def test_armnn_may_lose_a_dimension_only_at_rank_0():
    (reply,) = (reply for reply in replies("armnn", "refusals") if "Unspecified dimension" in reply["message"])
    assert refusing_phrases(DEFINITIONS["armnn"], reply, single("relu", 5, 0.1, 0.1).graph)
    assert not refusing_phrases(DEFINITIONS["armnn"], reply, single("relu", [5], 0.1, 0.1).graph)


def test_a_name_in_the_model_neither_makes_a_refusal_nor_hides_one(tester):
    name = "Unsupported model IR version"

    def outcome(ir_version):
        """Of a gather beyond the end, whose error quotes the node's name. Its input has that name too."""
        x, y = (helper.make_tensor_value_info(each, TensorProto.FLOAT, None) for each in (name, "y"))
        node, index = helper.make_node("Gather", [name, "i"], ["y"], name), numpy_helper.from_array(np.array(9), "i")
        graph = helper.make_graph([node], "g", [x], [y], [index])
        model = helper.make_model(graph, ir_version=ir_version, opset_imports=[helper.make_opsetid("", 13)])
        return tester("ort-noopt").supervisor.run_file(model.SerializeToString(), {name: np.zeros((1, 2), "f")}, ["y"])

    failure, refusal = outcome(8), outcome(999)
    assert (failure.status, refusal.status) == ("run-error", "unsupported")
    assert name in failure.message and name in refusal.message
