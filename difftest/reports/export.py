"""What `export` prints."""

from collections.abc import Iterator
from pathlib import Path

from difftest.commands.export import Exported
from difftest.reports.terminal import Text


def exported_parts(exported: Exported, out: Path, scrubbed: bool) -> Iterator[Text]:
    yield Text(f"Wrote {out}: {', '.join(exported.files)}")
    if scrubbed:
        yield Text("It still fails with its names, weights and inputs replaced. Shapes, scales and zero points stay.")
    if exported.private:
        warning = "It may hold a private model's names, weights and inputs. To replace them, export with --scrub."
        yield Text(warning, "yellow")
    if not exported.fails:
        yield Text("The case does not fail here as it did.")
