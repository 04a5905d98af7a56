"""Errors that were stored under their former, coarser titles stay known, and hide no other error."""

import json
import re
import shutil

import pytest
from msgspec import structs

from difftest.bugs.former_ids import FormerIds
from difftest.commands.submit.tickets import Mark, key_of
from difftest.reports.overview import overview
from difftest.store import findings
from tests.support.workspace import Workspace

FUZZ = "fuzz", "--targets=board", "--ops=mul", "--size=1", "--profile=ordinary", "--seed=1", "--jobs=1", "--cases=1"
QUICK = *FUZZ, "--no-reduce"
FAIL = "if b'Mul' in open(sys.argv[1], 'rb').read(): print(open('error.txt').read()); sys.exit(1)"
ERROR = "kernels/mul.cc:123 input->type == kInt was not true."
FORMER_ID = "board-run-error-mul-66fbfbbc"
FORMER_TITLE = "CommandError: exit status …: kernels/mul.cc:… input->type == kInt was not true."
CHECK = "Check '{}' failed"


def store_as_formerly(workspace, fuzz, title, message=None):
    """Fuzz, add the finding to the corpus, and give both the id and the texts that commit 46d84b4 gave them."""
    (finding,) = workspace.json(*fuzz)[1]["findings"]
    id = structs.replace(findings.load(workspace.path / finding["path"]).finding.former, title=title).id
    folder = (workspace.path / finding["path"]).rename(workspace.path / "reports/findings" / id)
    record = json.loads((folder / "finding.json").read_text())
    record["finding"] |= {"id": id, "title": title, "message": message or finding["message"]}
    del record["finding"]["former"], record["redacted"]
    (folder / "finding.json").write_text(json.dumps(record))
    assert workspace.run("corpus", "add", folder).returncode == 0
    expected = workspace.path / "corpus" / id / "expected.toml"
    text = expected.read_text()
    for key, value in (("error", title), ("symptom", record["finding"]["message"])):
        text = re.sub(rf"(?m)^{key} = .*", f"{key} = {json.dumps(value, ensure_ascii=False)}", text)
    expected.write_text(text)
    return expected


def failing_with(workspace, error, settings=""):
    workspace.quick_board(FAIL, settings)
    (workspace.path / "error.txt").write_text(error)


def standings(workspace, *words):
    code, result = workspace.json(*words)
    return code, {finding["standing"] for finding in result["findings"]}


def verbs(workspace, *words):
    return [action["verb"] for action in workspace.json("file", "--submit", *words)[1]["actions"]]


@pytest.fixture(scope="module")
def _upgraded(tmp_path_factory):
    space = Workspace(tmp_path_factory.mktemp("upgraded"))
    failing_with(space, ERROR)
    store_as_formerly(space, FUZZ, FORMER_TITLE)
    return space.path, space.json(*FUZZ)


@pytest.fixture
def today(workspace, _upgraded):
    """Today's finding, in a workspace that also holds it under its former id, as a folder and as an entry."""
    shutil.copytree(_upgraded[0], workspace.path, dirs_exist_ok=True)
    return findings.load(workspace.path / _upgraded[1][1]["findings"][0]["path"]).finding


def test_an_entry_under_a_former_id_keeps_its_bug_known(workspace, today, _upgraded):
    assert today.id != FORMER_ID == today.former.id
    assert _upgraded[1][0] == 0
    for record in (workspace.path / "reports/runs").iterdir():  # as from a shard that had no corpus
        record.write_text(record.read_text().replace('"known"', '"new"'))
    assert standings(workspace, "merge", "reports", "--out", "merged") == (0, {"known"})
    assert {row.standing for row in overview(workspace.path, workspace.path / "reports").rows} == {"known"}


@pytest.mark.parametrize("removed", ["corpus", f"reports/findings/{FORMER_ID}"])
def test_a_receipt_under_a_former_id_counts(workspace, today, removed):
    shutil.rmtree(workspace.path / removed)
    receipts = workspace.path / "reports/filed"
    receipts.mkdir()
    (receipts / key_of(FORMER_ID)).write_text(f"{FORMER_ID}\n")
    assert verbs(workspace, "--command", "true") == ["known"]
    assert verbs(workspace, today.path, "--command", "true") == ["known"]


def test_folders_under_both_ids_are_filed_once(workspace, today):
    assert verbs(workspace, "--command", "true") == ["filed"]
    assert verbs(workspace, f"reports/findings/{FORMER_ID}", "--command", "true") == ["known"]


@pytest.mark.parametrize(("error", "verb"), [(ERROR, "known"), (ERROR.replace("kInt", "kFloat"), "filed")])
def test_an_issue_under_a_former_id_counts_if_it_reports_this_error(workspace, today, github, error, verb):
    shutil.rmtree(workspace.path / "corpus")
    shutil.rmtree(workspace.path / "reports/findings" / FORMER_ID)
    mark = Mark.of(FORMER_ID, "failing", "unknown", "")
    github.add(body=f"{mark}\n# board\n\n```text\nCommandError: exit status 1: {error}\n```\n\n```text\nmul\n```\n")
    assert verbs(workspace, "--repo", "team/chip") == [verb]


def test_the_same_error_in_another_graph_is_another_bug(workspace, today):
    is_stored_as = FormerIds(workspace.path).is_stored_as
    assert is_stored_as(today, FORMER_ID, today.message)
    other = structs.replace(today, former=structs.replace(today.former, guilty="mul"))
    assert not is_stored_as(other, FORMER_ID, today.message)


def test_another_error_with_the_same_former_id_is_new_until_it_is_accepted(workspace):
    failing_with(workspace, CHECK.format("rank == 4"))
    entry = store_as_formerly(workspace, QUICK, "CommandError: exit status …: Check … failed").parent
    assert verbs(workspace, "--command", "true") == ["filed"]
    failing_with(workspace, CHECK.format("axis < rank"))
    code, result = workspace.json(*QUICK)
    folder = workspace.path / result["findings"][0]["path"]
    assert code == 1 and findings.load(folder).finding.former.id == entry.name
    assert verbs(workspace, folder, "--command", "true") == ["filed"]
    assert [workspace.json("corpus", "accept")[1]["accepted"] for _ in range(2)] == [1, 0]
    assert standings(workspace, *QUICK) == (0, {"known"})


def test_an_entry_whose_error_quotes_secrets_is_known_and_they_are_written_nowhere(workspace):
    error = "licence swordfish of site-key-77 args ['--token=SECRET111']"
    failing_with(workspace, error, 'env = { A = "swordfish", B = "site-key-77", C = "SECRET111" }')
    title = "CommandError: exit status …: licence swordfish of site-key-… args …"
    expected = store_as_formerly(workspace, QUICK, title, f"CommandError: exit status 1: {error}")
    shutil.rmtree(workspace.path / "reports")
    replayed = workspace.run("corpus", "run", "--json")
    assert replayed.returncode == 0 and '"known"' in replayed.stdout
    assert workspace.run("export", expected.parent, "--scrub", "--as", "finding", "--out", "copy").returncode == 0
    assert standings(workspace, *QUICK) == (0, {"known"})
    written = [path for name in ("copy", "reports") for path in (workspace.path / name).rglob("*.*")]
    for data in (replayed.stdout.encode(), *(path.read_bytes() for path in written if path.is_file())):
        assert not re.search(rb"swordfish|site-key|SECRET111", data)
    failing_with(workspace, error.replace("licence", "fuse"), 'env = { A = "swordfish", C = "SECRET111" }')
    assert workspace.run("corpus", "run").returncode == 1
