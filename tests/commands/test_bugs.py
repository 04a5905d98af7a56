"""Bugs through the commands: listing, marks, the corpus, merging, tickets and exit codes."""

import json
import shutil

import pytest

FUZZ = ("fuzz", "--targets=chip", "--types=int8", "--profile=ordinary", "--size=1", "--jobs=1")
AGAIN = (*FUZZ, "--ops=pad,arg_max", "--cases=30", "--seed=2", "--out=again")


def bug_of(workspace, op):
    return next(bug for bug in workspace.json("bugs")[1]["bugs"] if f"-{op}" in bug["findings"][0])


def statuses(workspace, *words):
    code, result = workspace.json(*words)
    return code, sorted(bug["status"] for bug in result["bugs"])


def test_one_fault_in_several_operators_is_one_bug_and_known_in_a_further_one(workspace):
    workspace.chip("table-off-by-one")
    first = workspace.run(*FUZZ, "--ops=tanh,logistic", "--cases=16", "--seed=1")
    code, result = workspace.json("bugs")
    (bug,) = result["bugs"]
    assert (code, bug["status"], bug["runtime"], bug["targets"]) == (1, "new", "chip", ["chip"])
    assert len(bug["findings"]) > 1 and bug["explanation"].endswith("read its input one step too low")
    assert first.stdout.count(bug["id"]) == 1 and len(first.stdout.splitlines()) < 8

    assert workspace.run("corpus", "add", bug["id"], "--ticket=T-1").returncode == 0
    code, result = workspace.json(*FUZZ, "--ops=gelu", "--cases=10", "--seed=1", "--out=elsewhere")
    assert (code, [(each["id"], each["status"], each["ticket"]) for each in result["bugs"]]) == (
        0,
        [(bug["id"], "known", "T-1")],
    )
    assert statuses(workspace, "corpus", "run") == (0, ["known"])
    assert workspace.json("corpus", "catalogue")[1]["causes"] == {"wrong result": 1}
    assert {action["verb"] for action in workspace.json("file", "--command=false", "--submit")[1]["actions"]} == {
        "known"
    }


def test_an_accepted_fault_does_not_hide_another_with_the_same_symptoms(workspace):
    words = (*FUZZ, "--ops=sub", "--cases=80", "--seed=1")
    workspace.chip("wrap-around")
    workspace.run("corpus", "add", *(bug["id"] for bug in workspace.json(*words)[1]["bugs"]))
    workspace.chip("wrap-around", "broadcast-swaps-operands")
    code, result = workspace.json(*words)
    assert code == 1 and [bug["explanation"] for bug in result["bugs"] if bug["status"] == "new"] == [
        "sub swapped its inputs"
    ]


def test_marks_are_honoured_without_the_findings_and_can_be_taken_back(workspace, found):
    pad, arg_max = bug_of(workspace, "pad")["id"], bug_of(workspace, "arg_max")["id"]
    workspace.run("bugs", "mark", pad, "--wontfix", "--reason", 'by "design"\n<b>')
    assert statuses(workspace, "bugs") == (1, ["new", "wontfix"])
    workspace.run("bugs", "mark", arg_max, "--invalid")
    assert (
        statuses(workspace, *AGAIN)
        == statuses(workspace, "merge", "reports", "--out=all")
        == (0, ["invalid", "wontfix"])
    )
    assert {action["verb"] for action in workspace.json("file", "--command=false", "--submit")[1]["actions"]} == {
        "skipped"
    }
    workspace.run("report")
    assert "Marked wontfix: by &#34;design&#34;" in (workspace.path / "reports/report.html").read_text()

    workspace.run("bugs", "mark", arg_max, "--duplicate-of", pad)
    assert statuses(workspace, *AGAIN) == (0, ["wontfix"])
    assert workspace.run("bugs", "mark", pad, "--duplicate-of", arg_max).returncode == 2
    workspace.run("bugs", "mark", pad, "--open")
    assert statuses(workspace, "bugs") == (1, ["new"])
    workspace.run("corpus", "add", found["pad"])
    assert statuses(workspace, *AGAIN) == (0, ["known"])
    workspace.run("bugs", "mark", arg_max, "--open")
    assert statuses(workspace, *AGAIN) == (1, ["known", "new"]) and bug_of(workspace, "arg_max")["id"] == arg_max


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("bugs", "nowhere"), "holds no findings"),
        (("bugs", "mark", "chip-000000", "--invalid"), "chip-000000"),
        (("bugs", "mark", "chip-000000"), "give one of"),
        (("corpus", "add", "chip-000000"), "chip-000000"),
        (("fuzz", "--fail-on=crsh"), "crash"),
    ],
)
def test_bad_usage_is_named(workspace, found, words, message):
    result = workspace.run(*words)
    assert result.returncode == 2 and message in result.stderr and len(result.stderr.splitlines()) == 1


def test_damaged_marks_are_named_and_left_alone(workspace, found):
    (workspace.path / "corpus").mkdir()
    (workspace.path / "corpus/marks.toml").write_text("[bugs.x]\nmark = 'later'\n")
    for words in (("bugs",), ("bugs", "mark", bug_of(workspace, "pad")["id"], "--wontfix")):
        result = workspace.run(*words)
        assert result.returncode == 2 and "marks.toml" in result.stdout + result.stderr
    assert "later" in (workspace.path / "corpus/marks.toml").read_text()


def test_fail_on_lets_lesser_ranks_pass(workspace):
    workspace.quick_board("if b'Abs' in open(sys.argv[1], 'rb').read(): sys.exit(11)")
    words = (
        "fuzz",
        "--targets=board",
        "--ops=abs",
        "--size=1",
        "--profile=ordinary",
        "--cases=2",
        "--seed=1",
        "--jobs=1",
    )
    assert [statuses(workspace, *words, f"--fail-on={rank}") for rank in ("crash", "error")] == [
        (0, ["new"]),
        (1, ["new"]),
    ]
    assert [
        workspace.run("merge", "reports", f"--fail-on={rank}").returncode for rank in ("wrong result", "error")
    ] == [0, 1]


def test_shards_bugs_are_merged_and_filed_once(workspace, github):
    workspace.chip("table-off-by-one")
    ids = [
        workspace.json(*FUZZ, f"--ops={op}", "--cases=8", "--seed=1", f"--out={op}")[1]["bugs"][0]["id"]
        for op in ("tanh", "logistic")
    ]
    (bug,) = workspace.json("merge", "tanh", "logistic")[1]["bugs"]
    assert bug["id"] in ids and workspace.json("merge", "logistic", "tanh")[1]["bugs"][0]["id"] == bug["id"]
    workspace.run("file", "--repo=team/chip", "--submit")
    for out in ("reports", "tanh", "logistic"):
        actions = workspace.json("file", "--repo=team/chip", "--submit", f"--out={out}")[1]["actions"]
        assert [action["verb"] for action in actions] == ["known"]
    (other,) = set(ids) - {bug["id"]}
    assert bug["id"] in workspace.run("bugs", "mark", other, "--wontfix").stdout


def test_a_finding_without_clues_is_examined_once_and_a_fixed_bug_is_listed_so(workspace, found):
    record = json.loads((found["pad"] / "finding.json").read_text())
    del record["finding"]["clues"], record["finding"]["bug"]
    (found["pad"] / "finding.json").write_text(json.dumps(record))
    assert ["Running 1 older" in workspace.run("bugs").stderr for _ in range(2)] == [True, False]
    assert bug_of(workspace, "pad")["explanation"] == "pad padded with stored 0, not with the zero point"
    workspace.run("corpus", "add", *found.values())
    workspace.chip("arg-max-takes-last")
    workspace.run("corpus", "accept")
    shutil.rmtree(workspace.path / "reports/runs")
    assert statuses(workspace, "bugs") == (0, ["fixed", "known"])


def test_without_reduction_a_known_explanation_still_hides_nothing(workspace):
    words = (*FUZZ, "--ops=mul", "--cases=120", "--seed=3")
    workspace.chip("multiplier-8-bit")
    workspace.run("corpus", "add", *(bug["id"] for bug in workspace.json(*words)[1]["bugs"]))
    workspace.chip("multiplier-8-bit", "no-left-shift")
    assert workspace.json(*words, "--no-reduce", "--out=later")[0] == 1


def test_a_larger_error_with_a_known_findings_id_survives_a_merge_as_its_own_bug(workspace, found):
    shutil.copytree(workspace.path / "reports", workspace.path / "other")
    for out, size in (("reports", 0.01), ("other", 8.0)):
        path = workspace.path / out / "findings" / found["arg_max"].name / "finding.json"
        record = json.loads(path.read_text())
        record["finding"]["clues"]["relative_error"], record["finding"]["bug"] = size, ""
        path.write_text(json.dumps(record))
        path.with_name("report.md").write_text(out)
    workspace.run("corpus", "add", *found.values())
    code, result = workspace.json("merge", "reports", "other", "--out=all")
    assert (code, [bug["status"] for bug in result["bugs"]]) == (1, ["new", "known", "known"])
