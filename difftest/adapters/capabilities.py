"""What a target declares about itself. The rest of difftest asks these, and never which runtime a target is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from difftest.npu.hardware import Hardware


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """The facts that hold for every target of one adapter. The defaults fit a vendor's runtime on this machine."""

    unsupported_dtypes: tuple[str, ...] = ()
    """Types on which it computes nothing, and which it does not refuse in so many words. It is not given them."""

    also_reads: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """For a value of the target's `format`, the further formats whose files it then takes as they are."""

    candidates_per_case: int = 1
    """How many cases the fuzzer draws for each that it runs. A slow target gets the most novel of several."""

    runs_here: bool = True
    """Whether it computes on this machine's processor."""

    is_vendor_runtime: bool = True
    """False for difftest's reference NPU and for users' programs, which may be broken in the most basic ways."""

    emulated: bool = False
    """Whether difftest's own code computes the results. See `ErrorRules.target_errors`."""

    compiles_apart: bool = False
    """Whether `python` and `version` choose only its compiler. The worker then runs under difftest's own Python."""

    runs_compiled_models: bool = False
    """Whether it also takes what its compiler has written, and its runner has a function `listing` to show that."""

    instruction_sets: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """For each older instruction set, the environment variables that hold the runtime to it."""

    saturates_without_vnni: bool = False
    """Whether its x86 kernels add pairs of 8-bit products in 16 bits, on a processor without VNNI."""


@dataclass(frozen=True, kw_only=True)
class Device:
    """How to look after the hardware behind a target.

    A device is shared by all jobs, keeps its state when a worker is replaced, may be slow to start and may fail by
    chance. docs/boards.md explains the keys of the same names.
    """

    max_jobs: int | None
    canary: bool | str
    recovery: float
    reset_command: Sequence[str] | None
    version_command: Sequence[str] | None
    log_command: Sequence[str] | None

    shell: Sequence[str] | None
    """The words that run a shell command on the device, if that is possible."""


class Emulator(NamedTuple):
    """The settings of a target that is difftest's reference NPU."""

    hardware: Hardware
    faults: tuple[str, ...]
