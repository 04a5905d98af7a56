"""The commands. Each imports what it needs when it runs, so that --help is quick."""

import json
import os
import sys
import traceback
from contextlib import suppress
from typing import NoReturn

import typer

from difftest.cli import corpus, emulators, findings, fuzzing, models, targets
from difftest.results.errors import TargetUnavailable, UsageError

app = typer.Typer(
    help="Finds, minimizes and reports bugs in quantized inference runtimes.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


for command in (
    fuzzing.fuzz,
    *(models.check, models.lint, models.verify),
    *(findings.bisect, findings.export, findings.report, findings.file, fuzzing.merge),
    *(emulators.lower, emulators.selftest, corpus.init),
):
    app.command()(command)
app.add_typer(corpus.app, name="corpus")
app.add_typer(targets.app, name="targets")


def _fail(message: str, code: int) -> NoReturn:
    from difftest.results.text import printable

    with suppress(OSError):  # the log's disk may be full
        print(f"difftest: {printable(message)}", file=sys.stderr)
        if "--json" in sys.argv:
            print(json.dumps({"error": message}))
    sys.exit(code)


def main() -> None:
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
