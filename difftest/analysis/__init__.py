"""What can be said of a model without running it: lint, calibration, and comparison with float."""
