"""Findings, corpus entries and batches on disk."""
