"""The settings of a target that runs on difftest's reference NPU emulator."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from msgspec import convert, field

from difftest.adapters.base import Ablations, Definition, require_known
from difftest.adapters.capabilities import Capabilities, Emulator
from difftest.adapters.runtime import Runtime
from difftest.adapters.toml_files import read_table
from difftest.npu.faults import FAULTS
from difftest.npu.hardware import Hardware, shipped_profiles
from difftest.ops import OPERATORS


class NPU(Definition, tag="npu", kw_only=True, frozen=True):
    """The reference NPU, with a `hardware` profile and the `faults` that are planted in it."""

    declines = (r"^Unsupported",)
    capabilities = Capabilities(is_vendor_runtime=False, emulated=True)

    format: Literal["graph"] = "graph"
    hardware: Hardware = field(default_factory=Hardware)
    faults: tuple[str, ...] = ()

    @classmethod
    def expand(cls, table: Mapping[str, Any], workspace: Path) -> Mapping[str, Any]:
        return {**table, "hardware": _hardware(table["hardware"], workspace)} if "hardware" in table else table

    @property
    def package(self) -> str:
        return "quant-difftest"

    def emulator(self) -> Emulator:
        return Emulator(self.hardware, self.faults)

    def check(self) -> None:
        require_known("fault", self.faults, list(FAULTS))
        require_known("operator", [*self.hardware.rounding_by_op, *self.hardware.missing_ops], list(OPERATORS))

    def ablations(self) -> Ablations:
        """Switch off each planted fault. These are no `rewrites`, since faults must be told apart from outside."""
        return [
            {f"without the fault {f}": {"faults": [other for other in self.faults if other != f]} for f in self.faults}
        ]


def _hardware(given: Any, workspace: Path) -> Any:
    """Write out the key `hardware`: a shipped profile's name, a file's path, or a table that may name a `base`."""
    if isinstance(given, str) and given.lower().endswith(".toml"):
        try:
            given = read_table(workspace / given)
        except (OSError, ValueError) as error:
            raise ValueError(f"{given}: {getattr(error, 'strerror', error)}") from None
    if isinstance(given, str):
        given = {"base": given}
    if not isinstance(given, dict):
        return given
    require_known("key of a hardware profile", list(given), ("base", *Hardware.__struct_fields__))
    if "base" in given:
        require_known("hardware profile", [str(given["base"])], list(shipped_profiles()))
        given = {**shipped_profiles()[str(given["base"])], **given}
    return {key: value for key, value in given.items() if key != "base"}


RUNTIME = Runtime(
    adapters=(NPU,),
    targets={"npu": NPU(), "npu-litert": NPU(hardware=convert(shipped_profiles()["litert"], Hardware))},
    order=10,
)
