"""A job's loop in a run with `--cases`: every target gets every case, so the run repeats exactly."""

from difftest.execution.batching import BATCH_SIZE
from difftest.fuzzing.jobs.job import Job
from difftest.fuzzing.run_state import CaseRange


def run_counted(job: Job, assigned: CaseRange) -> None:
    """Do one assignment after the other, while any target works. Raises Stopped when the manager has no more."""
    while job.working_testers():
        _run_assignment(job, assigned)
        assigned = job.report()


def _run_assignment(job: Job, assigned: CaseRange) -> None:
    for start in range(assigned.start, assigned.stop, BATCH_SIZE):
        if not job.working_testers():
            return  # what is left goes back to the manager
        _run_round(job, assigned, range(start, min(start + BATCH_SIZE, assigned.stop)))
    job.manager.left = None


def _run_round(job: Job, assigned: CaseRange, indices: range) -> None:
    """Draw the cases at these indices, and test each on every target.

    Targets take turns at having a case drawn to suit them, and that target gets the case first. After each test,
    `left` says exactly what remains, down to the target. So no test is lost or counted twice if the job ends here.
    """
    testers = job.working_testers()
    numbers = map(job.plan.number, indices)
    cases = [job.draw(testers[number % len(testers)], number) for number in numbers]
    for tester in testers:
        job.run_ahead(tester, [case for case in cases if case])
    for index, case in zip(indices, cases):
        if case is None:
            continue
        first_turn = assigned.offered if index == assigned.start else 0
        for turn in range(first_turn, len(testers)):
            job.test(testers[(case.number + turn) % len(testers)], case, is_first=turn == 0)
            if turn + 1 < len(testers):
                left = CaseRange(index, assigned.stop, offered=turn + 1)
            else:
                left = CaseRange(index + 1, assigned.stop)
            job.manager.left = left
            if job.manager.is_report_due and left.start < left.stop:
                job.report()
