"""What `file` prints."""

from collections import Counter
from collections.abc import Sequence

from difftest.commands.submit.actions import Action, Verb
from difftest.reports.terminal import Text

_IN_A_DRY_RUN = {Verb.FILED: "would file", Verb.COMMENTED: "would comment"}


def action_line(action: Action, dry: bool) -> Text:
    verb = _IN_A_DRY_RUN.get(action.verb, action.verb) if dry else action.verb
    return Text(f"{verb} {action.id}{action.bug and f' of bug {action.bug}'}: {action.detail}")


def closing_line(actions: Sequence[Action], dry: bool, lacks_token: bool) -> Text:
    done = Counter(action.verb for action in actions)
    line = f"{done[Verb.FILED]} filed, {done[Verb.COMMENTED]} commented on, {done[Verb.KNOWN]} filed before."
    if dry:
        caveat = " Without GITHUB_TOKEN, the issues that exist were not looked up." if lacks_token else ""
        line = f"This was a dry run.{caveat} With --submit: {line}"
    return Text(line, "bold")
