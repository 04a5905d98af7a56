"""`difftest check`: judges a user's model on each target."""
