"""The adapters for vendors' runtimes. In a target's TOML file, the key `adapter` chooses the class."""

import os
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, Literal

from msgspec import field

from difftest.adapters.base import Definition, ForcedSetting, Remedies, Seconds, located
from difftest.graph import Graph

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

_TFLITE_DECLINES = (
    r"(?i)not (currently |yet )?supported",
    r"(?i)unsupported (by op|(data )?type|op)",
    r"(?i)only (currently )?supports",
    r"(?i)only [\w ,/]+? supported",  # a kernel's own statement of what it takes
    r"type == kTfLite\w+[^.]*? was not true",  # the list of a kernel's types
    r"->type != (kTfLite|input->type \(INT4)",  # the type that it wants in an operand
    r"Didn't find op for builtin opcode",
)


def _mirrors_another_type(graph: Graph) -> bool:
    """Whether a MIRROR_PAD has a type for which TFLite Micro has no branch."""
    types = {graph.tensors[node.name].dtype for node in graph.nodes if node.label.lower() == "mirror_pad"}
    return bool(types - {"float32", "int8"})


def _has_rank_0(graph: Graph) -> bool:
    return any(not tensor.shape for tensor in graph.tensors.values())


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


class LiteRT(Definition, tag="litert", kw_only=True, frozen=True):
    packages = ("ai-edge-litert",)
    declines = (*_TFLITE_DECLINES, r"Encountered unresolved custom op")
    # A delegate declines a node by leaving it to the CPU, so its failure on one that it took is no refusal. Its name
    # has small letters, as otherwise only a missing custom or TensorFlow operator's has.
    never_declines = (r"(?s)^(?!.*unresolved custom op).*Node number \d+ \((?!Flex)[^)]*[a-z][^)]*\) failed to",)
    declines_in_log = False  # only a delegate prints, and also about nodes that it merely leaves to the CPU
    shared_checks = ("no_integer_overflow_from_quantization", "output_multiplier_exponent <= ")

    format: Literal["tflite"] = "tflite"
    kernels: Literal["reference", "builtin", "xnnpack"] = "xnnpack"
    delegate: str | None = None
    delegate_options: dict[str, str | int] = field(default_factory=dict)

    @property
    def complains_in_log(self) -> bool:  # type: ignore[override]
        return bool(self.delegate)

    def options(self, workspace: Path) -> dict[str, Any]:
        return Definition.options(self, workspace) | {"delegate": self.delegate and located(self.delegate, workspace)}

    def missing(self, workspace: Path) -> str | None:
        absent = self.delegate and "/" in self.delegate and not os.path.isfile(located(self.delegate, workspace))
        return f"there is no delegate at {self.delegate!r}" if absent else None

    def remedies(self) -> Remedies:
        if self.delegate:
            return [{"without the delegate": {"delegate": None, "kernels": "builtin"}}]
        plainer = {"reference": [], "builtin": ["reference"], "xnnpack": ["builtin", "reference"]}[self.kernels]
        return [{f"with the {kernels} kernels": {"kernels": kernels} for kernels in plainer}]

    def default_arithmetic(self) -> str:
        own = {"reference": "litert", "builtin": "litert-optimized", "xnnpack": "xnnpack"}
        return "widest" if self.delegate else own[self.kernels]


class TfliteRuntime(LiteRT, tag="tflite-runtime", kw_only=True, frozen=True):
    """LiteRT's predecessor. It needs NumPy 1, so it gets an environment of its own."""

    packages = ("tflite-runtime",)
    runner = "litert"

    version: str | None = "2.14.0"

    def environment(self, workspace: Path) -> dict[str, str]:
        return {"LITERT_MODULE": "tflite_runtime", **self.env}


class Micro(Definition, tag="micro", kw_only=True, frozen=True):
    packages = ("tflite-micro",)
    declines = (
        *_TFLITE_DECLINES,
        r"Failed to get registration from op code",
        r"Output type is \w+, requires float",
        r"input dim should not exceed",
    )
    declines_if: ClassVar[dict[str, Callable[[Graph], bool]]] = {
        r":\sNode MIRROR_PAD \(number \w+\) failed to invoke": _mirrors_another_type,
    }
    passes_on = (r"Node \w+ \(number \w+\) failed to", r"Failed to get registration from op code")
    shared_checks = LiteRT.shared_checks
    lacks = ("uint8",)
    complains_in_log = True

    format: Literal["tflite"] = "tflite"

    def default_arithmetic(self) -> str:
        return "litert"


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


class TVM(Definition, tag="tvm", kw_only=True, frozen=True):
    packages = ("apache-tvm", "tflite", "onnx")
    declines = (
        r"^Op(NotImplemented|AttributeUnImplemented)",  # its classes for a missing operator, and a missing option
        r"^NotImplementedError",
        r"is not supported yet",  # a stated limit, as on blocked scales
        r"Unsupported \w+ datatype[\w :]*'u?int4",  # and on 4-bit tensors
    )
    choices = 8
    errors_name_their_cause = True

    format: Literal["onnx", "tflite"] = "onnx"
    codegen: Literal["default", "quick"] | None = None
    timeout: Seconds = 60.0

    def variants(self) -> dict[str, tuple[object, ...]]:
        """Each then gets about half of the time."""
        return {} if self.codegen else {"codegen": ("default", "quick", "quick", "quick")}

    def default_arithmetic(self) -> str:
        return "float32"


class ArmNN(Definition, tag="armnn", kw_only=True, frozen=True):
    """Debian builds it for the system's Python. It has one `backend`, so what that lacks is refused."""

    declines = (
        r"error: Operator not supported\.",
        r"error: Unsupported data type",
        r"is not supported on any preferred backend",  # after the back end's reason
        r"Input tensors with rank greater than 4 are not supported",
        r"parser only supports 1 subgraph",
        r"doesn't supp+ort fused activation",  # its parser spells it with three p's
        r"Unexpected datatype when creating const tensor: QSymm16",  # its parser reads no 16-bit constant
        r"Operator code . is out of range",  # an operator that is newer than its schema
        r"inputs.size\(\) = 4 is not valid, not in \{3\}\. +at function ParseTransposeConv",  # and so is its bias
        r"Input tensor must have 2 or 4 dimensions",  # a stated limit of its fully connected layer
    )
    declines_if: ClassVar[dict[str, Callable[[Graph], bool]]] = {
        r"numDimensions must be greater than 0": _has_rank_0,
        r"Unspecified dimension while using": _has_rank_0,
    }
    errors_name_their_cause = True

    format: Literal["tflite"] = "tflite"
    backend: str = "CpuRef"
    python: str | None = "/usr/bin/python3"

    def missing(self, workspace: Path) -> str | None:
        probe = "import importlib.util as u, sys; sys.exit(not (u.find_spec('pyarmnn') and u.find_spec('numpy')))"
        command = [located(self.python or "python3", workspace), "-c", probe]
        if subprocess.run(command, env={**os.environ, **self.env}, capture_output=True).returncode:
            return "run `apt install python3-pyarmnn python3-numpy libarmnn-cpuref-backend22 libarmnntfliteparser22`"
        return None

    def default_arithmetic(self) -> str:
        return "float32" if self.backend == "CpuRef" else "widest"


class Tengine(Definition, tag="tengine", kw_only=True, frozen=True):
    """Its int8 kernels stop at -127, which no graph can say, so only uint8 is drawn and judged."""

    declines = (
        r"(Input|Output) (data type|softmax axis|slice axis) -?\d+ not to be supported",
        r"serializer: cannot find op loader",
        r"Case not support",  # the shapes that its elementwise kernel takes
        r"unsupported dim num",
        r"resize type \d+ not support",
        r"another mode dose not support",  # of padding
        r"dims num is not 4, not support",
    )
    passes_on = (
        r"\w+: failed to (reshape|prerun|run) node",
        r"run subgraph \d+ error",
        r"Tengine (FATAL: Infer node|Fatal: Pre-run subgraph)",
        r"Tengine: (Infer shape of graph|Scheduler\(\w+\) prerun) failed",
    )
    complains_in_log = True
    lacks = ("int8", "int16")

    format: Literal["tmfile"] = "tmfile"
    library: str | None = None
    device: Literal["CPU", "TIMVX"] = "CPU"

    def environment(self, workspace: Path) -> dict[str, str]:
        library = self.library or self.env.get("TENGINE_LIBRARY") or os.environ.get("TENGINE_LIBRARY")
        return {**self.env, "TENGINE_LIBRARY": str(workspace / Path(library).expanduser())} if library else self.env

    def missing(self, workspace: Path) -> str | None:
        if not (library := self.environment(workspace).get("TENGINE_LIBRARY")):
            return "set TENGINE_LIBRARY to a libtengine-lite.so that was built with -DTENGINE_ONLINE_REPORT=OFF"
        return None if os.path.isfile(library) else f"there is no library at {library!r}"

    def remedies(self) -> Remedies:
        return [{"on the CPU": {"device": "CPU"}}] * (self.device != "CPU")

    def default_arithmetic(self) -> str:
        return "float32" if self.device == "CPU" else "widest"
