"""difftest's own form of a graph, which its NPU emulator reads."""
