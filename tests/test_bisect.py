import zipfile

from graphs import single
from hypothesis import given
from hypothesis import strategies as st
from models import save

from difftest.campaign.bisect import Bisector


@given(st.integers(1, 40), st.data())
def test_both_ends_are_found_past_releases_that_cannot_tell(count, data):
    first = data.draw(st.integers(0, count - 1))
    bad = range(first, data.draw(st.integers(first + 1, count)))
    silent = data.draw(st.sets(st.integers(0, count - 1), max_size=5))
    bisector = Bisector(count, lambda index: None if index in silent else index in bad)
    failing = [index for index in bad if index not in silent]
    start = bisector.any_bad([])
    assert start in (failing or [None])
    if failing:
        good = set(range(count)) - silent - set(bad)
        assert bisector.edge(start, -1) == (failing[0], max((i for i in good if i < first), default=None))
        assert bisector.edge(start, 1) == (failing[-1], min((i for i in good if i > first), default=None))


FAKE = """
import numpy
class SessionOptions:
    def add_session_config_entry(self, key, value): pass
class InferenceSession:
    def __init__(self, *arguments, **options): pass
    def run(self, outputs, inputs): return [numpy.maximum(x, {floor}) for x in inputs.values()]
"""


def test_a_folder_of_wheels_is_bisected(workspace, monkeypatch):
    monkeypatch.setenv("DIFFTEST_CACHE", str(workspace.path / "cache"))
    (workspace.path / "builds").mkdir()
    for version, floor in (("1.8", 0), ("1.9", -9), ("1.10", -9), ("1.11", 0)):
        with zipfile.ZipFile(workspace.path / f"builds/onnxruntime-{version}-py3-none-any.whl", "w") as wheel:
            info = f"onnxruntime-{version}.dist-info"
            wheel.writestr("onnxruntime.py", FAKE.format(floor=floor))
            wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: onnxruntime\nVersion: {version}\n")
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{info}/RECORD", "")
    save(workspace.path / "m.onnx", single("relu", list(range(20)), 0.5, 0.5))
    code, result = workspace.json("bisect", "m.onnx", "--target", "ort", "--wheels", "builds")
    ends = [result[key].split("-")[1] for key in ("last_good", "first_bad", "last_bad", "first_fixed")]
    assert (code, ends) == (0, ["1.8", "1.9", "1.10", "1.11"])
