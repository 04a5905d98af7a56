"""The commands that take findings further: bisect, export, report and file."""

import os
import shlex
import textwrap
from collections import Counter
from contextlib import ExitStack, closing
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer

from difftest.cli.common import Json, finish
from difftest.results.errors import UsageError

_SHORTFALLS_SHOWN = 10


def bisect(
    finding: Annotated[Path, typer.Argument(metavar="FINDING_OR_MODEL")],
    target: Annotated[str | None, typer.Option(metavar="NAME", help="Default: the finding's own.")] = None,
    wheels: Annotated[Path | None, typer.Option(metavar="DIR", help="These builds, not the package index's.")] = None,
    oldest: Annotated[str | None, typer.Option("--from", metavar="VERSION", help="The oldest to try.")] = None,
    newest: Annotated[str | None, typer.Option("--to", metavar="VERSION", help="The newest to try.")] = None,
    as_json: Json = False,
) -> None:
    """Find the first release that has a failure, and the first that has it no more. Downloads those that it tries."""
    from difftest.commands.bisect import bisect
    from difftest.reports import corpus
    from difftest.reports.terminal import Text, console, show

    def tell(release: str, result: str) -> None:
        show(console(stderr=as_json), [Text(f"{release}: {textwrap.shorten(result, 160, placeholder=' ...')}")])

    result = bisect(Path.cwd(), finding, target, wheels, (oldest, newest), tell)
    finish(corpus.bisection_parts(result), vars(result), as_json, 0 if result.first_bad else 3)


def export(
    finding: Annotated[Path, typer.Argument(metavar="FINDING_OR_ENTRY")],
    form: Annotated[str, typer.Option("--as", metavar="pytest|onnx|c|finding")] = "pytest",
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="A new folder. Default: in reports/exports.")] = None,
    scrub: Annotated[bool, typer.Option("--scrub", help="Replace names, weights and inputs, and confirm it.")] = False,
    target: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: the finding's own, or an entry's first that fails.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Turn a finding, or an entry of the corpus, into a test for the runtime's own repository."""
    from difftest.commands.export import export
    from difftest.reports.terminal import Text

    out = out or Path("reports", "exports", f"{finding.resolve().name}-{'scrubbed-' * scrub}{form}")
    done = export(Path.cwd(), finding, form.lower(), out, scrub, target)
    lines = [Text(f"Wrote {out}: {', '.join(done.files)}")]
    if scrub:
        lines.append(
            Text("It still fails with its names, weights and inputs replaced. Shapes, scales and zero points stay.")
        )
    if done.private:
        warning = "It may hold a private model's names, weights and inputs. To replace them, export with --scrub."
        lines.append(Text(warning, "yellow"))
    if not done.fails:
        lines.append(Text("The case does not fail here as it did."))
    finish(lines, {"path": str(out), **vars(done), "scrubbed": scrub}, as_json, 0)


def report(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="The --out of earlier runs.")] = Path("reports"),
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Default: DIR/report.html.")] = None,
    markdown: Annotated[Path | None, typer.Option(metavar="FILE", help="Default: DIR/summary.md.")] = None,
    as_json: Json = False,
) -> None:
    """Write one HTML page with all findings and runs, and a Markdown summary."""
    from difftest.reports.overview import overview
    from difftest.reports.terminal import Text, counted
    from difftest.store.folders import naming, refuse_links

    found = overview(Path.cwd(), folder)
    refuse_links(*(folder / name for name, given in (("report.html", html), ("summary.md", markdown)) if not given))
    html, markdown = html or folder / "report.html", markdown or folder / "summary.md"
    for path, template in ((html, "overview.html"), (markdown, "summary.md.j2")):
        with naming(path):
            path.write_text(found.render(template), "utf-8")
    lines = [Text(f"Could not be read: {message}", "yellow") for message in found.damaged]
    lines += [Text(text, "yellow") for text in found.shortfalls[:_SHORTFALLS_SHOWN]]
    if more := found.shortfalls[_SHORTFALLS_SHOWN:]:
        lines.append(Text(f"and {len(more)} more, which the pages have", "yellow"))
    lines.append(Text(f"Wrote {html} and {markdown}, with {counted(len(found.rows), 'finding')}."))
    if private := sum(row.finding.private for row in found.rows):
        lines.append(Text(f"They show names and values of {counted(private, 'private finding')}."))
    document = {"html": str(html), "markdown": str(markdown), "findings": len(found.rows), "damaged": found.damaged}
    finish(lines, {**document, "shortfalls": found.shortfalls}, as_json, 2 * bool(found.damaged))


def file(
    findings: Annotated[
        list[Path] | None, typer.Argument(metavar="[FINDING]...", help="Default: all that hold nothing private.")
    ] = None,
    repo: Annotated[str | None, typer.Option(metavar="OWNER/NAME", help="On GitHub. Needs GITHUB_TOKEN.")] = None,
    command: Annotated[str | None, typer.Option(metavar="WORDS", help="Hand each finding to this program.")] = None,
    submit: Annotated[bool, typer.Option("--submit", help="Really file. Without this it is a dry run.")] = False,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="Issues and comments in one run.")] = 10,
    api: Annotated[str, typer.Option(metavar="URL", envvar="GITHUB_API_URL")] = "https://api.github.com",
    out: Annotated[Path, typer.Option(metavar="DIR", help="Findings are read from DIR/findings.")] = Path("reports"),
    as_json: Json = False,
) -> None:
    """File findings in a tracker, each once, and comment when one is fixed or comes back."""
    from difftest.artifacts.sharing import Redactor
    from difftest.commands.submit.command import Filing, candidates
    from difftest.commands.submit.github import Repository
    from difftest.commands.submit.trackers import GitHub, Program
    from difftest.execution.pool import Benches
    from difftest.reports.terminal import Text, console, show
    from difftest.triage.former_ids import FormerIds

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
    chosen, left = candidates(Path.cwd(), out, findings or (), redactor)
    with ExitStack() as stack:
        repository = stack.enter_context(closing(Repository(api, repo, token))) if repo else None
        tracker = GitHub(repository if token else None) if repo else Program(words, out / "filed", redactor)
        testers = stack.enter_context(closing(Benches(Path.cwd())))
        filing, actions = Filing(tracker, testers, limit, not submit, FormerIds(Path.cwd())), []
        for action in chain(left, filing.run(chosen)):
            actions.append(action)
            verb = action.verb if submit else {"filed": "would file", "commented": "would comment"}.get(action.verb)
            show(console(stderr=as_json), [Text(f"{verb or action.verb} {action.id}: {action.detail}")])
    done = Counter(action.verb for action in actions)
    closing_line = f"{done['filed']} filed, {done['commented']} commented on, {done['known']} filed before."
    if not (chosen or left):
        closing_line = f"There are no findings in {out}, so there is nothing to file."
    elif not submit:
        blind = " Without GITHUB_TOKEN, the issues that exist were not looked up." * bool(repo and not token)
        closing_line = f"This was a dry run.{blind} With --submit: {closing_line}"
    document = {"submitted": submit, "actions": [vars(action) for action in actions]}
    finish([Text(closing_line, "bold")], document, as_json, 3 * bool(done["failed"]))
