"""The `difftest` command."""
