"""`difftest corpus`: runs the regression corpus, adds findings to it, and records new results in it."""
