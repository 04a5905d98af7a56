"""Work on a user's model file that needs no target: loading, inputs, lint, calibration and comparisons."""
