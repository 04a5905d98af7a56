"""A user's model file: loading it, choosing its inputs, and what can be said of it without a run."""
