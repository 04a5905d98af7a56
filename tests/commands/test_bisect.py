"""`difftest bisect`: the search itself, and a run over a folder of wheels."""

from hypothesis import given
from hypothesis import strategies as st

from difftest.commands.bisect import Bisector
from difftest.results.status import Status
from difftest.store import entries
from difftest.store.observation import Observation
from tests.support.graphs import single
from tests.support.models import save
from tests.support.wheels import RELU, write_wheel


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


def test_a_folder_of_wheels_is_bisected(workspace, monkeypatch):
    monkeypatch.setenv("DIFFTEST_CACHE", str(workspace.path / "cache"))
    for version, floor in (("1.8", 0), ("1.9", -9), ("1.10", -9), ("1.11", 0)):
        write_wheel(workspace.path / "builds", version, RELU.format(floor=floor))
    save(workspace.path / "m.onnx", single("relu", list(range(20)), 0.5, 0.5))
    code, result = workspace.json("bisect", "m.onnx", "--target", "ort", "--wheels", "builds")
    ends = [result[key].split("-")[1] for key in ("last_good", "first_bad", "last_bad", "first_fixed")]
    assert (code, ends) == (0, ["1.8", "1.9", "1.10", "1.11"])
    seen = {"npu": Observation(Status.PASSED, "1"), "ort": Observation("mismatch", "1.9")}
    entries.create(workspace.path / "corpus/relu", None, single("relu", list(range(-20, 20)), 0.5, 0.5), {}, seen)
    code, of_entry = workspace.json("bisect", "corpus/relu", "--wheels", "builds")
    assert (code, of_entry["first_bad"], of_entry["last_bad"]) == (0, result["first_bad"], result["last_bad"])
