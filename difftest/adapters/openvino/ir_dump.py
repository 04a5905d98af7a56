"""Has OpenVINO read an IR, and lists its operators. A worker calls this, so that a crash stays there."""

from __future__ import annotations

import json
import os
from typing import Any

import numpy as np

os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
os.environ["CI"] = "true"

import openvino
import openvino.opset1
from openvino.passes import ConstantFolding, Manager

_NUMPY_TYPES = ("boolean", "f16", "f32", "f64", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64")


def _values(constant: Any) -> Any:
    """A constant's values, in a wider type if NumPy lacks its own. None if OpenVINO cannot convert them."""
    kind = constant.get_output_element_type(0).get_type_name()
    if kind in _NUMPY_TYPES:
        return np.array(constant.data)  # for any other type, this would be the raw bytes
    try:
        converted = openvino.opset1.convert(constant, {"i": np.int8, "u": np.uint8}.get(kind[0], np.float32))
        result = openvino.Tensor(converted.get_element_type(), converted.get_output_shape(0))
        return np.array(result.data) if converted.evaluate([result], [constant.get_tensor_view()]) else None
    except RuntimeError:
        return None


def parse(model: bytes, options: dict[str, Any]) -> tuple[Any, list[Any]]:
    """Return the list of operators, and the constants that it refers to. The option `shapes` is by input name."""
    xml, _, weights = model.partition(b"\0")
    network = openvino.Core().read_model(xml, weights)
    by_name = {parameter.get_friendly_name(): parameter for parameter in network.get_parameters()}
    network.reshape(
        {by_name[name].output(0): openvino.PartialShape(shape) for name, shape in options["shapes"].items()}
    )
    folded, manager = network.clone(), Manager()
    manager.register_pass(ConstantFolding())
    manager.run_passes(folded)
    twins = {op.get_friendly_name(): op for op in folded.get_ordered_ops()}
    constants, types, rows = list[Any](), list[Any](), []

    def operand(op: Any, position: int) -> Any:
        """Return an input's index in `constants`, to which it is added, or else its producer's [layer, port].

        An integer input that constant folding can compute, such as a shape, counts as a constant.
        """
        value, twin = op.input_value(position), twins.get(op.get_friendly_name())
        source = value.get_node()
        if (
            twin is not None
            and value.get_element_type().get_type_name() in ("i32", "i64")
            and twin.get_input_size() > position
        ):
            computed = twin.input_value(position).get_node()
            source = computed if computed.get_type_name() == "Constant" else source
        if source.get_type_name() != "Constant":
            return [source.get_friendly_name(), value.get_index()]
        values = _values(source)
        types.append(None if values is None else source.get_output_element_type(0).get_type_name())
        constants.append(np.zeros(list(source.get_output_shape(0)), np.uint8) if values is None else values)
        return len(constants) - 1

    for op in network.get_ordered_ops():
        if op.get_type_name() != "Constant":
            results = [
                [
                    y.get_element_type().get_type_name(),
                    list(y.get_shape()) if y.get_partial_shape().is_static else None,
                    sorted(y.get_names()),
                ]
                for y in op.outputs()
            ]
            operands = [operand(op, position) for position in range(op.get_input_size())]
            rows.append([op.get_type_name(), op.get_friendly_name(), operands, results, op.get_attributes()])
    order = [[op.get_friendly_name() for op in ops] for ops in (network.get_parameters(), network.get_results())]
    return json.loads(json.dumps([rows, types, *order], default=str)), constants  # attributes may be of any class
