"""Each operator's attributes, shapes and real-valued meaning."""

from difftest.ops.evaluate import activate, evaluate
from difftest.ops.table import OPERATORS
from difftest.ops.validate import validate

__all__ = ["OPERATORS", "activate", "evaluate", "validate"]
