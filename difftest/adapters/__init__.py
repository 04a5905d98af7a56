"""Targets: one folder for each runtime, and the supervisor that runs any of them in a worker."""
