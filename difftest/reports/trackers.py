"""Where findings are filed: GitHub, or a program of the user's. Each knows what it has been given before."""

import json
import subprocess
from collections.abc import Sequence
from datetime import datetime, timedelta
from pathlib import Path

import msgspec

from difftest.corpus.folders import naming
from difftest.reports.github import Repository
from difftest.reports.tickets import Mark
from difftest.results.errors import TargetUnavailable
from difftest.results.finding import Finding


class GitHub:
    def __init__(self, repository: Repository | None) -> None:
        """Without one, it knows of no issue, and serves only a dry run."""
        self._repository, self._issues = repository, dict[str, tuple[int, str, Mark, int]]()
        for issue in repository.issues() if repository else ():
            if mark := Mark.read(issue["body"]):
                self._issues.setdefault(mark.key, (issue["number"], issue["html_url"], mark, issue["comments"]))

    def find(self, key: str) -> tuple[str, Mark | None] | None:
        """Where it is filed, and what was last said of it."""
        if key not in self._issues or self._repository is None:
            return None
        number, url, first, count = self._issues[key]
        later = (Mark.read(comment["body"]) for comment in (self._repository.comments(number) if count else ()))
        return url, [first, *(mark for mark in later if mark and mark.key == key)][-1]

    def file(self, finding: Finding, key: str, title: str, body: str) -> str:
        """If another machine was quicker, the later issue is withdrawn."""
        assert self._repository
        ours = self._repository.create(title, body)
        recently = datetime.fromisoformat(ours["created_at"]) - timedelta(days=1)
        for other in self._repository.issues(since=f"{recently:%Y-%m-%dT%H:%M:%SZ}"):
            if other["number"] < ours["number"] and (mark := Mark.read(other["body"])) and mark.key == key:
                self._repository.withdraw(ours["number"], f"Duplicate of #{other['number']}")
                return other["html_url"]
        return ours["html_url"]

    def comment(self, key: str, body: str) -> None:
        assert self._repository
        self._repository.comment(self._issues[key][0], body)


class Program:
    """A user's command. A receipt is written before it runs, so that a crash can lose a report but never repeat one."""

    def __init__(self, command: Sequence[str], receipts: Path) -> None:
        self._command, self._receipts = command, receipts

    def find(self, key: str) -> tuple[str, Mark | None] | None:
        receipt = self._receipts / key
        return (f"handed over, by {receipt}", None) if receipt.exists() else None

    def file(self, finding: Finding, key: str, title: str, body: str) -> str:
        receipt, document = self._receipts / key, {**msgspec.to_builtins(finding), "title": title, "body": body}
        with naming(receipt):
            self._receipts.mkdir(parents=True, exist_ok=True)
            with receipt.open("x") as file:
                file.write(f"{finding.id}\n")
        words = [*self._command, str(Path(finding.path).resolve())]
        try:
            done = subprocess.run(
                words, input=json.dumps(document), stdout=subprocess.PIPE, text=True, errors="replace"
            )
            trouble = f"exited with status {done.returncode}" if done.returncode else ""
        except OSError as error:
            trouble = str(error.strerror)
        if trouble:
            receipt.unlink()
            raise TargetUnavailable(f"{self._command[0]}: {trouble}")
        return done.stdout.strip()[-200:]
