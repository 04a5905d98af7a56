"""The text of issues and comments, and the hidden first line by which difftest recognizes its own."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass

from packaging.version import InvalidVersion, Version

from difftest.artifacts.describe import fenced, headline, plain
from difftest.artifacts.folder import Evidence, report
from difftest.artifacts.private_settings import shareable
from difftest.artifacts.script import script
from difftest.bugs.titles import title_of
from difftest.results.text import printable
from difftest.store.finding import Finding

_MARK = re.compile(r"<!-- difftest (\w+) (failing|fixed) (\S+) (\w+) -->")
_ALSO = re.compile(r".*\n<!-- difftest also ([\w ]*) -->")
_HOW = "The script below holds the model. It ends with status 0 once the failure is gone."
_TITLE_LENGTH, _MOST_OTHERS = 240, 20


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


def issue(
    finding: Finding, evidence: Evidence, mark: Mark, others: Sequence[Finding], keys: Sequence[str]
) -> tuple[str, str]:
    """Return the title and the body of a bug's issue. It names the `others` findings, and is found by the `keys`."""
    shown = shareable(finding, evidence.target)
    title = f"{evidence.target.package or evidence.target.runtime} {shown.version}".removesuffix(" unknown").strip()
    cures = shown.diagnosis.vanishes if shown.diagnosis else []
    guilty = f" (correct {cures[0]})" if cures else ""
    title = f"{title}: {title_of(shown)}"[: _TITLE_LENGTH - len(guilty)] + guilty
    parts = [
        f"{mark}\n<!-- difftest also {' '.join(keys)} -->",
        report(finding, evidence, _HOW, as_ticket=True).strip(),
    ]
    parts.append(fenced(script(finding, evidence), "python"))
    if further := list(dict.fromkeys(headline(each) for each in others))[:_MOST_OTHERS]:
        parts += ["## Other cases of the same bug", "\n".join(f"- {plain(each)}" for each in further)]
    parts.append(f"Bug {plain(finding.bug)}, finding {plain(finding.id)}\n")
    return printable(title), "\n\n".join(parts)


def further_keys(body: str) -> list[str]:
    """The keys, besides that of its mark, under which an issue is found."""
    match = _ALSO.match(body)
    return match[1].split() if match else []


def message_in(body: str) -> str:
    """Return the error that an issue reports, which is its first block of text."""
    block = re.search(r"^(`{3,})text\r?\n(.*?)\r?\n\1\r?$", body, re.MULTILINE | re.DOTALL)
    return block[2] if block else ""


def comment(mark: Mark, platform: str) -> str:
    """Return the comment that says that a finding is fixed, or is back."""
    news = "The reproducer passes" if mark.state == "fixed" else "The failure is back"
    return f"{mark}\n{news} with version {plain(mark.version)}.\n\n{fenced(platform)}\n"
