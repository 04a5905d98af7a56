"""The Jinja environment for the templates of a package."""

from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from difftest.artifacts.describe import cell, diagnosis_lines, fenced, headline, plain
from difftest.bugs.titles import gist, symptom
from difftest.results.text import printable


@cache
def templates(package: str = "difftest.artifacts") -> Environment:
    """Return the environment for the package's templates/ folder. It spells out control characters in all values."""
    environment = Environment(
        loader=PackageLoader(package),
        autoescape=select_autoescape(("svg", "html")),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    filters = (cell, diagnosis_lines, fenced, gist, headline, plain, printable, symptom)
    environment.filters.update({function.__name__: function for function in filters}, literal=repr)
    return environment
