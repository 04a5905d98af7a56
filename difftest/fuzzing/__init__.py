"""`difftest fuzz`: one manager process, and jobs that draw and test cases for it.

The manager (manager.py) follows a Plan. It hands out cases by a Schedule, lets one job file each failure (claims.py),
and saves checkpoints (recorder.py). Its jobs come from a JobPool, on this machine or on a Dask cluster.

A job (jobs/) runs the counted or the timed loop, and talks to the manager through a ManagerClient, in the
messages of protocol.py. Its Guide steers the generator by the Feedback that all jobs have gathered.
"""
