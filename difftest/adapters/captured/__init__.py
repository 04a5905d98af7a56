"""Outputs that were captured on a device."""
