"""The work of each command, in a module or folder of its name. Nothing here parses options or prints.

The exceptions: `fuzz` is the package fuzzing/, with batch/ for its --emit. `file` is submit/, and `targets probe` is
probe.py. `report` and `corpus catalogue` only render pages, so they are in reports/.
"""
