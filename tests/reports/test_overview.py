"""The pages of `difftest report`: what they show, and that names from a user's model stay text in them."""

import os
import re
import shutil
import subprocess

import pytest

from difftest.runs import records
from tests.support.markup import finding_with_markup, outside_code
from tests.support.merging import GOOD, pages


@pytest.fixture
def finding(workspace):
    return finding_with_markup(workspace)


def test_the_summary_keeps_names_as_text_and_names_what_is_damaged(workspace, found, finding):
    (found["pad"] / "case.json").write_text("")
    code, result = workspace.json("report")
    summary = (workspace.path / "reports/summary.md").read_text()
    assert (code, result["findings"]) == (2, 2) and found["pad"].name in summary
    assert "@someone" not in outside_code(summary + (finding / "report.md").read_text())


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_the_page_draws_and_filters_in_a_browser(workspace, found, finding):
    workspace.run("verify", "@someone.onnx", "--out", "reports")
    assert workspace.run("report").returncode == 0
    page = workspace.path / "reports/report.html"
    typing = '<script>form.text.value = "PAD chip"; form.dispatchEvent(new Event("input"))</script>'
    page.write_text(page.read_text() + typing)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    words = [f"--{flag}" for flag in flags.split()]
    if os.geteuid() == 0:
        words.append("--no-sandbox")
    words += ["--disable-sync", f"--user-data-dir={workspace.path / 'browser'}", "--dump-dom", page.as_uri()]
    dom = subprocess.run(["chromium", *words], capture_output=True, text=True, timeout=120).stdout
    assert "<title>difftest: 3 bugs</title>" in dom and "&lt;/script&gt;" in dom
    assert '<output id="shown" class="dim">1 of 3</output>' in dom and dom.count('hidden=""') == 2
    assert [dom.count(f'class="{part}"') for part in ("guilty", "heat", "layers")] == [3, 3, 2]
    assert not re.search(r'(src|href)="[^#]', dom)


def test_the_report_follows_the_corpus(workspace, found):
    assert workspace.run("corpus", "add", *found.values(), "--ticket", "T-1").returncode == 0
    workspace.run("corpus", "add", found["pad"], "--cause", "Padding ignores the zero point")
    workspace.run("report")
    for name in ("summary.md", "report.html"):
        page = (workspace.path / "reports" / name).read_text()
        assert "T-1" in page and "Padding ignores the zero point" in page
    assert "2 bugs, 0 new" in (workspace.path / "reports/summary.md").read_text()


@pytest.mark.parametrize(
    ("runs", "sentence"),
    [
        ([{"seed": 1}], "5 cases in 2 s, with seed 1."),
        ([{"seed": 1}, {"seed": 1}], "10 cases from 2 runs of up to 2 s, with seed 1."),
        ([{"seed": 1}, {"seed": 7}], "10 cases from 2 runs of up to 2 s, with seeds 1, 7."),
        ([{"seed": 1, "shard": [n, 2]} for n in (1, 2)], "10 cases from 2 shards of up to 2 s, with seed 1."),
    ],
)
def test_only_shards_are_called_shards(workspace, runs, sentence):
    for run in runs:
        records.record(workspace.path / "some", "fuzz", {"cases": 5, "seconds": 2, "targets": {"a": GOOD}, **run})
    printed = workspace.run("merge", "some", "--out=all").stdout
    assert "Merged into all" in printed and "repeat" not in printed
    assert f"\n{sentence}\n" in pages(workspace)[1]
