"""The issues that difftest has filed in a repository. The user's cache keeps them, so a run lists only what changed."""

from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

import msgspec

from difftest.adapters.base import cache_folder
from difftest.commands.submit.github import Repository
from difftest.commands.submit.tickets import Mark, key_of
from difftest.store.folders import replace_file

_OVERLAP = timedelta(hours=1)
"""A listing starts so long before the last change that was seen, since an issue may change while pages are read."""


class Issue(msgspec.Struct):
    """`last` is the latest mark in its comments, or its own. It is None until the comments have been read."""

    number: int
    url: str
    mark: Mark
    updated: str
    comments: int
    last: Mark | None = None


class _Newest(msgspec.Struct):
    """The issue or pull request that changed last."""

    number: int
    created: str
    updated: str


class _Stored(msgspec.Struct):
    newest: _Newest | None = None
    issues: dict[int, Issue] = {}


class IssueIndex:
    """A cache that is missing, damaged or cannot be written costs only requests."""

    def __init__(self, repository: Repository) -> None:
        self._repository, self._stored = repository, _Stored()
        self._path = cache_folder() / "issues" / f"{key_of(repository.address)}.json"
        with suppress(OSError, ValueError):
            self._stored = msgspec.json.decode(self._path.read_bytes(), type=_Stored)
        self.update()

    def first(self, key: str) -> Issue | None:
        """The oldest issue with this key in its mark."""
        marked = (issue for issue in self._stored.issues.values() if issue.mark.key == key)
        return min(marked, key=lambda issue: issue.number, default=None)

    def last_mark(self, issue: Issue) -> Mark:
        if issue.last is None:
            comments = self._repository.comments(issue.number) if issue.comments else ()
            removable_features = (Mark.read(comment["body"]) for comment in comments)
            issue.last = [issue.mark, *(mark for mark in removable_features if mark and mark.key == issue.mark.key)][-1]
            self._save()
        return issue.last

    def update(self) -> None:
        """The newest issue of the last listing must come again. If it does not, this is another repository by now."""
        newest, listed = self._stored.newest, []
        if newest:
            since = datetime.fromisoformat(newest.updated) - _OVERLAP
            listed = list(self._repository.issues(since=f"{since:%Y-%m-%dT%H:%M:%SZ}"))
        if not (newest and (newest.number, newest.created) in ((i["number"], i["created_at"]) for i in listed)):
            self._stored, listed = _Stored(), list(self._repository.issues())
        for issue in listed:
            self._add(issue)
        self._save()

    def _add(self, listed: dict[str, Any]) -> None:
        stored, number, updated = self._stored, listed["number"], listed.get("updated_at", listed["created_at"])
        if stored.newest is None or updated >= stored.newest.updated:
            stored.newest = _Newest(number, listed["created_at"], updated)
        before = stored.issues.pop(number, None)
        if "pull_request" not in listed and (mark := Mark.read(listed["body"])):
            issue = stored.issues[number] = Issue(number, listed["html_url"], mark, updated, listed["comments"])
            if before and msgspec.structs.replace(before, last=None) == issue:
                issue.last = before.last

    def _save(self) -> None:
        with suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            replace_file(self._path, msgspec.json.encode(self._stored))
