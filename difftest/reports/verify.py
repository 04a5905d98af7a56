"""What `verify` prints, and the same table as CSV and as a chart."""

import csv
import io
from collections.abc import Iterator
from dataclasses import astuple, fields

from rich.console import RenderableType

from difftest.artifacts.rendering import templates
from difftest.commands.verify import Verification
from difftest.models.float_compare import LayerError
from difftest.reports.problems import problems_and_notes
from difftest.reports.terminal import Text, counted, first_few, short_name, table
from difftest.results.text import printable


def verify_parts(result: Verification) -> Iterator[RenderableType]:
    yield from problems_and_notes(result.notes, [])
    rows = table("max", "mean", "SQNR dB", "clipped", "", "operator", "tensor")
    for column in rows.columns[:4]:
        column.justify = "right"
    rows.columns[-1].overflow = "ellipsis"
    widest = _full_scale(result)
    for layer in result.layers:
        style = "red" if layer.max_error > result.tolerance else ""
        rows.add_row(
            Text(f"{layer.max_error:.2f}", style),
            f"{layer.mean_error:.2f}",
            "" if layer.sqnr_db is None else f"{layer.sqnr_db:.1f}",
            f"{layer.saturated:.1%}" if layer.saturated > 0 else "",
            Text("#" * round(8 * layer.max_error / widest), style),
            layer.op,
            Text(short_name(layer.tensor)[1:-1], no_wrap=True),
        )
    yield rows
    if result.not_verified:
        yield Text(f"Not verified: {first_few(result.not_verified)}", "yellow")
    scope = "with drift from the input on" if result.whole_model else "each on its own inputs"
    over = f"{len(result.over_tolerance)} of {counted(len(result.layers), 'layer')} over {result.tolerance:g} steps"
    yield Text(f"{over}, {scope}." if result.layers else "No layer could be verified.", "bold")
    if result.undecided:
        hint = "--waive NAME lets it pass without an operator that difftest does not know."
        yield Text(f"This is not a pass: {first_few(result.undecided)} could not be verified. {hint}", "bold")


def as_csv(result: Verification) -> str:
    """Return the layers' errors as CSV."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(field.name for field in fields(LayerError))
    for layer in result.layers:
        writer.writerow(_as_text(value) if isinstance(value, str) else value for value in astuple(layer))
    return text.getvalue()


def _as_text(name: str) -> str:
    """Put an apostrophe before a name that a spreadsheet would run as a formula."""
    return printable(f"'{name}" if name.startswith(tuple("=+-@\t\r")) else name)


def as_svg(result: Verification) -> str:
    """Return the layers' errors as a bar chart."""
    template = templates("difftest.reports").get_template("layers.svg")
    return template.render(result=result, unit=420 / _full_scale(result))


def _full_scale(result: Verification) -> float:
    """Return the error that a bar of full length stands for. It is never 0."""
    return max([result.tolerance, 1e-9, *(layer.max_error for layer in result.layers)])
