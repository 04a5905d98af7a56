"""What `targets probe` has found, as a target's file."""

import textwrap

import tomlkit

from difftest.commands.probe import PROBED_UP_TO, ProbeResult
from difftest.results.text import printable


def draft(probed: ProbeResult) -> str:
    def those(answer: str) -> str:
        return ", ".join(op for op, given in probed.operators.items() if given == answer)

    remarks = [
        f"The hardware profile of {probed.target}, version {probed.version}, as probed. Saved as adapters/NAME.toml it "
        'is an emulator of that target, and arithmetic = "NAME" has the target judged by it. Compare it with the '
        "vendor's documents first: what a profile declares is no longer reported.",
        f"Runs: {those('runs')}.",
        f"Fails with an error, which fuzzing will report: {those('fails')}." * bool(those("fails")),
        f"Not asked, having no quantized form in its format: {those('not asked')}." * bool(those("not asked")),
        "Rounding: " + ("; ".join(f"{op} {how}" for op, how in probed.rounding.items()) or "could not be asked") + ".",
        "It truncates. That is a bug, unless the chip is meant to." * ("truncate" in probed.rounding.values()),
        "No setting of the emulator gives its bits, so keep the arithmetic that it has."
        * ("rounding" not in probed.hardware),
        "Limits were sought up to a kernel of {max_kernel}, a stride of {max_stride} and a dimension of "
        "{max_dimension:,}. A lack of memory looks like a limit on dimensions. The accumulator, tables and copies were "
        "not probed.".format(**PROBED_UP_TO),
    ]
    lines = [line for remark in filter(None, remarks) for line in textwrap.wrap(printable(remark), 116)]
    keys = [f"{key} = {_value(value).as_string()}" for key, value in probed.hardware.items()]
    return "\n".join([*(f"# {line}" for line in lines), "", 'adapter = "npu"', "", "[hardware]", *keys, ""])


def _value(value: object) -> tomlkit.items.Item:
    if not isinstance(value, dict):
        return tomlkit.item(value)
    table = tomlkit.inline_table()
    table.update(value)
    return table
