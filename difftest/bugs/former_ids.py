"""Recognizes an error that was stored under the id of its former, coarser title."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from difftest.adapters.redaction import redacted
from difftest.adapters.registry import known_targets
from difftest.adapters.target import Target
from difftest.adapters.titles import BEFORE_PRINTED, scrub, scrub_coarsely
from difftest.store.finding import Finding


class FormerIds:
    """Compares findings with those stored under former ids. Several errors may share one, so the id is not enough."""

    def __init__(self, workspace: Path) -> None:
        self._workspace = workspace

    @cached_property
    def _targets(self) -> dict[str, Target]:
        return known_targets(self._workspace)

    def is_stored_as(self, finding: Finding, id: str, message: str, titles: Sequence[str] = ()) -> bool:
        """Whether what was stored under this id, with this message and these titles, is the same bug as the finding.

        The id must be the finding's own but for the title, and the stored error must have the finding's title today.
        """
        former = finding.former
        if former is None or id.rpartition("-")[0] != finding.id.rpartition("-")[0]:
            return False
        if all(replace(former, title=title).id != id for title in (former.title, scrub_coarsely(message), *titles)):
            return False
        return finding.title in titles or finding.title == self._title_today(finding, message)

    def _title_today(self, finding: Finding, message: str) -> str:
        """The title that a stored error message gets today."""
        target = self._targets.get(finding.target.partition("@")[0])
        message = redacted(message, target)
        exception, _, reason = finding.message.rpartition(BEFORE_PRINTED)
        if (
            target
            and target.definition.error_rules.reason_is_printed
            and reason.strip()
            and message.startswith(f"{exception}: ")
        ):
            # It was stored with all that the runtime printed, of which only the end is the error.
            message = " ".join([f"{exception}:", *message.split()[-len(reason.split()) :]])
        return scrub(message)
