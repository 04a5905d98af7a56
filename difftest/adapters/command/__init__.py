"""A user's own program or board."""
