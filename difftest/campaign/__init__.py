"""Jobs, scheduling and triage: the only layer that has anything run."""
