"""The options of `difftest file`. The work is in commands/submit/."""

import os
import shlex
from contextlib import ExitStack, closing
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer

from difftest.cli.common import Json, finish
from difftest.results.errors import UsageError


def file(
    findings: Annotated[
        list[Path] | None, typer.Argument(metavar="[BUG_OR_FINDING]...", help="Default: all that hold nothing private.")
    ] = None,
    repo: Annotated[str | None, typer.Option(metavar="OWNER/NAME", help="On GitHub. Needs GITHUB_TOKEN.")] = None,
    command: Annotated[
        str | None, typer.Option(metavar="WORDS", help="Hand one finding of each bug to this program.")
    ] = None,
    submit: Annotated[bool, typer.Option("--submit", help="Really file. Without this it is a dry run.")] = False,
    limit: Annotated[
        int, typer.Option(min=1, metavar="N", help="The most issues and comments to write in one run.")
    ] = 10,
    api: Annotated[str, typer.Option(metavar="URL", envvar="GITHUB_API_URL")] = "https://api.github.com",
    out: Annotated[Path, typer.Option(metavar="DIR", help="Findings are read from DIR/findings.")] = Path("reports"),
    as_json: Json = False,
) -> None:
    """File bugs in a tracker, each once, and comment when one is fixed or comes back."""
    from difftest.artifacts.sharing import Redactor
    from difftest.bugs.former_ids import FormerIds
    from difftest.commands.submit.actions import Verb
    from difftest.commands.submit.candidates import candidates
    from difftest.commands.submit.command import Submitter
    from difftest.commands.submit.github import Repository
    from difftest.commands.submit.trackers import GitHub, Program
    from difftest.execution.pool import TesterPool
    from difftest.reports.file import action_line, closing_line
    from difftest.reports.terminal import Text, console, show

    token = (os.environ.pop("GITHUB_TOKEN", "") or os.environ.pop("GH_TOKEN", "")).strip() if repo else ""
    if bool(repo) == bool(command and command.strip()):
        raise UsageError("say where to file: give either --repo OWNER/NAME or --command")
    if repo and submit and not token:
        raise UsageError("set GITHUB_TOKEN to a token that may write issues")
    try:
        words = shlex.split(command or "")
    except ValueError as error:
        raise UsageError(f"--command: {error}") from None
    redactor = Redactor(Path.cwd())
    chosen, left_out = candidates(Path.cwd(), out, findings or (), redactor)
    with ExitStack() as stack:
        tracker: GitHub | Program
        if repo:
            repository = stack.enter_context(closing(Repository(api, repo, token)))
            tracker = GitHub(repository if token else None)
        else:
            tracker = Program(words, out / "filed", redactor)
        testers = stack.enter_context(closing(TesterPool(workspace=Path.cwd())))
        submitter = Submitter(tracker, testers, limit, dry=not submit, former=FormerIds(Path.cwd()))
        actions = []
        for action in chain(left_out, submitter.run(chosen)):
            actions.append(action)
            show(console(stderr=as_json), [action_line(action, dry=not submit)])
    if chosen or left_out:
        last = closing_line(actions, dry=not submit, lacks_token=bool(repo and not token))
    else:
        last = Text(f"There are no findings in {out}, so there is nothing to file.", "bold")
    document = {"submitted": submit, "actions": [vars(action) for action in actions]}
    finish([last], document, as_json, 3 if any(action.verb == Verb.FAILED for action in actions) else 0)
