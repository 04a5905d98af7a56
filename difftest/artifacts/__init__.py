"""The files that are written for a finding: report.md, repro.py and exported tests."""
