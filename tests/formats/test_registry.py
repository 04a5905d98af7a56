"""The registry of formats, and what each format declares about itself."""

import shutil
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from typing import get_args

import pytest

from difftest.formats import FORMATS, FileFormat, encode
from difftest.formats.onnx import defects as onnx_defects
from difftest.formats.tflite import defects as tflite_defects
from difftest.generators import CaseStream, cases
from difftest.graph import stored
from difftest.ops import OPERATORS
from difftest.results.errors import Unsupported
from tests.support.graphs import Sketch, single
from tests.support.paths import ROOT


def test_model_files_keep_the_order_in_which_stored_findings_hashed_them():
    stored_order = ["model.onnx", "model.tflite", "model.tmfile", "model.xml", "model.bin"]
    assert [name for format in FORMATS.values() for name in format.files if name in stored_order] == stored_order


@pytest.mark.parametrize("name", get_args(FileFormat))
def test_a_written_file_is_recognized_by_its_own_format_alone(name):
    data = encode(single("relu", [1.0], None, None).graph, name)
    assert [each.name for each in FORMATS.values() if each.is_readable and each.recognizes(data)] == [name]


@pytest.mark.parametrize("name", get_args(FileFormat))
def test_an_operator_without_a_writer_is_unsupported(name, monkeypatch):
    monkeypatch.setitem(OPERATORS, "new_relu", OPERATORS["relu"])
    graph = single("relu", [1.0], None, None).graph
    graph = replace(graph, nodes=(replace(graph.nodes[0], op="new_relu"),))
    assert "new_relu" not in FORMATS[name].operators
    with pytest.raises(Unsupported, match="does not write new_relu"):
        encode(graph, name)


@pytest.mark.parametrize("name", ["onnx", "tflite"])  # test_tengine.py does the same for the .tmfile
def test_every_operator_that_a_format_declares_gets_written(name):
    stream, missing = CaseStream(cases((1, 1)), 0), set(FORMATS[name].operators)
    for number in range(1500):
        graph = stream.case(number).graph
        with suppress(Unsupported):
            encode(graph, name)
            missing.difference_update(graph.ops)
        if not missing:
            break
    assert missing == set()


def test_a_format_that_is_only_read_cannot_be_encoded():
    with pytest.raises(Unsupported, match="does not write an OpenVINO IR"):
        encode(single("relu", [1.0], None, None).graph, "ir")


@pytest.mark.parametrize("name, module", [("onnx", onnx_defects), ("tflite", tflite_defects)])
def test_a_format_declares_just_the_defects_that_it_can_plant(name, module):
    assert set(FORMATS[name].defects) == module.PLANTERS.keys()


def test_the_registry_imports_no_heavy_library():
    script = "import sys, difftest.formats; print(sorted({'onnx', 'ai_edge_litert', 'flatbuffers'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


TOY = """
from difftest.formats.base import Format
from difftest.formats.constraints import Constraints
from difftest.formats.model import Model
from difftest.graph import stored


class NoZeroPoints(Constraints):
    def violations(self, graph, node):
        for y in graph.outputs_of(node):
            if y.quantization and any(y.quantization.zero_point):
                yield y, "zero points are 0"


class Toy(Format):
    name, title, description = "toy", "Toy", "a toy file"
    files, suffixes = ("model.toy",), (".toy",)
    operators = ("relu",)
    constraints = NoZeroPoints()

    def recognizes(self, data):
        return data.startswith(b"TOY")

    def read(self, file, runtimes):
        return Model(stored.loads(file.data[3:].decode()).graph, self.name)

    def write(self, graph):
        return b"TOY" + stored.encode(graph)


FORMAT = Toy()
"""


def test_a_new_format_takes_only_its_own_folder(workspace, monkeypatch):
    package = shutil.copytree(ROOT / "difftest", workspace.path / "copy" / "difftest")
    (package / "formats" / "toy").mkdir()
    (package / "formats" / "toy" / "definition.py").write_text(TOY)
    monkeypatch.setenv("PYTHONPATH", str(package.parent))

    sketch = Sketch()
    sketch.op("relu", [sketch.input([1], 0.1, 0)], 0.1, 3)
    (workspace.path / "m.toy").write_bytes(b"TOY" + stored.dumps(sketch.case()))
    code, result = workspace.json("lint", "m.toy")
    assert (code, [problem["message"] for problem in result["problems"]]) == (1, ["in Toy, zero points are 0"])

    command = '["sh", "-c", "echo broken; exit 1", "{outputs}"]'
    workspace.define("toy", f'adapter = "command"\nformat = "toy"\ncanary = false\ncommand = {command}')
    code, result = workspace.json("fuzz", "--targets", "toy", "--cases", 2, "--seed", 1, "--jobs", 1)
    assert code == 1
    assert (workspace.path / result["findings"][0]["path"] / "model.toy").read_bytes().startswith(b"TOY")
