"""Each operator's attributes, shapes and real-valued meaning."""

from difftest.ops.evaluate import activate, evaluate
from difftest.ops.table import OPERATORS, operator_of, operators_where
from difftest.ops.validate import validate

__all__ = ["OPERATORS", "activate", "evaluate", "operator_of", "operators_where", "validate"]
