"""Records a run's progress while it goes on: a timeline for the report, and checkpoints for `--resume`."""

from msgspec.structs import replace

from difftest.fuzzing.checkpoints import Checkpoint
from difftest.fuzzing.schedule import Schedule
from difftest.runs.stats import RunStats
from difftest.runs.summary import Moment

_SAVE_COUNTS_SECONDS = 2.0
_SAVE_FEEDBACK_SECONDS = 60.0

_TIMELINE_GROWTH = 1.03
"""Each point of the timeline is at least this many times later than the last, so a long run has few of them."""


class Recorder:
    """Watches the manager's `schedule` and `stats`. Each `elapsed` is the seconds that the run has taken so far.

    The methods that save raise OSError if the checkpoint cannot be written.
    """

    def __init__(self, checkpoint: Checkpoint, schedule: Schedule, stats: RunStats, elapsed: float) -> None:
        self._checkpoint = checkpoint
        self._schedule = schedule
        self._stats = stats
        self._timeline = [*checkpoint.position.timeline] or [(0.0, 0, 0, 0)]
        self._counts_saved_at = self._feedback_saved_at = elapsed

    def update(self, elapsed: float, must_save: bool) -> None:
        """Extend the timeline and save the checkpoint, each if it is due."""
        if elapsed > _TIMELINE_GROWTH * self._timeline[-1][0]:
            self._timeline.append(self._moment(elapsed))
        if must_save or elapsed > self._counts_saved_at + _SAVE_COUNTS_SECONDS:
            self.save(elapsed, with_feedback=elapsed > self._feedback_saved_at + _SAVE_FEEDBACK_SECONDS)

    def save(self, elapsed: float, with_feedback: bool) -> None:
        self._counts_saved_at = elapsed
        position = replace(self._schedule.position(), seconds=elapsed, timeline=self._timeline)
        self._checkpoint.save(position, self._stats)
        if with_feedback:
            self._feedback_saved_at = elapsed
            self._checkpoint.save_feedback(self._schedule.known)

    def timeline(self, elapsed: float) -> list[Moment]:
        """The run's timeline, with a last point for now."""
        return [*self._timeline, self._moment(elapsed)]

    def _moment(self, elapsed: float) -> Moment:
        features = sum(len(feedback.accepted) for feedback in self._schedule.known.values())
        folders = {finding.path for finding in self._stats.filed.values()}
        return round(elapsed, 2), self._stats.cases, features, len(folders)
