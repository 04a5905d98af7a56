"""A former name for the operators' fact `keeps_parameters`."""

from difftest.ops import operators_where

KEEPS_PARAMETERS = frozenset(operators_where(lambda op: op.keeps_parameters))
