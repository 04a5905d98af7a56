"""The settings of a target that runs on difftest's reference NPU emulator."""

from typing import Literal

from msgspec import field

from difftest.adapters.base import Definition, Remedies, require_known
from difftest.npu.faults import FAULTS
from difftest.npu.hardware import Hardware
from difftest.ops import OPERATORS


class NPU(Definition, tag="npu", kw_only=True, frozen=True):
    declines = (r"^Unsupported",)
    emulated = True

    format: Literal["graph"] = "graph"
    hardware: Hardware = field(default_factory=Hardware)
    faults: tuple[str, ...] = ()

    def check(self) -> None:
        require_known("fault", self.faults, list(FAULTS))
        require_known("operator", [*self.hardware.rounding_by_op, *self.hardware.missing_ops], list(OPERATORS))

    def remedies(self) -> Remedies:
        """They are no `rewrites`: a planted fault must be told from another as a vendor's bug is, from outside."""
        return [
            {f"without the fault {f}": {"faults": [other for other in self.faults if other != f]} for f in self.faults}
        ]
