"""What each command does, apart from parsing its options and printing its result. `fuzz` has its own package."""
