"""What `lower` prints."""

from collections.abc import Iterator

from rich.console import RenderableType

from difftest.commands.lower import Lowered
from difftest.reports.terminal import Text


def lowered_parts(result: Lowered) -> Iterator[RenderableType]:
    if result.listing:
        yield Text("\n".join(line.replace("\n", "\\n") for line in result.listing))
    for problem in result.problems:
        label, style = ("cannot run: ", "bold red") if problem.severity == "error" else ("on the CPU: ", "yellow")
        yield Text().append(label, style).append(str(problem))
    if result.error:
        yield Text(result.error, "bold")
