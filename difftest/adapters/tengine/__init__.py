"""Tengine."""
