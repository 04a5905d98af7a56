"""Batches, for a board that difftest cannot reach: `fuzz --emit` writes one, and `check` judges what comes back."""
