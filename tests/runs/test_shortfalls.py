"""What `merge` and `report` say of runs that fell short."""

import os
from contextlib import closing

import pytest

from difftest.fuzzing import checkpoints
from difftest.fuzzing.run_state import Options
from difftest.runs import records
from tests.support.merging import GOOD, merged, pages

IDLE = GOOD | {"passed": 0, "unsupported": 5}
MISSING = "39 of the 40 cases came back without a result"


@pytest.mark.parametrize(
    ("command", "changes", "code", "words"),
    [
        ("fuzz", {"interrupted": True}, 3, "was interrupted"),
        ("fuzz", {"unfiled": 7}, 1, "7 failures got no folder"),
        ("fuzz", {"harness_errors": 2}, 3, "itself failed on 2"),
        ("fuzz", {"failure": "cannot write in /srv/night/out: full"}, 3, "cannot write in /.../out"),
        ("fuzz", {"targets": {"a": GOOD | {"unconfirmed": 4}}}, 0, "4 unconfirmed alarms"),
        ("fuzz", {"targets": {"a": GOOD, "b": IDLE}, "required": ["b"]}, 3, "b judged nothing"),
        ("fuzz", {"targets": {"a": GOOD, "b": IDLE}}, 0, "b judged nothing"),
        ("fuzz", {"targets": {"a": GOOD, "b": IDLE}, "baseline": "a"}, 3, "b judged nothing"),
        ("fuzz", {"targets": {"a": GOOD | {"failed": 2}}}, 1, "a failed on 2 cases"),
        ("fuzz", {"findings": [{"id": "gone", "standing": "new"}]}, 1, "without a folder here: 1"),
        ("fuzz", {"shard": [1, 2]}, 3, "shard 2/2 is missing"),
        ("check", {"notes": [MISSING]}, 3, MISSING),
        ("check", {"seed": None, "targets": {"a": IDLE}}, 3, "a gave no verdict"),
        ("check", {"seed": None, "targets": {"a": GOOD, "b": IDLE}, "without_verdict": ["b"]}, 3, "b gave no verdict"),
        ("check", {"seed": None, "problems": [{"severity": "error"}]}, 3, "invalid model"),
        ("check", {"seed": None, "exit_code": 3}, 3, "exited with status 3"),
        ("check", {"seed": None, "exit_code": 1}, 1, "exited with status 1"),
    ],
)
def test_what_a_run_left_undone_shows_beside_a_good_run(workspace, command, changes, code, words):
    whole = {"cases": 5, "seed": 1, "targets": {"a": GOOD}}
    records.record(workspace.path / "good", "fuzz", whole)
    assert (merged(workspace, "good", out="clean").exit_code, "cut short" in pages(workspace, "clean")[1]) == (0, False)
    records.record(workspace.path / "short", command, whole | changes)
    for result in (merged(workspace, "good", "short"), merged(workspace, "all", out="again")):
        assert result.exit_code == code and words in " ".join(result.gaps + result.notes)
    assert all(words in page for page in pages(workspace))


@pytest.mark.parametrize("damaged", [False, True])
def test_a_killed_run_shows_until_it_is_finished(workspace, damaged):
    with closing(checkpoints.begin(workspace.path / "shard", Options(seed=1))) as checkpoint:
        if damaged:
            os.truncate(next(workspace.path.glob("shard/checkpoints/*/state.json")), 9)
    assert merged(workspace, "shard").exit_code == 3
    assert all("was killed" in page for name in ("shard", "all") for page in pages(workspace, name))
    records.record(workspace.path / "shard", "fuzz", {"cases": 5, "targets": {"a": GOOD}}, name=checkpoint.name)
    assert merged(workspace, "shard").exit_code == 0 and "was killed" not in pages(workspace)[1]
