"""What `targets probe` prints: a draft of the target's hardware profile."""

import textwrap
from collections.abc import Iterator

import tomlkit

from difftest.commands.probe import PROBED_UP_TO, ProbeResult, Support
from difftest.results.text import printable


def draft(probed: ProbeResult) -> str:
    """Return a target's definition in TOML, headed by a comment on what was found."""
    comment = [f"# {line}" for remark in _remarks(probed) for line in textwrap.wrap(printable(remark), 116)]
    keys = [f"{key} = {_toml_value(value).as_string()}" for key, value in probed.hardware.items()]
    return "\n".join([*comment, "", 'adapter = "npu"', "", "[hardware]", *keys, ""])


def _remarks(probed: ProbeResult) -> Iterator[str]:
    yield (
        f"The hardware profile of {probed.target}, version {probed.version}, as probed. Saved as adapters/NAME.toml it "
        'is an emulator of that target, and arithmetic = "NAME" has the target judged by it. Compare it with the '
        "vendor's documents first: what a profile declares is no longer reported."
    )
    yield f"Runs: {', '.join(probed.operators_with(Support.RUNS))}."
    if failing := probed.operators_with(Support.FAILS):
        yield f"Fails with an error, which fuzzing will report: {', '.join(failing)}."
    if not_asked := probed.operators_with(Support.NOT_ASKED):
        yield f"Not asked, having no quantized form in its format: {', '.join(not_asked)}."
    roundings = "; ".join(f"{op} {how}" for op, how in probed.rounding.items())
    yield f"Rounding: {roundings or 'could not be asked'}."
    if "truncate" in probed.rounding.values():
        yield "It truncates. That is a bug, unless the chip is meant to."
    if "rounding" not in probed.hardware:
        yield "No setting of the emulator gives its bits, so keep the arithmetic that it has."
    yield (
        "Limits were sought up to a kernel of {max_kernel}, a stride of {max_stride} and a dimension of "
        "{max_dimension:,}. A lack of memory looks like a limit on dimensions. The accumulator, tables and copies were "
        "not probed.".format(**PROBED_UP_TO)
    )


def _toml_value(value: object) -> tomlkit.items.Item:
    """Convert a value for TOML. A dict becomes an inline table, so that it fits on its key's line."""
    if not isinstance(value, dict):
        return tomlkit.item(value)
    table = tomlkit.inline_table()
    table.update(value)
    return table
