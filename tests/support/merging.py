"""Helpers for tests that merge output folders."""

from difftest.artifacts.sharing import Redactor
from difftest.commands.merge import merge
from difftest.reports.overview import overview

GOOD = {"version": "1", "passed": 5, "failed": 0, "unsupported": 0, "undecided": 0}


def merged(workspace, *names, out="all", **options):
    folders = [workspace.path / name for name in names]
    return merge(workspace.path, folders, workspace.path / out, Redactor(workspace.path), **options)


def pages(workspace, name="all"):
    found = overview(workspace.path, workspace.path / name)
    return [found.render("overview.html"), found.render("summary.md.j2").replace("`", "")]


def contents(folder):
    return b"".join(path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file())
