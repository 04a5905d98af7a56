"""The text of issues and comments, and the hidden first line by which difftest recognizes its own."""

import hashlib
import re
from dataclasses import dataclass

from packaging.version import InvalidVersion, Version

from difftest.artifacts.describe import fenced, headline, plain
from difftest.artifacts.folder import Evidence, report, standalone
from difftest.results.text import printable
from difftest.store.finding import Finding

_MARK = re.compile(r"<!-- difftest (\w+) (failing|fixed) (\S+) (\w+) -->")
_HOW = "Save the script at the end as `repro.py` and run it. It exits 1 for this failure, and 0 when that is gone."


def key_of(text: str) -> str:
    """Return a short hash, which stands for a finding's id or a platform in a mark."""
    return hashlib.sha256(text.encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Mark:
    """The HTML comment that starts each issue and comment that difftest writes.

    It says that the finding with this `key` was "failing" or "fixed" on a `version` of its runtime, and on a `machine`.
    """

    key: str
    state: str
    version: str
    machine: str

    @staticmethod
    def of(id: str, state: str, version: str, platform: str) -> "Mark":
        return Mark(key_of(id), state, re.sub(r"[^\w.+!]", "_", version) or "unknown", key_of(platform))

    @staticmethod
    def read(body: str | None) -> "Mark | None":
        """Return the mark at the start of an issue or comment, if it has one."""
        match = _MARK.match(body or "")
        return Mark(*match.groups()) if match else None

    def __str__(self) -> str:
        return f"<!-- difftest {self.key} {self.state} {self.version} {self.machine} -->"

    def is_news_after(self, last: "Mark") -> bool:
        """Whether this state is worth a comment, when `last` is what the issue says so far.

        The state must have changed, on a newer release or on the same release and machine. An older release shows
        nothing, nor does the same one on another CPU.
        """
        if self.state == last.state:
            return False
        if self.version == last.version:
            return self.machine == last.machine
        try:
            return Version(self.version) > Version(last.version)
        except InvalidVersion:
            return True


def issue(finding: Finding, evidence: Evidence, mark: Mark) -> tuple[str, str]:
    """Return the title and the body of a finding's issue."""
    script = fenced(standalone(finding, evidence), "python")
    body = (
        f"{mark}\n{report(finding, evidence, _HOW)}\n<details><summary>repro.py</summary>\n\n{script}\n\n</details>\n"
    )
    return printable(headline(finding))[:240], f"{body}\nFinding {plain(finding.id)}\n"


def message_in(body: str) -> str:
    """Return the error that an issue reports, which is its first block of text."""
    block = re.search(r"^(`{3,})text\r?\n(.*?)\r?\n\1\r?$", body, re.MULTILINE | re.DOTALL)
    return block[2] if block else ""


def comment(mark: Mark, platform: str) -> str:
    """Return the comment that says that a finding is fixed, or is back."""
    news = "The reproducer passes" if mark.state == "fixed" else "The failure is back"
    return f"{mark}\n{news} with version {plain(mark.version)}.\n\n{fenced(platform)}\n"
