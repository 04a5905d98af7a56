"""The program that a fuzzing job runs. Its one argument is the descriptor of its connection to the manager."""

import gc
import sys
from contextlib import closing, suppress
from multiprocessing.connection import Connection

from difftest.fuzzing.jobs.counted_loop import run_counted
from difftest.fuzzing.jobs.job import Job
from difftest.fuzzing.jobs.manager_client import ManagerClient
from difftest.fuzzing.jobs.timed_loop import TimedLoop
from difftest.results.errors import Stopped


def main(connection: Connection) -> None:
    manager = ManagerClient(connection)
    job = Job(manager)
    gc.freeze()
    gc.set_threshold(50_000, 10, 10)  # a round's objects then die before the collector looks at them
    with closing(job), suppress(Stopped):
        first_cases = job.report()
        if manager.plan.cases is None:
            TimedLoop(job).run()
        else:
            run_counted(job, first_cases)
    with suppress(Stopped):
        manager.report(is_last=True)


if __name__ == "__main__":
    with suppress(EOFError):  # the manager died before it sent the plan
        main(Connection(int(sys.argv[1])))
