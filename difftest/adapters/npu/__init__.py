"""difftest's reference NPU emulator as a target."""
