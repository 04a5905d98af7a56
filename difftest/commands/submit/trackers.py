"""Where findings are filed: GitHub, or a program of the user's. Each knows what it has been given before."""

import json
import os
import shutil
import subprocess
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import msgspec

from difftest.artifacts.sharing import Redactor
from difftest.commands.submit.github import Repository
from difftest.commands.submit.issue_index import IssueIndex
from difftest.commands.submit.tickets import Mark, message_in
from difftest.results.errors import TargetUnavailable
from difftest.store import findings
from difftest.store.finding import Finding
from difftest.store.folders import as_usage_error, read_all, refuse_links, write_whole


class Ticket(NamedTuple):
    """Where a finding was filed, and what difftest last said of it. A tracker without comments has no `last`."""

    place: str
    last: Mark | None


class GitHub:
    """Files bugs as issues. Without a repository it knows of no issue, which serves only for a dry run."""

    def __init__(self, repository: Repository | None) -> None:
        self._repository = repository

    @cached_property
    def _index(self) -> IssueIndex:
        assert self._repository
        return IssueIndex(self._repository)

    def find(self, key: str) -> Ticket | None:
        """Return the issue that was filed under this key, if there is one."""
        issue = self._index.first(key) if self._repository else None
        return Ticket(issue.url, self._index.last_mark(issue)) if issue else None

    def message(self, key: str) -> str:
        """Return the error that was filed under this key, or an empty string."""
        issue = self._index.first(key) if self._repository else None
        return message_in(self._repository.body(issue.number)) if self._repository and issue else ""

    def file(self, finding: Finding, keys: Sequence[str], title: str, body: str) -> str:
        """Create an issue, and return its URL. If another machine was quicker, withdraw ours and return theirs."""
        assert self._repository
        ours = self._repository.create(title, body)
        self._index.update()
        first = min(filter(None, map(self._index.first, keys)), key=lambda issue: issue.number, default=None)
        if first and first.number < ours["number"]:
            self._repository.withdraw(ours["number"], f"Duplicate of #{first.number}")
            return first.url
        return ours["html_url"]

    def comment(self, key: str, body: str) -> None:
        issue = self._index.first(key)
        assert self._repository and issue
        self._repository.comment(issue.number, body)


class Program:
    """Hands one finding of each bug to a command of the user's.

    A receipt is written before the command runs, so that a crash can lose a report but never repeat one.
    """

    def __init__(self, command: Sequence[str], receipts: Path, redactor: Redactor) -> None:
        refuse_links(receipts, receipts / "copies")
        self._command, self._receipts, self._redactor = command, receipts, redactor

    def find(self, key: str) -> Ticket | None:
        receipt = self._receipts / key
        return Ticket(f"handed over, by {receipt}", None) if receipt.exists() else None

    def file(self, finding: Finding, keys: Sequence[str], title: str, body: str) -> str:
        """Run the command with the finding's folder, and its JSON on standard input. Return the end of its output."""
        receipts, folder = (
            [self._receipts / key for key in keys],
            self._folder_to_hand_over(Path(finding.path), keys[0]),
        )
        document = {**msgspec.to_builtins(finding), "path": os.path.relpath(folder), "title": title, "body": body}
        for receipt in receipts:
            with as_usage_error(receipt):
                self._receipts.mkdir(parents=True, exist_ok=True)
                with receipt.open("x") as file:
                    file.write(f"{finding.id}\n")
        words = [*self._command, str(folder.resolve())]
        try:
            done = subprocess.run(
                words, input=json.dumps(document), stdout=subprocess.PIPE, text=True, errors="replace"
            )
            trouble = f"exited with status {done.returncode}" if done.returncode else ""
        except OSError as error:
            trouble = str(error.strerror)
        if trouble:
            for receipt in receipts:
                receipt.unlink()
            raise TargetUnavailable(f"{self._command[0]}: {trouble}")
        return done.stdout.strip()[-200:]

    def _folder_to_hand_over(self, folder: Path, key: str) -> Path:
        """Return the finding's own folder, or a redacted copy if it holds anything that must not be passed on."""
        copy = self._redactor.copy(findings.load(folder))
        files, _ = read_all(folder)
        if copy.files == files and not copy.refused:
            return folder
        place = self._receipts / "copies" / key
        with as_usage_error(place):
            refuse_links(place)
            shutil.rmtree(place, ignore_errors=True)
            place.mkdir(parents=True)
            write_whole(place / folder.resolve().name, copy.files, place)
        return place / folder.resolve().name
