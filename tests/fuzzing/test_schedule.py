"""Each case is done once, whatever becomes of the jobs."""

import pickle
from collections import Counter
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from difftest.fuzzing.feedback import Feedback
from difftest.fuzzing.plan import Plan
from difftest.fuzzing.run_state import CaseRange, Position
from difftest.fuzzing.schedule import Schedule, epoch_of


@given(st.integers(1, 3000), st.integers(1, 9))
def test_shards_share_out_all_cases(cases, count):
    plans = [Plan([], (), 0, cases, None, 0, None, True, Path(), shard=(i + 1, count)) for i in range(count)]
    assert sorted(plan.number(index) for plan in plans for index in range(plan.share)) == list(range(cases))
    assert max(plan.share for plan in plans) - min(plan.share for plan in plans) <= max(1, cases / count / 8)


@given(st.integers(1, 150), st.integers(1, 4), st.randoms(use_true_random=True), st.booleans())
def test_a_case_is_done_once_and_with_the_feedback_of_all_but_the_last_two_epochs(cases, jobs, rng, losses):
    schedule, known, done = Schedule(cases, Position(), {}), {}, []
    while not schedule.is_done:
        while len(known) < jobs:
            known[job := object()] = Counter()
            schedule.join(job)
        job = rng.choice(list(known))
        if not (work := schedule.work_for(job)):
            continue
        (start, stop, _), feedback = work
        for each in map(pickle.loads, feedback):
            known[job].update(each["t"].seen if "t" in each else ())
        due = Counter(index for index in range(cases) if epoch_of(index) <= epoch_of(start) - 2)
        assert known[job] >= due if losses else known[job] == due
        assert max(known[job].values(), default=1) == 1
        if losses and rng.random() < 0.2:
            schedule.leave(job)
            del known[job]
            continue
        reached = rng.randint(start, stop)
        done += range(start, reached)
        schedule.report(job, pickle.dumps({"t": Feedback(Counter(range(start, reached)))}), CaseRange(reached, stop))
    assert sorted(done) == list(range(cases))
