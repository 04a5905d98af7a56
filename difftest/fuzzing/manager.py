"""The parent of a fuzzing run. It hands out cases, stores findings and adds up."""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, wait

from msgspec.structs import replace

from difftest.fuzzing.checkpoints import Checkpoint
from difftest.fuzzing.local_jobs import Crew, Post
from difftest.fuzzing.plan import Plan
from difftest.fuzzing.protocol import Call, Order, Report
from difftest.fuzzing.schedule import Schedule
from difftest.ops import OPERATORS
from difftest.results.errors import Stopped, TargetUnavailable, UsageError
from difftest.runs.stats import RunStats
from difftest.runs.summary import Moment, Summary
from difftest.store import entries
from difftest.store.finding import Signature
from difftest.store.findings import FindingStore
from difftest.triage.former_ids import FormerIds
from difftest.triage.registry import FindingRegistry

_UPDATE_SECONDS = 0.25
_SAVE_SECONDS, _SAVE_LESSONS_SECONDS = 2.0, 60.0
_GRACE_SECONDS = 15.0
"""A job that has not ended so long after it was asked to is given up."""


def fuzz(plan: Plan, crew: Crew, checkpoint: Checkpoint, on_progress: Callable[[RunStats, float], None]) -> Summary:
    """Goes on from the checkpoint. A signal to end, or a full disk, ends the run early, with all that it has found."""
    run = _Run(plan, crew, checkpoint)
    with _on_signals(run.interrupt):
        try:
            run.collect(on_progress)
        finally:
            run.dismiss()
        return run.conclude()


@contextmanager
def _on_signals(handler: Callable[..., None]) -> Iterator[None]:
    hangup = [signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) != signal.SIG_IGN)  # which nohup asks for
    previous = {number: signal.signal(number, handler) for number in (signal.SIGINT, signal.SIGTERM, *hangup)}
    try:
        yield
    finally:
        for number, old in previous.items():
            signal.signal(number, old)


class _Run:
    def __init__(self, plan: Plan, crew: Crew, checkpoint: Checkpoint) -> None:
        self._plan, self._crew, self._checkpoint = plan, crew, checkpoint
        self._store = FindingStore(plan.out)
        self._desk = FindingRegistry(self._store, plan.most_findings)
        self._schedule = Schedule(plan.share, checkpoint.position, checkpoint.lessons)
        self._stats = RunStats.empty(choice.target.name for choice in plan.targets)
        self._stats.baseline = plan.baseline
        self._stats.add(checkpoint.stats)
        for signature, finding in self._stats.filed.items():
            if finding.reduced or finding.rate or not plan.reduce:
                self._desk.claim(signature, rough=False)
        self._timeline = [*checkpoint.position.timeline] or [(0.0, 0, 0, 0)]
        self._posts: dict[Connection, Post] = {}
        self._waiting: list[Post] = []
        self._claims: dict[Post, list[Signature]] = {}
        self._released: dict[Post, list[Signature]] = {}
        self._interrupted, self._failure, self._stopped = False, "", float("inf")
        self._updated = self._saved = self._saved_lessons = self._elapsed
        self._has_news = self._deserted = False

    @property
    def _elapsed(self) -> float:
        return time.monotonic() - self._plan.started

    def interrupt(self, *_: object) -> None:
        self._interrupted = True

    def collect(self, on_progress: Callable[[RunStats, float], None]) -> None:
        while self._has_jobs() and self._elapsed < self._stopped + _GRACE_SECONDS:
            for connection in wait(list(self._posts), _UPDATE_SECONDS):
                assert isinstance(connection, Connection)
                self._receive(self._posts[connection])
            if self._is_over() and self._stopped > self._elapsed:
                self._stopped = self._elapsed
                for post in self._posts.values():
                    post.stop()
            self._give_orders()
            if self._has_news or self._elapsed > self._updated + _UPDATE_SECONDS:
                self._update(on_progress)

    def _has_jobs(self) -> bool:
        if self._is_over():
            if self._deserted and not self._interrupted:
                self._failure = self._failure or "no machine was left to do the rest"
            return bool(self._posts)
        for post in self._crew.hire():
            self._posts[post.connection], self._claims[post], self._released[post] = post, [], []
            self._schedule.join(post)
            _send(post, self._plan)
        try:
            self._deserted = not self._posts and self._crew.may_grow
            return bool(self._posts) or self._deserted
        except TargetUnavailable as error:
            self._failure = str(error)
            return False

    @property
    def _has_lost_a_target(self) -> bool:
        return any(self._stats.targets[name].error for name in self._plan.required)

    def _is_over(self) -> bool:
        plan, stats = self._plan, self._stats
        return (
            bool(self._interrupted or self._failure or (stats.filed and plan.first_only))
            or self._has_lost_a_target
            or self._schedule.is_done
            or time.monotonic() > plan.deadline
        )

    def _receive(self, post: Post) -> None:
        try:
            message = post.connection.recv()
        except (EOFError, OSError):
            self._part_with(post)
            return
        if isinstance(message, Call):
            _send(post, self._answer(post, message))
            return
        assert isinstance(message, Report)
        self._stats.add(message.stats)
        self._schedule.report(post, message.lessons, message.left)
        self._has_news |= bool(message.stats.filed)
        self._claims[post] = [signature for signature in self._claims[post] if signature not in self._stats.filed]
        if message.last:
            _send(post, None)
        else:
            self._waiting.append(post)

    def _answer(self, post: Post, call: Call) -> object:
        if call.method == "release":
            self._claims[post].remove(call.arguments[0])
            self._release(call.arguments[0])
            return None
        with self._writing():
            answer = getattr(self._desk, call.method)(*call.arguments)
            if call.method == "claim" and answer is None:
                self._claims[post].append(call.arguments[0])
            return answer
        return Stopped()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._failure = self._failure or f"cannot write in {self._plan.out}: {error.strerror}"
        except UsageError as error:
            self._failure = self._failure or str(error)

    def _give_orders(self) -> None:
        """Jobs report often at first, when there is much to learn, and less often the more of them there are."""
        seconds = min(max(0.1, self._elapsed / 20), 1 + len(self._posts) / 8)
        for post in list(self._waiting):
            if self._is_over():
                _send(post, None)
            elif work := self._schedule.work_for(post):
                _send(post, Order(*work, self._elapsed, seconds, self._released[post]))
                self._released[post] = []
            else:
                continue
            self._waiting.remove(post)

    def _part_with(self, post: Post) -> None:
        """Its cases and its claims go to the others."""
        del self._posts[post.connection], self._released[post]
        self._waiting = [other for other in self._waiting if other is not post]
        self._schedule.leave(post)
        for signature in self._claims.pop(post):
            self._release(signature)
        if trouble := post.finish():
            self._stats.harness_errors[trouble] += 1

    def _release(self, signature: Signature) -> None:
        """The next job that meets this failure files it, also one that has been told that it was claimed."""
        self._desk.release(signature)
        for released in self._released.values():
            released.append(signature)

    def dismiss(self) -> None:
        for post in list(self._posts.values()):
            post.stop()
            self._part_with(post)

    def _update(self, on_progress: Callable[[RunStats, float], None]) -> None:
        """A finding is in the checkpoint before it is announced, so that a resumed run reports it too."""
        self._updated = seconds = self._elapsed
        if seconds > 1.03 * self._timeline[-1][0]:
            self._timeline.append(self._moment())
        if self._has_news or seconds > self._saved + _SAVE_SECONDS:
            self._save(with_lessons=seconds > self._saved_lessons + _SAVE_LESSONS_SECONDS)
        self._has_news = False
        on_progress(self._stats, seconds)

    def _moment(self) -> Moment:
        features = sum(len(experience.accepted) for experience in self._schedule.known.values())
        folders = {finding.path for finding in self._stats.filed.values()}
        return round(self._elapsed, 2), self._stats.cases, features, len(folders)

    def _save(self, with_lessons: bool) -> None:
        self._saved = self._elapsed
        position = replace(self._schedule.position(), seconds=self._saved, timeline=self._timeline)
        with self._writing():
            self._checkpoint.save(position, self._stats)
            if with_lessons:
                self._saved_lessons = self._saved
                self._checkpoint.save_lessons(self._schedule.known)

    def conclude(self) -> Summary:
        plan, stats = self._plan, self._stats
        self._schedule.settle()
        for name, experience in self._schedule.known.items():
            target, accepted = stats.targets[name], experience.accepted
            target.features, target.kernels = len(accepted), experience.kernels
            target.operators = {op: accepted[op] for op in OPERATORS if op in accepted}
        for finding in stats.findings:
            with self._writing():
                self._store.count_hits(finding, {self._checkpoint.name: finding.hits})
        cases_left = plan.cases and not self._schedule.is_done
        resumable = bool(stats.cases and (self._interrupted or self._failure or self._has_lost_a_target or cases_left))
        if resumable:
            self._save(with_lessons=True)
        else:
            self._checkpoint.discard()
        workspace = plan.targets[0].target.workspace
        stats.known, damaged = entries.known(workspace, stats.findings, FormerIds(workspace).is_stored_as)
        return Summary(
            stats,
            self._elapsed,
            plan.required,
            plan.seed,
            self._interrupted,
            [*(f"damaged in the corpus: {message}" for message in damaged), *self._crew.notes],
            timeline=[*self._timeline, self._moment()],
            failure=self._failure,
            resumable=resumable,
        )


def _send(post: Post, message: object) -> None:
    with suppress(OSError):  # the job has died, which reading from it will show
        post.connection.send(message)
