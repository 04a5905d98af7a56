"""The errors that `verify` measured, as CSV and as a chart."""

import csv
import io
from dataclasses import astuple, fields

from difftest.artifacts.rendering import templates
from difftest.commands.verify import Verification
from difftest.models.float_compare import LayerError
from difftest.results.text import printable


def as_csv(result: Verification) -> str:
    """A name that a spreadsheet would run as a formula gets an apostrophe before it."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(field.name for field in fields(LayerError))
    for layer in result.layers:
        writer.writerow(_as_text(value) if isinstance(value, str) else value for value in astuple(layer))
    return text.getvalue()


def _as_text(name: str) -> str:
    return printable(f"'{name}" if name.startswith(tuple("=+-@\t\r")) else name)


def as_svg(result: Verification) -> str:
    widest = max([result.tolerance, 1e-9, *(layer.max_error for layer in result.layers)])
    return templates("difftest.reports").get_template("layers.svg").render(result=result, unit=420 / widest)
