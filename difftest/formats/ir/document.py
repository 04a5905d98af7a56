"""Parses the XML of an IR, and makes up weights for one that has none."""

from itertools import permutations
from math import prod, sqrt
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from difftest.graph import DTYPES, Array, Shape
from difftest.ops.cost import MAX_ELEMENTS
from difftest.results.errors import UsageError

TYPES = {
    **{f"{kind[0]}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32)},
    "i64": "int64",
    "f16": "float16",
    "f32": "float32",
    "f64": "float64",
    "boolean": "bool",
}


def parse(xml: bytes) -> Element:
    """Parse the .xml file, and return its <net> element. Raises UsageError if it is no IR."""
    try:
        net = ElementTree.fromstring(xml)
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise UsageError(f"is truncated or damaged XML ({error})") from None
    if net.tag != "net" or net.find("layers/layer") is None or net.find("edges/edge") is None:
        raise UsageError("is XML, but no OpenVINO IR")
    return net


def joined(net: Element, weights: bytes) -> bytes:
    """The XML and the weights joined by a zero byte, which is how a runner takes an IR."""
    return ElementTree.tostring(net) + b"\0" + weights


def _dims(port: Element | None) -> Shape:
    """A port's shape, with -1 for each dynamic dimension."""
    if port is None:
        return ()
    texts = [(dim.text or "").strip() for dim in port.findall("dim")]
    return tuple(int(text) if text.isdigit() else -1 for text in texts)


def declared_inputs(net: Element) -> dict[str, tuple[int | None, ...]]:
    """Each input's dimensions, with None for a dynamic one."""
    layers = net.findall("layers/layer[@type='Parameter']")
    return {
        layer.get("name", ""): tuple(n if n > 0 else None for n in _dims(layer.find("output/port"))) for layer in layers
    }


def synthesize(net: Element, seed: int) -> bytes:
    """Make up the .bin file of an IR that has none, and write each constant's offset and size into `net`.

    Shapes and axes follow from the layers' ports. All other values are random.
    """
    rng = np.random.default_rng(seed)
    weights = bytearray()
    layers = {layer.get("id"): layer for layer in net.findall("layers/layer")}
    readers = {
        edge.get("from-layer"): (layers[edge.get("to-layer")], int(edge.get("to-port", 0)))
        for edge in net.findall("edges/edge")
    }
    for number, layer in layers.items():
        data = layer.find("data")
        if layer.get("type") != "Const" or data is None or number not in readers:
            continue
        reader, port = readers[number]
        while reader.get("type") == "Convert" and reader.get("id") in readers:
            reader, port = readers[reader.get("id")]
        dtype, shape = TYPES[data.get("element_type", "")], _dims(layer.find("output/port"))
        if len(weights) + prod(shape) > MAX_ELEMENTS:
            raise UsageError(f"is too large: its constants pass {MAX_ELEMENTS:,} elements")
        values = _structure(reader) if dtype in ("int32", "int64") else _numbers(rng, reader, port, dtype, shape)
        raw = np.array(values, dtype).reshape(shape).tobytes()
        data.set("offset", str(len(weights)))
        data.set("size", str(len(raw)))
        weights += raw + bytes(-len(raw) % 8)
    return bytes(weights)


def _numbers(rng: np.random.Generator, reader: Element, port: int, dtype: str, shape: Shape) -> Array:
    """Plausible values for a constant that the layer `reader` takes at `port`, such as weights or a range."""
    kind = reader.get("type")
    if not DTYPES[dtype].is_float:
        if kind == "Subtract" and port:  # a zero point
            return np.zeros(shape)
        return rng.integers(0 if dtype.startswith("uint") else -127, 128, shape)
    if kind == "FakeQuantize" and port:
        levels = int(next(iter(reader.findall("data"))).get("levels", 256))
        return np.full(shape, (-(levels // 2) if port % 2 else (levels - 1) // 2) / 32)
    if kind in ("PReLU", "Multiply", "Divide"):
        return rng.uniform(0.05, 0.5, shape)
    if kind in ("Convolution", "GroupConvolution", "MatMul", "FakeQuantize") and shape:
        return rng.normal(0, sqrt(2 * shape[0] / prod(shape)), shape)
    return rng.normal(0, 0.1, shape)


def _structure(reader: Element) -> Shape:
    """Infer the shape, permutation or axes that the layer `reader` takes, from the shapes of its input and output."""
    kind, x, y = reader.get("type", ""), _dims(reader.find("input/port")), _dims(reader.find("output/port"))
    if kind == "Reshape":
        return y
    if kind == "Transpose" and len(x) <= 6:
        for order in ((0, 3, 1, 2), (0, 2, 3, 1), *permutations(range(len(x)))):
            if len(order) == len(x) and tuple(x[axis] for axis in order) == y:
                return order
    if kind.startswith("Reduce") and (len(x) == len(y) or y == x[: len(y)]):
        return tuple(axis for axis, length in enumerate(x) if axis >= len(y) or y[axis] != length)
    raise UsageError(
        f"has no .bin beside it, and the constant that {kind} {reader.get('name')!r} reads cannot be inferred"
    )
