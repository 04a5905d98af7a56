"""A runtime is one folder, as docs/extending.md says."""

from contextlib import closing

from difftest import adapters
from difftest.adapters.runtime import runtimes
from difftest.adapters.selection import available
from difftest.execution.prepared import PreparedCase
from difftest.execution.tester import Tester
from tests.support.graphs import single

DEFINITION = """
from difftest.adapters.base import Definition
from difftest.adapters.capabilities import Capabilities
from difftest.adapters.runtime import Runtime

class Acme(Definition, tag="acme", kw_only=True, frozen=True):
    declines = ("has no kernel",)
    capabilities = Capabilities(unsupported_dtypes=("uint8",))
    format: str = "onnx"

RUNTIME = Runtime(adapters=(Acme,), targets={"acme": Acme()})
"""
RUNNER = """
import onnxruntime

def load(model, options, outputs):
    if b"Tanh" in model:
        raise RuntimeError("it has no kernel for that")
    session = onnxruntime.InferenceSession(model)
    return lambda inputs: [y + 9 * (b"Abs" in model) for y in session.run(outputs, inputs)]
"""


def test_a_folder_alone_adds_a_target(tmp_path, monkeypatch, request):
    (tmp_path / "acme").mkdir()
    (tmp_path / "acme/definition.py").write_text(DEFINITION)
    (tmp_path / "acme/runner.py").write_text(RUNNER)
    monkeypatch.setattr(adapters, "__path__", [*adapters.__path__, str(tmp_path)])
    runtimes.cache_clear()
    request.addfinalizer(runtimes.cache_clear)
    assert list(available(None))[-1] == "acme"
    with closing(Tester(available(None)["acme"])) as acme:
        cases = [PreparedCase(single(op, [-3, 5], 0.1, 0.1)) for op in ("relu", "abs", "tanh")]
        assert [acme.test(case, by_layers=False).status for case in cases] == ["passed", "failed", "unsupported"]
