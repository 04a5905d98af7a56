"""Explains wrong values: the target behaves as if the graph were slightly different.

`edits.py` proposes small changes to how one node is computed, `simulate.py` computes a case with them, and `search.py`
keeps those that predict what the target gives, also on fresh inputs and parameters. `replay.py` tries them on later
failures. Nothing here knows any runtime.
"""
