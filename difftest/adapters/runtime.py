"""Finds the built-in runtimes. Each is a folder here, whose definition.py declares it as `RUNTIME`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from pathlib import Path

from difftest import adapters
from difftest.adapters.base import Definition
from difftest.oracle.arithmetic import Arithmetic


@dataclass(frozen=True, kw_only=True)
class Runtime:
    """All that a runtime's folder adds to difftest."""

    adapters: tuple[type[Definition], ...] = ()
    """The classes that the key `adapter` of a target's file can choose."""

    targets: Mapping[str, Definition] = field(default_factory=dict)
    """Its built-in targets, by name."""

    arithmetics: Mapping[str, Arithmetic] = field(default_factory=dict)
    """The arithmetics that it declares, by name."""

    order: int = 1000
    """Its place in lists. The cases of a run without `--targets` depend on this order too."""


@cache
def runtimes() -> list[Runtime]:
    """All built-in runtimes, by their `order`."""
    folders = sorted(path.parent.name for root in adapters.__path__ for path in Path(root).glob("*/definition.py"))
    found = [import_module(f"{__package__}.{folder}.definition").RUNTIME for folder in folders]
    return sorted(found, key=lambda runtime: runtime.order)
