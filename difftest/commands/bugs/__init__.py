"""`difftest bugs`: lists the bugs of an output folder, and marks them."""
