"""The arguments of `difftest check`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from difftest.graph import Array, Shape
from difftest.models.user_tensors import UserTensors


@dataclass(frozen=True, kw_only=True)
class CheckRequest:
    """What to check, and where. Apart from the first two, the fields are the command's options."""

    path: Path
    """A model, a log, a finding's folder or an entry of the corpus."""

    workspace: Path
    out: Path
    targets: Sequence[str] = ()
    inputs: UserTensors | None = None
    shapes: Mapping[str | None, Shape] = field(default_factory=dict)
    """By input name. The key None stands for a model's only dynamic input."""

    outputs: Path | Mapping[str, Array] | None = None
    """Tensors that were captured on a device. The next three fields describe them."""

    arithmetic: str | None = None
    dump_names: str = "{name}"
    dump_layout: str | None = None
    seed: int = 0
    source: Path | None = None
    """The model from which Vela compiled `path`."""

    baseline: str | None = None
    waived: frozenset[str] = frozenset()
    """Unknown operators that need no verdict for a pass, in lower case."""
