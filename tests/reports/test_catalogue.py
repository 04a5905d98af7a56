"""The page of `difftest corpus catalogue`, for a small corpus and for the project's own."""

from pathlib import Path

from difftest.reports.catalogue import catalogue
from tests.support.paths import ROOT


def test_the_catalogue_has_a_row_for_each_cause_that_is_not_fixed(workspace, found):
    assert workspace.run("corpus", "add", *found.values(), "--targets", "npu", "--ticket", "T-1").returncode == 0
    corpus = {op: workspace.path / "corpus" / folder.name for op, folder in found.items()}
    assert workspace.json("corpus", "catalogue")[1]["causes"] == {"wrong result": 2}
    workspace.run("corpus", "add", *found.values(), "--cause", "one | <b>bug</b>")
    assert workspace.json("corpus", "catalogue")[1]["causes"] == {"wrong result": 1}
    (row,) = [line for line in (workspace.path / "reports/catalogue.md").read_text().splitlines() if "<b>" in line]
    assert "one `\\|` `<b>bug</b>`" in row and all(f"](../corpus/{entry.name})" in row for entry in corpus.values())
    code, result = workspace.json("check", corpus["pad"], "--out=again")
    assert (code, list(result["targets"])) == (1, ["chip", "npu"]) and workspace.repro(
        result["findings"][0]
    ).returncode == 1
    workspace.chip()
    workspace.run("corpus", "accept")
    assert workspace.json("corpus", "catalogue")[1]["causes"] == {}


def test_our_own_catalogue_is_current():
    assert catalogue(ROOT, Path("reports/catalogue.md")).text == (ROOT / "reports/catalogue.md").read_text()
