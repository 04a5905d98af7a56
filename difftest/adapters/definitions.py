"""What a target's TOML file may say. The key `adapter` chooses the class."""

from typing import Annotated, Any, ClassVar, Literal

import msgspec
from msgspec import Meta, field

from difftest.npu.hardware import Hardware

FileFormat = Literal["onnx", "tflite"]
Remedies = list[dict[str, dict[str, Any]]]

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
_ORT_OTHERS = """
    QDQSelectorActionTransformer QDQFinalCleanupTransformer EnsureUniqueDQForNodeUnit Avx2WeightS8ToU8Transformer
    NhwcTransformer NchwcTransformer ConstantFolding ConstantSharing CommonSubexpressionElimination NoopElimination
    EliminateSlice ExpandElimination UnsqueezeElimination CastElimination ReshapeFusion GatherToSliceFusion DivMulFusion
    ConvAddFusion ConvMulFusion ConvActivationFusion ConvAddActivationFusion GemmSumFusion GemmTransposeFusion
    GemmActivationFusion MatMulAddFusion MatMulScaleFusion MatmulTransposeFusion MatMulIntegerToFloatFusion
    QuickGeluFusion BiasGeluFusion
"""

_TFLITE_DECLINES = (
    r"(?i)not (currently |yet )?supported|unsupported (by op|(data )?type|op)|only supports",
    r"(?i)only .* (is|are) supported",  # a kernel's own statement of what it takes
    r"type == kTfLite\w+ .*was not true|->type != kTfLite",  # the list of a kernel's types
    r"Didn't find op for builtin opcode|Encountered unresolved custom op|Failed to get registration",
)


class Definition(msgspec.Struct, kw_only=True, frozen=True, forbid_unknown_fields=True, tag_field="adapter"):
    """`declines` holds the runtime's ways of saying "not implemented". Any other error on a valid case is a finding.

    Where `errors_name_their_cause`, two errors with the same text are one finding, whatever their graphs. A runtime
    that `complains_in_log` prints its reason, and raises only a general error. It `lacks` types on which it computes
    nothing, and which it does not refuse in so many words. `runner` is needed unless it is the adapter's own.

    A slow one gets the most novel of several `choices` for each case. An `emulated` one is difftest's own code, so an
    exception from it is a finding only if it matches `blames`.

    An error that holds one of the `shared_checks` comes from code that all operators call, and is one finding.

    `instruction_sets` gives the environment that holds it to an older one. `rewrites` are those of its `remedies` that
    switch off a rewrite of the graph, and no kernel.
    """

    packages: ClassVar[tuple[str, ...]] = ()
    declines: ClassVar[tuple[str, ...]] = ()
    errors_name_their_cause: ClassVar[bool] = False
    shared_checks: ClassVar[tuple[str, ...]] = ()
    complains_in_log: ClassVar[bool] = False
    lacks: ClassVar[tuple[str, ...]] = ()
    emulated: ClassVar[bool] = False
    blames: ClassVar[tuple[str, ...]] = ()
    choices: ClassVar[int] = 1
    runner: ClassVar[str | None] = None
    instruction_sets: ClassVar[dict[str, dict[str, str]]] = {}
    rewrites: ClassVar[tuple[str, ...]] = ()

    arithmetic: str | None = None
    bit_exact: bool = False
    timeout: Annotated[float, Meta(gt=0, le=86400)] = 10.0
    memory_mb: Annotated[int, Meta(ge=64)] = 2048
    env: dict[str, str] = field(default_factory=dict)
    python: str | None = None
    version: str | None = None

    def environment(self) -> dict[str, str]:
        return self.env

    def variants(self) -> dict[str, tuple[object, ...]]:
        """Settings that are drawn with each case, as flags KEY=VALUE of its spelling. The first is the default."""
        return {}

    def remedies(self) -> Remedies:
        """Groups of changes to the runner's options, by label. Each is finer, and tried if the one before helped."""
        return []

    @property
    def adapter(self) -> str:
        return str(self.__struct_config__.tag)

    def default_arithmetic(self) -> str:
        return "widest"


class OnnxRuntime(Definition, tag="onnxruntime", kw_only=True, frozen=True):
    packages = ("onnxruntime",)
    declines = (
        r"NOT_IMPLEMENTED",
        r"Dilation not supported for AutoPadType",  # a stated limit of every Conv kernel, raised when it runs
        r"Non per-tensor quantization is not supported",  # and this one of ConvInteger
        r"Unsupported model IR version|Current official support for domain",  # an opset that is newer than the release
    )
    errors_name_their_cause = True
    rewrites = tuple(f"without {name}" for name in _ORT_REWRITES)

    format: Literal["onnx"] = "onnx"
    optimize: bool = True
    session: dict[str, str] = field(default_factory=dict)

    def remedies(self) -> Remedies:
        names = (*_ORT_REWRITES, *_ORT_OTHERS.split())
        each = {f"without {name}": {"disabled": [name, f"{name}_CPUExecutionProvider"]} for name in names}
        return [{"without optimizations": {"optimize": False}}, each] * self.optimize

    def default_arithmetic(self) -> str:
        return "onnxruntime" if self.optimize else "float32"


class LiteRT(Definition, tag="litert", kw_only=True, frozen=True):
    packages = ("ai-edge-litert",)
    declines = _TFLITE_DECLINES
    shared_checks = ("no_integer_overflow_from_quantization",)

    format: Literal["tflite"] = "tflite"
    kernels: Literal["reference", "builtin", "xnnpack"] = "xnnpack"

    def remedies(self) -> Remedies:
        plainer = {"reference": [], "builtin": ["reference"], "xnnpack": ["builtin", "reference"]}[self.kernels]
        return [{f"with the {kernels} kernels": {"kernels": kernels} for kernels in plainer}]

    def default_arithmetic(self) -> str:
        return {"reference": "litert", "builtin": "litert-optimized", "xnnpack": "xnnpack"}[self.kernels]


class TfliteRuntime(LiteRT, tag="tflite-runtime", kw_only=True, frozen=True):
    """LiteRT's predecessor. It needs NumPy 1, so it gets an environment of its own."""

    packages = ("tflite-runtime",)
    runner = "litert"

    version: str | None = "2.14.0"

    def environment(self) -> dict[str, str]:
        return {"LITERT_MODULE": "tflite_runtime", **self.env}


class Micro(Definition, tag="micro", kw_only=True, frozen=True):
    packages = ("tflite-micro",)
    declines = (
        *_TFLITE_DECLINES,
        r"Only .* supported|Does not support type|requires float|should not exceed",
        r"failed\.: Node MIRROR_PAD",  # this kernel refuses a type without a word
    )
    shared_checks = LiteRT.shared_checks
    lacks = ("uint8",)
    complains_in_log = True

    format: Literal["tflite"] = "tflite"

    def default_arithmetic(self) -> str:
        return "litert"


class OpenVINO(Definition, tag="openvino", kw_only=True, frozen=True):
    packages = ("openvino",)
    declines = (
        r"No conversion rule found|No translator found",
        r"doesn't support case when|must be divisible by the block size",  # stated limits on blocks
        r"dtype is supported only for",  # and on 4-bit tensors
    )
    choices = 3
    instruction_sets: ClassVar[dict[str, dict[str, str]]] = {"AVX2": {"ONEDNN_MAX_CPU_ISA": "AVX2"}}
    errors_name_their_cause = True

    format: FileFormat = "onnx"
    config: dict[str, str] = field(default_factory=dict)
    timeout: Annotated[float, Meta(gt=0, le=86400)] = 20.0

    def remedies(self) -> Remedies:
        settings = {"LP_TRANSFORMS_MODE": "NO", "SNIPPETS_MODE": "DISABLE"}
        return [{f"with {key}={value}": {"config": {**self.config, key: value}} for key, value in settings.items()}]

    def default_arithmetic(self) -> str:
        return "openvino"


class TVM(Definition, tag="tvm", kw_only=True, frozen=True):
    packages = ("apache-tvm", "tflite", "onnx")
    declines = (
        r"^Op(NotImplemented|AttributeUnImplemented)",  # its classes for a missing operator, and a missing option
        r"^NotImplementedError",
        r"is not supported yet",  # a stated limit, as on blocked scales
        r"Unsupported \w+ datatype.* 'u?int4",  # and on 4-bit tensors
    )
    choices = 8
    errors_name_their_cause = True

    format: FileFormat = "onnx"
    codegen: Literal["default", "quick"] | None = None
    timeout: Annotated[float, Meta(gt=0, le=86400)] = 60.0

    def variants(self) -> dict[str, tuple[object, ...]]:
        """Each then gets about half of the time."""
        return {} if self.codegen else {"codegen": ("default", "quick", "quick", "quick")}

    def default_arithmetic(self) -> str:
        return "float32"


class NPU(Definition, tag="npu", kw_only=True, frozen=True):
    declines = (r"^Unsupported",)
    emulated = True

    format: Literal["graph"] = "graph"
    hardware: Hardware = field(default_factory=Hardware)
    faults: tuple[str, ...] = ()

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
    runner = "ethos_u"

    format: Literal["tflite"] = "tflite"
    product: Literal["u55", "u65"] = "u55"
    accelerator: str | None = None
    optimise: Literal["Performance", "Size"] | None = None
    arena_cache_size: Annotated[int, Meta(ge=0)] | None = None
    timeout: Annotated[float, Meta(gt=0, le=86400)] = 20.0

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


class Command(Definition, tag="command", kw_only=True, frozen=True):
    format: FileFormat
    command: Annotated[tuple[str, ...], Meta(min_length=1)]
    timeout: Annotated[float, Meta(gt=0, le=86400)] = 60.0


class Captured(Definition, tag="captured", kw_only=True, frozen=True):
    """The device behind --outputs. Nothing runs on it, and no file defines it."""

    format: FileFormat


AnyDefinition = OnnxRuntime | LiteRT | TfliteRuntime | Micro | OpenVINO | TVM | NPU | EthosU | Command
