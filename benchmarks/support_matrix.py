"""Writes docs/support.md from the operator tables, by drawing single nodes and offering them to each exporter.

python benchmarks/support_matrix.py > docs/support.md
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from difftest.formats import encode
from difftest.generators import CaseStream, cases
from difftest.graph import Graph
from difftest.npu.compiler import compile_graph
from difftest.npu.hardware import Hardware
from difftest.ops import OPERATORS
from difftest.results.errors import Unsupported

TYPES = {"int8": "i8", "uint8": "u8", "int16": "i16", "uint16": "u16", "float32": "f32"}
BACK_ENDS: dict[str, Callable[[Graph], object]] = {
    "ONNX": partial(encode, format="onnx"),
    "TFLite": partial(encode, format="tflite"),
    "`npu`": lambda graph: compile_graph(graph, Hardware()),
}
HEADER = """\
# Support matrix

The types of activations that each format can express and the emulator can run, and the options that are drawn. What a
runtime makes of them is for a run to find out: `--json` lists what each target `declined`, and its `kernels`.
`benchmarks/support_matrix.py` writes this page from the operator tables.
"""


def row(op: str) -> str:
    found: dict[str, set[str]] = {name: set() for name in BACK_ENDS}
    stream = CaseStream(cases((1, 1), [op], 0.5, list(TYPES)[:4]), 0)
    for graph in (stream.case(number).graph for number in range(200)):
        dtype = graph.inputs_of(graph.nodes[0])[0].dtype
        for name, take in BACK_ENDS.items():
            if dtype not in found[name]:
                with suppress(Unsupported):
                    take(graph)
                    found[name].add(dtype)
    cells = [" ".join(short for dtype, short in TYPES.items() if dtype in found[name]) for name in BACK_ENDS]
    options = ", ".join(f"`{name}`" for name in OPERATORS[op].options)
    return f"| `{op}` | {' | '.join(cells)} | {options} |"


def page() -> str:
    head = f"| operator | {' | '.join(BACK_ENDS)} | options |\n|---|{'---|' * len(BACK_ENDS)}---|"
    return "\n".join([HEADER, head, *map(row, sorted(OPERATORS))]) + "\n"


if __name__ == "__main__":
    print(page(), end="")
