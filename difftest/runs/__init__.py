"""What a run has done: its counts, its exit code, and its record on disk."""
