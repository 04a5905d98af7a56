"""Runs cases on targets, and has the oracle judge what comes back."""
