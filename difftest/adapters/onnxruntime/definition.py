"""The settings of a target that runs on ONNX Runtime."""

from typing import Literal

from msgspec import field

from difftest.adapters.base import Ablations, Definition, ForcedSetting
from difftest.adapters.capabilities import Capabilities
from difftest.adapters.error_rules import ErrorRules
from difftest.adapters.onnxruntime import errors
from difftest.adapters.onnxruntime.arithmetic import OPTIMIZED
from difftest.adapters.runtime import Runtime

_ACCURACY_LEVEL = "session.qdq_matmulnbits_accuracy_level"

_REWRITES = """
    DoubleQDQPairsRemover QDQPropagationTransformer ReluQuantRewrite ClipQuantRewrite WeightBiasQuantization
    WhereDummyDq Pad_Fusion FuseReluClip TransposeOptimizer
"""  # the optimizer passes that rewrite a graph and choose no kernel

_OTHER_PASSES = """
    QDQS8ToU8Transformer
    QDQSelectorActionTransformer QDQFinalCleanupTransformer EnsureUniqueDQForNodeUnit Avx2WeightS8ToU8Transformer
    NhwcTransformer NchwcTransformer ConstantFolding ConstantSharing CommonSubexpressionElimination NoopElimination
    EliminateSlice ExpandElimination UnsqueezeElimination CastElimination ReshapeFusion GatherToSliceFusion DivMulFusion
    ConvAddFusion ConvMulFusion ConvActivationFusion ConvAddActivationFusion GemmSumFusion GemmTransposeFusion
    GemmActivationFusion MatMulAddFusion MatMulScaleFusion MatmulTransposeFusion MatMulIntegerToFloatFusion
    QuickGeluFusion BiasGeluFusion
"""  # the other passes that are switched off in turn


class OnnxRuntime(Definition, tag="onnxruntime", kw_only=True, frozen=True):
    """ONNX Runtime, on the CPU or on a device's execution `provider`. `session` holds its configuration entries."""

    packages = ("onnxruntime",)
    declines = errors.DECLINES
    capabilities = Capabilities(saturates_without_vnni=True)
    rewrites = tuple(f"without {name}" for name in _REWRITES.split())

    format: Literal["onnx"] = "onnx"
    optimize: bool = True
    session: dict[str, str] = field(default_factory=dict)
    provider: str | None = None
    provider_options: dict[str, str | int] = field(default_factory=dict)

    @property
    def error_rules(self) -> ErrorRules:
        return errors.RULES

    def check(self) -> None:
        if self.provider == "CPUExecutionProvider":
            raise ValueError("provider names a device's execution provider. For the CPU, leave it out")

    def ablations(self) -> Ablations:
        if self.provider:
            return [{"on the CPU": {"provider": None}}]
        if not self.optimize:
            return []
        each = {
            f"without {name}": {"disabled": [name, f"{name}_CPUExecutionProvider"]}
            for name in (_REWRITES + _OTHER_PASSES).split()
        }
        return [{"without optimizations": {"optimize": False}}, each]

    def forced_setting(self) -> ForcedSetting | None:
        if not self.optimize or _ACCURACY_LEVEL in self.session:
            return None
        return ForcedSetting(_ACCURACY_LEVEL, "1", "it rounds the activations of a weight-only MatMul to 8 bits")

    @property
    def rounds_activations(self) -> bool:
        return self.optimize and self.session.get(_ACCURACY_LEVEL) == "4"

    def default_arithmetic(self) -> str:
        if self.provider:
            return "widest"
        return "onnxruntime" if self.optimize else "float32"


RUNTIME = Runtime(
    adapters=(OnnxRuntime,),
    targets={
        "ort": OnnxRuntime(),
        "ort-int8": OnnxRuntime(session={"session.qdqisint8allowed": "1"}),
        "ort-noopt": OnnxRuntime(optimize=False),
    },
    arithmetics={"onnxruntime": OPTIMIZED},
    order=20,
)
