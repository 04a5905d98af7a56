"""The settings of a target that runs on OpenVINO, and how to read its errors."""

from typing import ClassVar, Literal

from msgspec import field

from difftest.adapters.base import Definition, ForcedSetting, Remedies, Seconds


class OpenVINO(Definition, tag="openvino", kw_only=True, frozen=True):
    packages = ("openvino",)
    declines = (
        r"No conversion rule found",
        r"No translator found",
        r"doesn't support case when",  # stated limits on blocks
        r"must be divisible by the block size",
        r"dtype is supported only for",  # and on 4-bit tensors
    )
    choices = 3
    instruction_sets: ClassVar[dict[str, dict[str, str]]] = {"AVX2": {"ONEDNN_MAX_CPU_ISA": "AVX2"}}
    errors_name_their_cause = True

    format: Literal["onnx", "tflite"] = "onnx"
    config: dict[str, str] = field(default_factory=dict)
    timeout: Seconds = 20.0

    def remedies(self) -> Remedies:
        settings = {"LP_TRANSFORMS_MODE": "NO", "SNIPPETS_MODE": "DISABLE"}
        return [{f"with {key}={value}": {"config": {**self.config, key: value}} for key, value in settings.items()}]

    def forced_setting(self) -> ForcedSetting | None:
        if "EXECUTION_MODE_HINT" in self.config:
            return None
        otherwise = "it rounds the activations of weight-only layers to 8 bits, and computes in bf16 where the CPU can"
        return ForcedSetting("EXECUTION_MODE_HINT", "ACCURACY", otherwise)

    @property
    def rounds_activations(self) -> bool:
        return self.config.get("EXECUTION_MODE_HINT", "ACCURACY") != "ACCURACY"

    def default_arithmetic(self) -> str:
        return "openvino"
