"""An intermittent finding is reported, exported and filed with its sequence. No lucky pass makes it fixed."""

from tests.support.github import TOKEN, MockGitHub
from tests.support.workspace import chip


def test_each_command_keeps_the_sequence_or_says_why_not(workspace, monkeypatch):
    chip(workspace, fate={"after": "abs"})
    words = ("--profile=ordinary", "--types=int8", "--size=1", "--seed=1", "--jobs=1", "--ops=relu,abs", "--cases=20")
    (finding,) = workspace.json("fuzz", "--targets=board", *words)[1]["findings"]
    folder = finding["path"]
    for refused in (("corpus", "add"), ("bisect",), ("export", "--scrub"), ("export", "--as=c")):
        result = workspace.run(*refused, folder)
        assert result.returncode == 2 and "intermittent" in result.stderr, refused
    assert workspace.json("export", folder, "--as=finding", "--out=copy")[1]["fails"]
    assert workspace.run("merge", "reports", "--out=all").returncode == 1
    for copy in ("copy", f"all/findings/{finding['id']}"):
        assert workspace.repro({"path": copy}).returncode == 1
    workspace.run("report", "all")
    assert "(in {failures} of {runs} runs)".format(**finding["rate"]) in (workspace.path / "all/summary.md").read_text()

    with MockGitHub() as github:
        for name, value in (("GITHUB_TOKEN", TOKEN), ("NO_PROXY", "127.0.0.1"), ("DIFFTEST_CACHE", "cache")):
            monkeypatch.setenv(name, value)
        filing = ("file", "--repo=team/chip", f"--api={github.url}", "--submit")
        assert [action["verb"] for action in workspace.json(*filing)[1]["actions"]] == ["filed"]
        chip(workspace)
        assert [action["verb"] for action in workspace.json(*filing)[1]["actions"]] == ["known"]
        assert "before/01" in github.issues[0]["body"] and not github.comments
        github.shutdown()
