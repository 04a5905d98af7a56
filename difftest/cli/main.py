"""The entry point: registers the commands, and turns errors into exit codes."""

import json
import os
import sys
import traceback
from contextlib import suppress
from typing import NoReturn

import typer

from difftest.cli import (
    bisect,
    bugs,
    check,
    corpus,
    export,
    file,
    fuzz,
    init,
    lint,
    lower,
    merge,
    report,
    selftest,
    targets,
    verify,
)
from difftest.results.errors import TargetUnavailable, UsageError

app = typer.Typer(
    help="Finds, minimizes and reports bugs in quantized inference runtimes.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


for command in (
    fuzz.fuzz,
    check.check,
    lint.lint,
    verify.verify,
    bisect.bisect,
    export.export,
    report.report,
    file.file,
    merge.merge,
    lower.lower,
    selftest.selftest,
    init.init,
):
    app.command()(command)
app.add_typer(bugs.app, name="bugs")
app.add_typer(corpus.app, name="corpus")
app.add_typer(targets.app, name="targets")


def _fail(message: str, code: int) -> NoReturn:
    """Print an error, also as JSON if --json was given, and exit with `code`."""
    from difftest.results.text import printable

    with suppress(OSError):  # the log's disk may be full
        print(f"difftest: {printable(message)}", file=sys.stderr)
        if "--json" in sys.argv:
            print(json.dumps({"error": message}))
    sys.exit(code)


def main() -> None:
    """Run the command line. Bad usage exits with 2, and anything else that prevents a verdict with 3."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # jobs fill the cores, and the matrices are small
    try:
        app(prog_name="difftest")
    except UsageError as error:
        _fail(str(error), 2)
    except TargetUnavailable as error:
        _fail(str(error), 3)
    except Exception as error:  # Python's own status for this would be 1, which means findings
        with suppress(OSError):
            traceback.print_exc()
        _fail(f"failed in its own code: {error!r}", 3)
