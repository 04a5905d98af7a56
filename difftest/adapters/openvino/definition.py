"""The settings of a target that runs on OpenVINO."""

from typing import Literal

from msgspec import field

from difftest.adapters.base import Ablations, Definition, ForcedSetting, Seconds
from difftest.adapters.capabilities import Capabilities
from difftest.adapters.error_rules import ErrorRules
from difftest.adapters.openvino import errors
from difftest.adapters.openvino.arithmetic import OPENVINO
from difftest.adapters.runtime import Runtime


class OpenVINO(Definition, tag="openvino", kw_only=True, frozen=True):
    """OpenVINO's CPU plugin. `config` holds the properties with which models are compiled."""

    packages = ("openvino",)
    declines = errors.DECLINES
    capabilities = Capabilities(
        also_reads={"onnx": ("ir",)},
        candidates_per_case=3,
        instruction_sets={"AVX2": {"ONEDNN_MAX_CPU_ISA": "AVX2"}},
        saturates_without_vnni=True,
    )

    format: Literal["onnx", "tflite"] = "onnx"
    config: dict[str, str] = field(default_factory=dict)
    timeout: Seconds = 20.0

    @property
    def error_rules(self) -> ErrorRules:
        return errors.RULES

    def ablations(self) -> Ablations:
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


RUNTIME = Runtime(
    adapters=(OpenVINO,),
    targets={"openvino": OpenVINO(), "openvino-tflite": OpenVINO(format="tflite")},
    arithmetics={"openvino": OPENVINO},
    order=40,
)
