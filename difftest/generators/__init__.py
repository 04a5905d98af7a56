"""Hypothesis strategies for valid quantized graphs: `@given(cases())`."""

from difftest.generators.strategies import cases
from difftest.generators.stream import CaseStream

__all__ = ["CaseStream", "cases"]
