"""Bugs: what a maintainer fixes once. A bug owns findings on several targets, operators and releases.

`clues.py` reads what a finding says of its cause, `sameness.py` compares two such, `grouping.py` gives each finding
its bug, and `status.py` says whether that is news. Nothing here runs a target: `triage/examine.py` has done that.
"""
