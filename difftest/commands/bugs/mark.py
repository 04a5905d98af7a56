"""`difftest bugs mark`: records that a bug is not to be fixed, is no bug, or is another one."""

from pathlib import Path
from typing import Literal

from difftest.bugs.titles import title_of
from difftest.commands.bugs.survey import Survey, examined_survey
from difftest.results.errors import UsageError
from difftest.store import marks
from difftest.store.clues import Clues
from difftest.store.marks import MARKS, Mark


def mark(
    workspace: Path,
    out: Path,
    name: str,
    word: Literal["wontfix", "invalid", "duplicate", "open"],
    of: str,
    reason: str,
) -> str:
    """Give a bug of the output folder or of the corpus a mark, and return a line on that for the user."""
    marks.load(workspace)  # refuses a damaged file before anything runs
    found = examined_survey(workspace, out)
    bug = _resolved(found, name)
    if word == "open":
        if bug not in found.known.marks:
            return f"{bug} has no mark."
        marks.save(workspace, bug, None)
        return f"Removed the mark of {bug} from {MARKS}."
    original = _resolved(found, of) if of else ""
    if original and bug in found.known.chain_from(original):
        raise UsageError(f"{bug} cannot be a duplicate of {of}, which stands for the same bug")
    own = [each.finding for each in found.stored.values() if each.finding.bug == bug]
    clues: list[Clues] = [record.clues for record in found.known.records if record.bug == bug]
    clues += [each.clues.without_texts() if each.private else each.clues for each in own if each.clues]
    earlier = found.known.marks.get(bug)
    title = next((title_of(finding) for finding in own if not finding.private), earlier.title if earlier else "")
    marks.save(workspace, bug, Mark(word, original, reason, title, list(dict.fromkeys(clues))))
    return f"Marked {bug} as {f'a duplicate of {original}' if original else word} in {MARKS}. Commit that to share it."


def _resolved(found: Survey, name: str) -> str:
    """The id that a name stands for. A duplicate keeps its own, although it is listed under the original."""
    ids = {*found.known.marks, *(record.bug for record in found.known.records)}
    ids |= {each.finding.bug for each in found.stored.values()}
    return name if name and name in ids else found.bug(name).id
