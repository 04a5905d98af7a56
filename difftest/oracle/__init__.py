"""Tells wrong results from legal rounding."""
