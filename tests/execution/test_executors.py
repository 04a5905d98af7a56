"""The wrappers around an executor, on a stand-in that records what reaches it."""

import pytest

from difftest.adapters.outcome import Outcome
from difftest.execution.batching import BatchingExecutor
from difftest.execution.executor import Request
from difftest.execution.health import DownLimitExecutor
from difftest.execution.prepared import PreparedCase
from difftest.execution.result import RunResult
from difftest.results.errors import TargetUnavailable
from difftest.results.status import Kind, Status
from tests.support.graphs import single


class Recording:
    def __init__(self, *statuses):
        self.statuses, self.batches = list(statuses), []

    def run(self, requests):
        self.batches.append(len(requests))
        return [RunResult(each.prepared, Outcome(self.statuses.pop(0))) for each in requests]


def relu():
    return PreparedCase(single("relu", [1], 0.1, 0.1))


def test_a_result_that_was_run_ahead_is_handed_out_once():
    inner, first, second = (
        Recording(*[Status.RAN] * 3),
        Request(relu(), batchable=True),
        Request(relu(), batchable=True),
    )
    batching = BatchingExecutor(inner)
    ahead = batching.run_ahead([first, second])
    assert batching.run([second, first]) == ahead[::-1] and inner.batches == [2]
    assert batching.run([first]) != ahead[:1] and inner.batches == [2, 1]


def test_a_rerun_neither_gets_nor_uses_up_the_failure_that_a_batch_has_seen():
    inner, own = Recording(Kind.CRASH, Status.RAN), Request(relu(), batchable=True)
    batching = BatchingExecutor(inner)
    batching.run_ahead([own])
    assert [result.kind for result in batching.run([Request(own.prepared), own])] == [None, Kind.CRASH]


def test_a_target_is_given_up_only_when_it_is_down_five_times_in_a_row():
    limited = DownLimitExecutor(Recording(*[Status.DOWN] * 4, Status.RAN, *[Status.DOWN] * 5))
    assert len(limited.run([Request(relu())] * 9)) == 9
    with pytest.raises(TargetUnavailable, match="stays down"):
        limited.run([Request(relu())])
