"""The settings of an Ethos-U target."""

from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from difftest.adapters.base import Definition, Seconds, located, require_known
from difftest.adapters.capabilities import Capabilities
from difftest.adapters.error_rules import ErrorRules
from difftest.adapters.litert.arithmetic import REFERENCE
from difftest.adapters.runtime import Runtime
from difftest.adapters.vela import errors
from difftest.oracle.arithmetic import Arithmetic


class EthosU(Definition, tag="ethos-u", kw_only=True, frozen=True):
    """Vela, and an emulated Ethos-U. `version` and `python` are Vela's: the emulator runs under difftest's Python."""

    packages = ("ethos-u-vela",)
    declines = errors.DECLINES
    capabilities = Capabilities(emulated=True, compiles_apart=True, runs_compiled_models=True)

    format: Literal["tflite"] = "tflite"
    product: Literal["u55", "u65"] = "u55"
    accelerator: str | None = None
    optimise: Literal["Performance", "Size"] | None = None
    arena_cache_size: Annotated[int, Meta(ge=0)] | None = None
    timeout: Seconds = 20.0

    @property
    def error_rules(self) -> ErrorRules:
        return errors.RULES

    def check(self) -> None:
        require_known("accelerator", [self.accelerator] if self.accelerator else [], self.accelerators())

    def environment(self, workspace: Path) -> dict[str, str]:
        return {**self.env, "VELA_PYTHON": located(self.python, workspace)} if self.python else self.env

    def accelerators(self) -> tuple[str, ...]:
        """The configurations of this product, the default first."""
        return tuple(
            f"ethos-{self.product}-{macs}" for macs in {"u55": (128, 32, 64, 256), "u65": (256, 512)}[self.product]
        )

    def variants(self) -> dict[str, tuple[object, ...]]:
        """The options of Vela that the definition leaves open.

        An `arena_cache_size` of 0 leaves it to Vela. A small one makes it cascade, and buffer weights in parts.
        """
        drawn = {
            "accelerator": self.accelerators(),
            "optimise": ("Performance", "Size"),
            "arena_cache_size": (0, 0, 4096),
        }
        return {key: values for key, values in drawn.items() if getattr(self, key) is None}

    def default_arithmetic(self) -> str:
        return "ethos-u"


RUNTIME = Runtime(
    adapters=(EthosU,),
    targets={"ethos-u55": EthosU(), "ethos-u65": EthosU(product="u65")},
    arithmetics={"ethos-u": Arithmetic((REFERENCE,))},
    order=70,
)
