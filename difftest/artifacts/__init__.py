"""The files that are written for a finding (report.md, repro.py, exported tests), and their redaction."""
