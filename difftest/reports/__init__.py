"""Everything that people and scripts read."""
