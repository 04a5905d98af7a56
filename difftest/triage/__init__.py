"""What happens to a failure: it is minimized, identified and stored as a finding."""
