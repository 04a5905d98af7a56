"""The Ethos-U targets: Arm's Vela compiles a model, and difftest's emulator runs the result.

The repro.py of every Ethos-U finding imports `Vela` from here.
"""

from difftest.adapters.vela.compiler import Vela

__all__ = ["Vela"]
