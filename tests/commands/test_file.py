"""`difftest file`, against a mock of GitHub on 127.0.0.1 and against a user's command."""

import json
import re
import shutil
import subprocess
import sys
from contextlib import closing

import pytest

from difftest.commands.submit.github import Repository
from difftest.commands.submit.tickets import Mark
from tests.support.github import TOKEN, MockGitHub


def file(workspace, *words):
    code, result = workspace.json("file", "--repo", "team/chip", *words)
    return code, sorted(action["verb"] for action in result.get("actions", ()))


def test_a_dry_run_writes_nothing(workspace, found, github):
    assert file(workspace) == (0, ["filed", "filed"]) and github.writes == 0


def test_each_is_filed_once_within_the_limit_and_reproduces(workspace, found, github):
    for _ in range(5):
        github.add(title="Somebody else's")
    assert file(workspace, "--submit", "--limit", 1) == (0, ["filed", "skipped"])
    assert file(workspace, "--submit") == (0, ["filed", "known"])
    assert file(workspace, "--submit") == (0, ["known", "known"]) and github.writes == 2
    body = github.issues[-1]["body"]
    assert "platform = Linux" in body and "version = " in body
    script = workspace.path / "pasted.py"
    script.write_text(re.search(r"```python\n(.*)\n```", body, re.DOTALL)[1])
    shutil.rmtree(workspace.path / "reports")
    assert "Reproduced" in subprocess.run([sys.executable, script], capture_output=True, text=True).stdout


def test_a_write_whose_answer_is_lost_is_not_repeated(workspace, found, github):
    github.after_write.append(502)
    assert file(workspace, found["pad"], "--submit")[0] == 3
    assert file(workspace, found["pad"], "--submit") == (0, ["known"]) and len(github.issues) == 1


def test_a_rate_limit_is_waited_out(workspace, found, github):
    github.before_write.append(lambda fields: (429, {"Retry-After": "1"}))
    assert file(workspace, found["pad"], "--submit") == (0, ["filed"]) and len(github.issues) == 1


def test_of_two_machines_at_once_the_later_withdraws(workspace, found, github):
    github.before_write.append(lambda fields: github.add(**fields) and None)
    file(workspace, found["pad"], "--submit")
    assert [issue["state"] for issue in github.issues] == ["open", "closed"]


def test_a_fix_and_a_return_are_each_told_once(workspace, found, github):
    file(workspace, found["pad"], "--submit")
    workspace.run("corpus", "add", found["pad"])
    shutil.rmtree(workspace.path / "reports")
    for faults in ([], ["pad-with-zero"]):
        workspace.chip(*faults)
        assert [file(workspace, "--submit")[1] for _ in range(2)] == [["commented"], ["known"]]
    assert [Mark.read(comment["body"]).state for comment in github.comments["1"]] == ["fixed", "failing"]


def test_an_older_release_or_another_cpu_is_no_news():
    fixed = Mark.of("id", "fixed", "1.10", "here")
    failing = (Mark.of("id", "failing", *seen) for seen in (("1.9", "here"), ("1.10", "there"), ("1.11", "there")))
    assert [mark.is_news_after(fixed) for mark in failing] == [False, False, True]


def test_what_no_longer_fails_is_not_filed(workspace, found, github):
    workspace.chip()
    assert file(workspace, "--submit") == (0, ["skipped", "skipped"]) and github.writes == 0


def test_a_users_model_is_filed_only_when_named(workspace, found, github):
    (finding,) = workspace.json("check", found["pad"] / "model.tflite", "--targets=chip", "--out=own")[1]["findings"]
    workspace.run("fuzz", "--around", finding["path"], "--cases=3", "--out=near")
    for out in ("own", "near"):
        assert set(file(workspace, "--submit", "--out", out)[1]) == {"skipped"}
    assert file(workspace, "--submit", finding["path"]) == (0, ["filed"])


def test_the_token_is_never_printed(workspace, found, github, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "ghp_wrong")
    result = workspace.run("file", "--repo", "team/chip", "--submit", "--json")
    assert result.returncode == 3 and "401" in result.stderr and "ghp_wrong" not in result.stdout + result.stderr


def test_a_command_gets_each_finding_once(workspace, found):
    (workspace.path / "take.py").write_text("import sys\nprint(sys.stdin.read(), file=open('taken', 'a'))")
    assert workspace.run("file", "--command", "false", "--submit").returncode == 3
    for _ in range(2):
        assert workspace.run("file", "--command", f"{sys.executable} take.py", "--submit").returncode == 0
    taken = [json.loads(line)["id"] for line in (workspace.path / "taken").read_text().splitlines()]
    assert sorted(taken) == sorted(folder.name for folder in found.values())


def test_a_locked_issue_keeps_nothing_else_from_being_filed(workspace, found, github):
    file(workspace, found["arg_max"], "--submit")
    github.issues[0]["locked"] = True
    workspace.chip("pad-with-zero")
    assert file(workspace, "--submit", "--limit=1") == (0, ["filed", "skipped"]) and len(github.issues) == 2


def test_a_renamed_repository_is_followed(workspace, found, github):
    github.moved_to = github.url
    assert file(workspace, "--submit") == (0, ["filed", "filed"]) and len(github.issues) == 2
    assert sum(path.startswith("/repos/") for path in github.requests) == 1


def test_a_redirect_to_another_origin_is_not(workspace, found, github):
    with MockGitHub() as other:
        github.moved_to = other.url
        assert file(workspace, "--submit")[0] == 3 and other.requests == []
        other.shutdown()


@pytest.mark.parametrize(("headers", "waits"), [({}, [60, 120, 240]), ({"Retry-After": "2"}, [2, 4, 8])])
def test_each_wait_for_a_secondary_limit_is_twice_the_last(github, monkeypatch, headers, waits):
    slept = []
    monkeypatch.setattr("difftest.commands.submit.github.time.sleep", slept.append)
    github.before_write += [lambda fields: (429, headers)] * 3
    with closing(Repository(github.url, "team/chip", TOKEN)) as repository:
        repository.create("title", "body")
    assert [seconds for seconds in slept if seconds] == waits and len(github.issues) == 1


def test_a_later_run_lists_only_what_has_changed(workspace, found, github):
    for _ in range(40):
        github.add(title="Somebody else's", pull_request={})
    file(workspace, found["pad"], "--submit")
    github.requests.clear()
    assert file(workspace, found["pad"], "--submit") == (0, ["known"]) and len(github.requests) == 1
    github.issues.clear()  # the repository is made anew under its old name
    assert file(workspace, found["pad"], "--submit") == (0, ["filed"])
