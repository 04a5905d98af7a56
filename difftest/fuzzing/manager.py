"""The manager of a fuzzing run. It hands out cases to the jobs, stores their findings and adds up their counts."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from difftest.bugs.bug import bugs_of
from difftest.bugs.clues import stated_clues
from difftest.bugs.grouping import group_and_store
from difftest.fuzzing.checkpoints import Checkpoint
from difftest.fuzzing.claims import Claims
from difftest.fuzzing.job_pool import JobHandle, JobPool
from difftest.fuzzing.plan import Plan
from difftest.fuzzing.protocol import Assignment, RegistryRequest, Report
from difftest.fuzzing.recorder import Recorder
from difftest.fuzzing.schedule import Schedule
from difftest.fuzzing.signals import Interrupt, catch_interrupts
from difftest.ops import OPERATORS
from difftest.results.errors import Stopped, TargetUnavailable, UsageError
from difftest.runs.stats import RunStats
from difftest.runs.summary import Summary
from difftest.store.findings import FindingStore
from difftest.triage.registry import FindingRegistry

_UPDATE_SECONDS = 0.25
"""How often the manager shows its progress and looks for an interrupt, even if no job speaks."""

_GRACE_SECONDS = 15.0
"""How long the manager waits for its jobs after it has asked them to end."""

OnProgress = Callable[[RunStats, float], None]
"""Called again and again with the run's statistics and the seconds that it has taken."""


def fuzz(plan: Plan, pool: JobPool, checkpoint: Checkpoint, on_progress: OnProgress) -> Summary:
    """Carry out a plan with the pool's jobs, going on from the checkpoint.

    A signal to end, or a full disk, ends the run early. The summary then has all that was found so far.
    """
    with catch_interrupts() as interrupt:
        manager = Manager(plan, pool, checkpoint, interrupt)
        try:
            manager.run(on_progress)
        finally:
            manager.end_jobs()
        return manager.conclude()


class Manager:
    """The event loop of a fuzzing run. It alone writes to the output folder, so jobs may be on other machines."""

    def __init__(self, plan: Plan, pool: JobPool, checkpoint: Checkpoint, interrupt: Interrupt) -> None:
        self._plan = plan
        self._pool = pool
        self._checkpoint = checkpoint
        self._interrupt = interrupt
        self._store = FindingStore(plan.out)
        self._schedule = Schedule(plan.share, checkpoint.position, checkpoint.feedback)
        self._stats = RunStats.empty(choice.target.name for choice in plan.targets)
        self._stats.baseline = plan.baseline
        self._stats.add(checkpoint.stats)
        self._claims = Claims(self._resumed_registry())
        self._recorder = Recorder(checkpoint, self._schedule, self._stats, self._elapsed)

        self._jobs: list[JobHandle] = []
        self._idle: list[JobHandle] = []  # those that have reported, and wait for an assignment
        self._is_waiting_for_jobs = False
        self._has_new_finding = False
        self._failure = ""  # what ended the run early, such as a full disk

    def _resumed_registry(self) -> FindingRegistry:
        """A registry in which the failures of the checkpoint are claimed, except those that are still to be reduced."""
        registry = FindingRegistry(self._store, self._plan.max_findings)
        for signature, finding in self._stats.filed.items():
            if finding.reduced or finding.rate or not self._plan.reduce:
                registry.claim(signature, provisional=False)
                registry.publish(signature, finding.clues or stated_clues(finding))
        return registry

    @property
    def _elapsed(self) -> float:
        return time.monotonic() - self._plan.started

    @property
    def _has_lost_a_target(self) -> bool:
        """Whether a target that the user named cannot run."""
        return any(self._stats.targets[name].error for name in self._plan.required)

    def _is_over(self) -> bool:
        """Whether the run hands out no more cases."""
        return (
            self._interrupt.received
            or bool(self._failure)
            or (self._plan.first_only and bool(self._stats.filed))
            or self._has_lost_a_target
            or self._schedule.is_done
            or time.monotonic() > self._plan.deadline
        )

    def run(self, on_progress: OnProgress) -> None:
        """Serve the jobs until all have ended, or have had their time to do so."""
        give_up_at: float | None = None
        updated_at = self._elapsed
        while self._keep_jobs_running() and (give_up_at is None or self._elapsed < give_up_at):
            self._receive()
            if give_up_at is None and self._is_over():
                give_up_at = self._elapsed + _GRACE_SECONDS
                for job in self._jobs:
                    job.stop()
            self._assign_cases()
            if self._has_new_finding or self._elapsed > updated_at + _UPDATE_SECONDS:
                updated_at = self._elapsed
                # A finding is in the checkpoint before it is announced, so that a resumed run reports it too.
                with self._writing():
                    self._recorder.update(updated_at, must_save=self._has_new_finding)
                self._has_new_finding = False
                on_progress(self._stats, updated_at)

    def _keep_jobs_running(self) -> bool:
        """Start jobs if there is work and room for them. Return whether there is any job to wait for."""
        if self._is_over():
            if self._is_waiting_for_jobs and not self._interrupt.received:
                self._fail("no machine was left to do the rest")
            return bool(self._jobs)
        for job in self._pool.spawn():
            self._jobs.append(job)
            self._claims.join(job)
            self._schedule.join(job)
            job.send(self._plan)
        try:
            self._is_waiting_for_jobs = not self._jobs and self._pool.may_spawn_later()
        except TargetUnavailable as error:
            self._fail(str(error))
            return False
        return bool(self._jobs) or self._is_waiting_for_jobs

    def _receive(self) -> None:
        for job, message in self._pool.receive(_UPDATE_SECONDS):
            if message is None:
                self._remove(job)
            elif isinstance(message, Report):
                self._take_report(job, message)
            else:
                job.send(self._answer(job, message))

    def _take_report(self, job: JobHandle, report: Report) -> None:
        self._stats.add(report.stats)
        self._schedule.report(job, report.feedback, report.left)
        self._claims.mark_filed(job, self._stats.filed)
        if report.stats.filed:
            self._has_new_finding = True
        if report.is_last:
            job.send(None)
        else:
            self._idle.append(job)

    def _answer(self, job: JobHandle, request: RegistryRequest) -> object:
        with self._writing():
            return self._claims.answer(job, request)
        return Stopped()

    def _assign_cases(self) -> None:
        """Answer the reports of the idle jobs. A job stays idle while the schedule has nothing for it."""
        # Jobs report often at first, when there is much to learn, and less often the more of them there are.
        report_after = min(max(0.1, self._elapsed / 20), 1 + len(self._jobs) / 8)
        for job in list(self._idle):
            if self._is_over():
                job.send(None)
            elif work := self._schedule.work_for(job):
                cases, feedback = work
                job.send(Assignment(cases, feedback, self._elapsed, report_after, self._claims.take_released(job)))
            else:
                continue
            self._idle.remove(job)

    def _remove(self, job: JobHandle) -> None:
        """End a job for good. The cases that it has not done, and its claims, go to the others."""
        self._jobs.remove(job)
        if job in self._idle:
            self._idle.remove(job)
        self._schedule.leave(job)
        self._claims.leave(job)
        if error := job.finish():
            self._stats.harness_errors[error] += 1

    def end_jobs(self) -> None:
        """End the jobs that are still running."""
        for job in list(self._jobs):
            job.stop()
            self._remove(job)

    def _fail(self, cause: str) -> None:
        """End the run. Only the first cause is reported."""
        self._failure = self._failure or cause

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """Make an error in writing to the output folder end the run, with its cause."""
        try:
            yield
        except OSError as error:
            self._fail(f"cannot write in {self._plan.out}: {error.strerror}")
        except UsageError as error:
            self._fail(str(error))

    def conclude(self) -> Summary:
        """Store the findings' final counts, keep the checkpoint if the run can be resumed, and sum the run up."""
        plan, stats = self._plan, self._stats
        self._count_features()
        for finding in stats.findings:
            with self._writing():
                self._store.count_hits(finding, {self._checkpoint.name: finding.hits})
        resumable = stats.cases > 0 and self._was_cut_short()
        if resumable:
            with self._writing():
                self._recorder.save(self._elapsed, with_feedback=True)
        else:
            self._checkpoint.discard()
        findings, trouble = group_and_store(self._store, stats.findings, plan.known)
        if trouble:
            self._fail(trouble)
        return Summary(
            stats,
            seconds=self._elapsed,
            required=plan.required,
            seed=plan.seed,
            interrupted=self._interrupt.received,
            notes=[*(f"damaged in the corpus: {message}" for message in plan.known.damaged), *self._pool.notes],
            bugs=bugs_of(findings, plan.known),
            timeline=self._recorder.timeline(self._elapsed),
            failure=self._failure,
            resumable=resumable,
        )

    def _count_features(self) -> None:
        """Copy from the feedback into the statistics which features, kernels and operators each target has met."""
        self._schedule.merge_feedback()
        for name, feedback in self._schedule.known.items():
            target = self._stats.targets[name]
            target.features = len(feedback.accepted)
            target.kernels = feedback.kernels
            target.operators = {op: feedback.accepted[op] for op in OPERATORS if op in feedback.accepted}

    def _was_cut_short(self) -> bool:
        has_cases_left = bool(self._plan.cases) and not self._schedule.is_done
        return self._interrupt.received or bool(self._failure) or self._has_lost_a_target or has_cases_left
