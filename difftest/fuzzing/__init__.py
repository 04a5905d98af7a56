"""`difftest fuzz`: a manager process, and jobs that draw and test cases."""
