"""The code that runs in a fuzzing job's process. It starts in main.py."""
