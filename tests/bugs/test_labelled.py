"""Groups findings that an earlier release wrote, and compares that with their model-labelled causes."""

import csv
import tarfile

import pytest

from tests.support.paths import SHARED

LABELLED = SHARED / "labelled-findings.tar.gz"


@pytest.mark.skipif(not LABELLED.exists(), reason="the labelled findings are not here")
def test_old_findings_come_to_few_bugs_and_keep_them(workspace, tester):
    tester("openvino"), tester("ethos-u55")
    with tarfile.open(LABELLED) as archive:
        archive.extractall(workspace.path / "reports", filter="data")
    causes = dict(
        list(csv.reader((workspace.path / "reports/causes.tsv").read_text().splitlines(), delimiter="\t"))[1:]
    )
    bugs = workspace.json("bugs")[1]["bugs"]
    assert sorted(id for bug in bugs for id in bug["findings"]) == sorted(causes)
    assert len(bugs) <= 46 and sum(len({causes[id] for id in bug["findings"]}) - 1 for bug in bugs) <= 2
    assert workspace.json("bugs")[1]["bugs"] == bugs
