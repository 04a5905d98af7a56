"""The issues that difftest has filed in a repository. The user's cache keeps them, so a run lists only what changed."""

from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

import msgspec

from difftest.adapters.base import cache_folder
from difftest.commands.submit.github import Repository
from difftest.commands.submit.tickets import Mark, further_keys, key_of
from difftest.store.folders import replace_file

_OVERLAP = timedelta(hours=1)
"""A listing starts this long before the last change that was seen, since an issue may change while pages are read."""


class Issue(msgspec.Struct):
    """An issue that difftest has filed.

    `mark` is the one in its body. `last` is the latest mark in its comments, or its own if they have none. It is None
    until the comments have been read.
    """

    number: int
    url: str
    mark: Mark
    updated: str
    comments: int
    last: Mark | None = None

    also: list[str] = []
    """The keys of its bug, and of that bug's other findings."""


class _Newest(msgspec.Struct):
    """The issue or pull request that changed last."""

    number: int
    created: str
    updated: str


class _Stored(msgspec.Struct):
    """The contents of the cache file."""

    newest: _Newest | None = None
    issues: dict[int, Issue] = {}


class IssueIndex:
    """Looks up difftest's issues by key. If its cache is missing, damaged or unwritable, that only costs requests."""

    def __init__(self, repository: Repository) -> None:
        self._repository, self._stored = repository, _Stored()
        self._path = cache_folder() / "issues" / f"{key_of(repository.address)}.json"
        with suppress(OSError, ValueError):
            self._stored = msgspec.json.decode(self._path.read_bytes(), type=_Stored)
        self.update()

    def first(self, key: str) -> Issue | None:
        """Return the oldest issue that was filed under this key."""
        marked = (issue for issue in self._stored.issues.values() if key in (issue.mark.key, *issue.also))
        return min(marked, key=lambda issue: issue.number, default=None)

    def last_mark(self, issue: Issue) -> Mark:
        """Return what difftest last said of an issue. Its comments are read only once after each change."""
        if issue.last is None:
            comments = self._repository.comments(issue.number) if issue.comments else ()
            marks = [Mark.read(comment["body"]) for comment in comments]
            own = [mark for mark in marks if mark and mark.key == issue.mark.key]
            issue.last = own[-1] if own else issue.mark
            self._save()
        return issue.last

    def update(self) -> None:
        """Fetch the issues that have changed since the last listing.

        That listing's newest issue must be among them. If it is not, the name belongs to another repository by now, and
        all issues are listed afresh.
        """
        newest, listed = self._stored.newest, []
        if newest:
            since = datetime.fromisoformat(newest.updated) - _OVERLAP
            listed = list(self._repository.issues(since=f"{since:%Y-%m-%dT%H:%M:%SZ}"))
        seen = {(issue["number"], issue["created_at"]) for issue in listed}
        if newest is None or (newest.number, newest.created) not in seen:
            self._stored, listed = _Stored(), list(self._repository.issues())
        for issue in listed:
            self._add(issue)
        self._save()

    def _add(self, listed: dict[str, Any]) -> None:
        """Take in one item of a listing. If it is unchanged, keep what was read from its comments."""
        stored, number = self._stored, listed["number"]
        updated = listed.get("updated_at", listed["created_at"])
        if stored.newest is None or updated >= stored.newest.updated:
            stored.newest = _Newest(number, listed["created_at"], updated)
        before = stored.issues.pop(number, None)
        if "pull_request" not in listed and (mark := Mark.read(listed["body"])):
            also = further_keys(listed["body"])
            issue = stored.issues[number] = Issue(
                number, listed["html_url"], mark, updated, listed["comments"], also=also
            )
            if before and msgspec.structs.replace(before, last=None) == issue:
                issue.last = before.last

    def _save(self) -> None:
        with suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            replace_file(self._path, msgspec.json.encode(self._stored))
