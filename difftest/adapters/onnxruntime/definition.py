"""The settings of a target that runs on ONNX Runtime, and how to read its errors."""

from typing import Literal

from msgspec import field

from difftest.adapters.base import Definition, ForcedSetting, Remedies

_ORT_REWRITES = (
    "DoubleQDQPairsRemover",
    "QDQPropagationTransformer",
    "ReluQuantRewrite",
    "ClipQuantRewrite",
    "WeightBiasQuantization",
    "WhereDummyDq",
    "Pad_Fusion",
    "FuseReluClip",
    "TransposeOptimizer",
    "QDQS8ToU8Transformer",
)


_ORT_ACCURACY = "session.qdq_matmulnbits_accuracy_level"


_ORT_OTHERS = """
    QDQSelectorActionTransformer QDQFinalCleanupTransformer EnsureUniqueDQForNodeUnit Avx2WeightS8ToU8Transformer
    NhwcTransformer NchwcTransformer ConstantFolding ConstantSharing CommonSubexpressionElimination NoopElimination
    EliminateSlice ExpandElimination UnsqueezeElimination CastElimination ReshapeFusion GatherToSliceFusion DivMulFusion
    ConvAddFusion ConvMulFusion ConvActivationFusion ConvAddActivationFusion GemmSumFusion GemmTransposeFusion
    GemmActivationFusion MatMulAddFusion MatMulScaleFusion MatmulTransposeFusion MatMulIntegerToFloatFusion
    QuickGeluFusion BiasGeluFusion
"""


class OnnxRuntime(Definition, tag="onnxruntime", kw_only=True, frozen=True):
    packages = ("onnxruntime",)
    declines = (
        r"\[ONNXRuntimeError\] : 9 : NOT_IMPLEMENTED",
        r"Dilation not supported for AutoPadType",  # a stated limit of every Conv kernel, raised when it runs
        r"Non per-tensor quantization is not supported",  # and this one of ConvInteger
        r"Unsupported model IR version",  # a file that is newer than the release
        r"Current official support for domain",  # and an opset
        r"is not a registered function/op",  # a custom operator, or one that is newer than the release
    )
    errors_name_their_cause = True
    rewrites = tuple(f"without {name}" for name in _ORT_REWRITES)

    format: Literal["onnx"] = "onnx"
    optimize: bool = True
    session: dict[str, str] = field(default_factory=dict)
    provider: str | None = None
    provider_options: dict[str, str | int] = field(default_factory=dict)

    def check(self) -> None:
        if self.provider == "CPUExecutionProvider":
            raise ValueError("provider names a device's execution provider. For the CPU, leave it out")

    def remedies(self) -> Remedies:
        if self.provider:
            return [{"on the CPU": {"provider": None}}]
        names = (*_ORT_REWRITES, *_ORT_OTHERS.split())
        each = {f"without {name}": {"disabled": [name, f"{name}_CPUExecutionProvider"]} for name in names}
        return [{"without optimizations": {"optimize": False}}, each] * self.optimize

    def forced_setting(self) -> ForcedSetting | None:
        if not self.optimize or _ORT_ACCURACY in self.session:
            return None
        return ForcedSetting(_ORT_ACCURACY, "1", "it rounds the activations of a weight-only MatMul to 8 bits")

    @property
    def rounds_activations(self) -> bool:
        return self.optimize and self.session.get(_ORT_ACCURACY) == "4"

    def default_arithmetic(self) -> str:
        return "widest" if self.provider else "onnxruntime" if self.optimize else "float32"
