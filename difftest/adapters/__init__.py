"""Targets, and the supervised workers that run them."""
