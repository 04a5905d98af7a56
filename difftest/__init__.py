"""Finds, minimizes and reports bugs in quantized inference runtimes."""
