"""TIM-VX debug logs."""

from difftest.formats.timvx.reader import read

__all__ = ["read"]
