"""What a target can take, as far as that is known before any case has run."""

from dataclasses import dataclass

from msgspec.structs import replace

from difftest.formats import FORMATS, PORTABLE, encode
from difftest.formats.base import Format
from difftest.generators.config import ACTIVATION_TYPES, GeneratorConfig
from difftest.generators.strategies import STRATEGIES
from difftest.graph import Case
from difftest.npu.hardware import Hardware
from difftest.npu.verify import verify
from difftest.results.errors import Unsupported

_LIMITS = ("max_kernel", "max_stride", "max_dimension")
"""The fields that a hardware profile and a generator config have in common."""


@dataclass(frozen=True, eq=False)
class TargetLimits:
    """What the guide needs to know of a target, to draw cases that suit it. It follows from its capabilities."""

    format: str
    """The name of the model format that it reads."""
    unsupported_dtypes: tuple[str, ...] = ()
    """Activation types that it computes nothing on."""
    candidates: int = 1
    """How many cases are drawn for each one that it runs. It gets the most novel of them."""
    hardware: Hardware | None = None
    """The hardware profile that it follows, if it has one."""

    @property
    def is_slow(self) -> bool:
        """Whether running a case costs so much more than drawing one that it pays to choose among several."""
        return self.candidates > 1

    @property
    def has_narrow_format(self) -> bool:
        """Whether its format lacks most operators. Such a format has no form for most cases."""
        return 2 * len(FORMATS[self.format].operators) < len(STRATEGIES)

    def wants(self, case: Case) -> bool:
        """Whether the case is worth offering to the target. False means that it would surely be wasted.

        Hardware must accept the case and keep at least one node off the CPU. Otherwise the case must have a form in the
        target's format, which is tried only where a refusal is costly or likely.
        """
        if self.hardware:
            problems = verify(case.graph, self.hardware)
            only_warnings = all(problem.severity == "warning" for problem in problems)
            return only_warnings and len({problem.node for problem in problems}) < len(case.graph.nodes)
        if self.is_slow or self.has_narrow_format:
            try:
                encode(case.graph, self.format)
            except Unsupported:
                return False
        return True

    def narrow(self, config: GeneratorConfig) -> GeneratorConfig:
        """`config` without the operators, types, sizes and defects that the target cannot take.

        If that would leave none of the operators or none of the types that were asked for, they all stay.
        """
        unsupported = set(self.unsupported_dtypes)
        if self.hardware:
            unsupported |= set(ACTIVATION_TYPES) - set(self.hardware.types)
            config = _within_hardware(config, self.hardware)
        return _within_types(_within_format(config, FORMATS[self.format]), unsupported)


def _within_hardware(config: GeneratorConfig, hardware: Hardware) -> GeneratorConfig:
    limits = {key: min(getattr(config, key), limit) for key in _LIMITS if (limit := getattr(hardware, key))}
    ops = tuple(op for op in config.ops or STRATEGIES if op not in hardware.missing_ops)
    return replace(config, ops=ops or config.ops, **limits)


def _within_format(config: GeneratorConfig, format: Format) -> GeneratorConfig:
    asked = config.ops or STRATEGIES
    ops = tuple(op for op in asked if op in format.operators)
    if 0 < len(ops) < len(asked):
        config = replace(config, ops=ops)
    if format.portable_only:
        config = replace(config, portable=1.0)
    if format.channels_first is not None:
        # In the other layout an exporter wraps each spatial node in transposes, which keep it from fusing.
        config = replace(config, channels_first=(config.channels_first + format.channels_first) / 2)
    if not format.defects:
        config = replace(config, invalid=0)
    return config


def _within_types(config: GeneratorConfig, unsupported: set[str]) -> GeneratorConfig:
    kept = []
    for dtype in config.types:
        drawn_as = PORTABLE.activation_type(dtype) if config.portable == 1 else dtype
        if drawn_as not in unsupported:
            kept.append(dtype)
    return replace(config, types=tuple(kept) or config.types)
