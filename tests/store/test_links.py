"""A symbolic link in a stored folder is refused, since it could point to any file."""

import pytest

from tests.support.merging import merged, pages


@pytest.mark.parametrize(
    "place",
    ["findings", "runs", "runs/*.json", "findings/*pad*", *(f"findings/*pad*/{n}" for n in ("*.tflite", "*.md"))],
)
def test_no_link_is_followed(workspace, found, place):
    link, outside = next((workspace.path / "reports").glob(place)), workspace.path / "outside"
    link.rename(outside)
    link.symlink_to(outside)
    result = merged(workspace, "reports")
    assert result.exit_code == 2 and f"{link} is a symbolic link" in result.damaged[0]
    copy = workspace.path / "all" / link.relative_to(workspace.path / "reports")
    for path in [outside, *outside.rglob("*")]:
        assert not (copy / path.relative_to(outside)).is_file()
    assert all("symbolic link" in page and str(workspace.path) not in page for page in pages(workspace))


def test_other_commands_follow_no_link_either(workspace, found):
    (workspace.path / "link").symlink_to(found["pad"])
    (found["arg_max"] / "model.tflite").unlink()
    (found["arg_max"] / "model.tflite").symlink_to(found["pad"] / "model.tflite")
    (workspace.path / "reports/summary.md").symlink_to("../mine.md")
    commands = [("corpus", "add"), ("export",), ("file", "--command=true")]
    for words in [("report",), *((*command, folder) for command in commands for folder in ("link", found["arg_max"]))]:
        result = workspace.run(*words)
        assert result.returncode == 2 and "is a symbolic link" in result.stderr, words
    assert not (workspace.path / "mine.md").exists()
