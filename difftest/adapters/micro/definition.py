"""The settings of a target that runs on TensorFlow Lite Micro."""

from typing import Literal

from difftest.adapters.base import Definition
from difftest.adapters.capabilities import Capabilities
from difftest.adapters.error_rules import ErrorRules
from difftest.adapters.micro import errors
from difftest.adapters.runtime import Runtime


class Micro(Definition, tag="micro", kw_only=True, frozen=True):
    """TensorFlow Lite Micro's interpreter. It shares its kernels, and so its arithmetic, with LiteRT's reference."""

    packages = ("tflite-micro",)
    declines = errors.DECLINES
    capabilities = Capabilities(unsupported_dtypes=("uint8",))

    format: Literal["tflite"] = "tflite"

    @property
    def error_rules(self) -> ErrorRules:
        return errors.RULES

    def default_arithmetic(self) -> str:
        return "litert"


RUNTIME = Runtime(adapters=(Micro,), targets={"tflite-micro": Micro()}, order=60)
