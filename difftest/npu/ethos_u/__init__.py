"""Runs the register command streams that Vela compiles for Ethos-U55 and Ethos-U65. Never compared with silicon."""
