"""A finding from a user's model whose names are markup, which every page and export must show as text."""

import re
from dataclasses import replace

from difftest.graph import Case, Graph
from tests.support.graphs import Sketch
from tests.support.models import save

NAMES = {"t0": "@someone", "t1": "secret*/weights", "t2": "</script><script>document.title='taken'</script>"}


WEIGHTS = [[101, -77, 93, 58]]


def finding_with_markup(workspace):
    """Check such a model on a board that is off by nine, and return the finding's folder."""
    sketch = Sketch()
    sketch.op("fully_connected", [sketch.input([[3, 5, 1, 2]], 0.5), sketch.constant(WEIGHTS, 0.25)], 64)
    case = sketch.case()
    tensors = {NAMES[name]: replace(tensor, name=NAMES[name]) for name, tensor in case.graph.tensors.items()}
    x, w, y = NAMES.values()
    graph = Graph(tensors, (replace(case.graph.nodes[0], inputs=(x, w), outputs=(y,)),), (x,), (y,))
    save(workspace.path / "@someone.onnx", Case(graph, {x: case.inputs["t0"]}))
    (workspace.path / "offset").write_text("9")
    workspace.board(OFF_BY_NINE, "canary = false")
    (result,) = workspace.json("check", "@someone.onnx", "--targets", "board")[1]["findings"]
    return workspace.path / result["path"]


OFF_BY_NINE = """
import onnxruntime
plain = onnxruntime.InferenceSession.run
onnxruntime.InferenceSession.run = lambda *a: [y // 2 + np.int8(9) if open("offset").read() else y for y in plain(*a)]
"""


def outside_code(markdown):
    """The Markdown without its code spans and blocks."""
    return re.sub(r"(`+).*?\1", "", markdown, flags=re.DOTALL)
