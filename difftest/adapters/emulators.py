"""The adapters for difftest's own emulators."""

from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, field

from difftest.adapters.base import Definition, Remedies, Seconds, located, require_known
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


class EthosU(Definition, tag="ethos-u", kw_only=True, frozen=True):
    """`version` and `python` are Vela's. The emulator runs under difftest's own Python."""

    packages = ("ethos-u-vela",)
    declines = (r"^Unsupported",)
    emulated = True
    blames = (r"^VelaError", r"^StreamFault")
    shared_checks = (
        "a DMA goes out of bounds",
        "no operator of the compiled model writes",
        "shape must match the OFM's shape",
    )
    runner = "ethos_u"

    format: Literal["tflite"] = "tflite"
    product: Literal["u55", "u65"] = "u55"
    accelerator: str | None = None
    optimise: Literal["Performance", "Size"] | None = None
    arena_cache_size: Annotated[int, Meta(ge=0)] | None = None
    timeout: Seconds = 20.0

    def check(self) -> None:
        require_known("accelerator", [self.accelerator] if self.accelerator else [], self.accelerators())

    def environment(self, workspace: Path) -> dict[str, str]:
        return {**self.env, "VELA_PYTHON": located(self.python, workspace)} if self.python else self.env

    def accelerators(self) -> tuple[str, ...]:
        return tuple(
            f"ethos-{self.product}-{macs}" for macs in {"u55": (128, 32, 64, 256), "u65": (256, 512)}[self.product]
        )

    def variants(self) -> dict[str, tuple[object, ...]]:
        """An `arena_cache_size` of 0 leaves it to Vela. A small one makes it cascade, and buffer weights in parts."""
        drawn = {
            "accelerator": self.accelerators(),
            "optimise": ("Performance", "Size"),
            "arena_cache_size": (0, 0, 4096),
        }
        return {key: values for key, values in drawn.items() if getattr(self, key) is None}

    def default_arithmetic(self) -> str:
        return "ethos-u"
