"""The worker process that holds a runtime, and the client that talks to it."""
