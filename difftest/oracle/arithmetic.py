"""An arithmetic: the errors that a kind of target may legally make. Nothing else widens a bound.

A runtime declares one in adapters/NAME/arithmetic.py, or names an existing one in its `default_arithmetic`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from difftest.graph import Graph
from difftest.npu.hardware import Hardware
from difftest.oracle.deviation import Shortcut
from difftest.oracle.floating import floating_point
from difftest.oracle.shortcuts import Optimizer
from difftest.oracle.site import Rule, Site

Kernels = Mapping[str, tuple[Rule, ...]]
"""A family of integer kernels: for each operator, the errors that add up in it."""


@dataclass(frozen=True, eq=False)
class Arithmetic:
    """A node may be computed in float32 or by any family in `kernels`, since a runtime chooses for each node.

    The `optimizers` yield the shortcuts that are legal in a graph. With an `emulated` profile, a node that runs on that
    NPU must give the emulator's very bits.
    """

    kernels: tuple[Kernels, ...] = ()
    optimizers: tuple[Optimizer, ...] = ()
    emulated: Hardware | None = None

    def slack(self, site: Site) -> Any:
        """The largest legal error of one node's result, before it is rounded."""
        widest = 0.0
        if self.kernels and site.is_integer:
            for family in self.kernels:
                widest = np.maximum(widest, sum(rule(site) for rule in family.get(site.node.op, ())))
        return floating_point(site) + widest

    def shortcuts(self, graph: Graph) -> list[Shortcut]:
        return list(dict.fromkeys(shortcut for optimizer in self.optimizers for shortcut in optimizer(graph)))
