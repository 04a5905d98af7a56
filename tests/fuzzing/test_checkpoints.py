"""A checkpoint of the first release opens whole, and is saved again under the same keys."""

import json
from contextlib import closing

import pytest

from difftest.fuzzing import checkpoints
from difftest.fuzzing.run_state import CaseRange, Options
from difftest.results.status import Standing
from difftest.runs.records import TargetRecord
from difftest.store.finding import Mention

ID = "chip-mismatch-pad-43771f73"
TARGET = {
    "version": "0.1.0",
    "counts": {"passed": 1, "failed": 2, "unsupported": 1, "undecided": 3, "unconfirmed": 2, "down": 1},
    "declined": {"no such kernel": 1},
    "on_cpu": {"pad": 1},
}
SIGNATURE = {
    "target": "chip",
    "kind": "mismatch",
    "title": "",
    "ops": ["pad"],
    "needs": [],
    "habit": "truncates",
    "guilty": "",
    "differs": False,
    "in_full": False,
}
FINDING = {
    "id": ID,
    "target": "chip",
    "kind": "mismatch",
    "ops": ["pad"],
    "max_error": 11,
    "reduced": True,
    "path": f"moved/findings/{ID}",
    "node": "t1",
    "message": "wrong result",
    "title": "",
    "stage": "run",
    "version": "0.1.0",
    "platform": "Linux x86_64",
    "origin": "case 1 of seed 1, which had 6 nodes",
    "notes": [],
    "standing": "new",
}
STATE = {
    "version": 1,
    "options": {"targets": ["chip"], "cases": 300, "seed": 1, "profile": "ordinary"},
    "position": {"next": 8, "left": [[7, 8, 0]], "seconds": 2.5, "timeline": [[0.0, 0, 0, 0]]},
    "cases": 7,
    "nodes": 9,
    "targets": {"chip": TARGET},
    "failures": [{"signature": SIGNATURE | {"remedies": []}, "hits": 2, "cpus": ["A CPU"], "finding": FINDING}],
    "harness_errors": {},
}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "findings" / ID).mkdir(parents=True)
    (folder := tmp_path / "checkpoints/1-fuzz").mkdir(parents=True)
    (folder / "state.json").write_text(json.dumps(STATE))
    (folder / "lessons.json").write_text('{"chip": {"seen": {"pad": 2}}}')
    return folder


def test_a_released_checkpoint_is_resumed_and_saved_whole(tmp_path, folder):
    with closing(checkpoints.latest(tmp_path, Options(), pytest.fail)) as checkpoint:
        assert checkpoints.latest(tmp_path, Options(), pytest.fail) is None  # it is locked
        (finding,) = checkpoint.stats.findings
        assert (finding.hits, finding.path) == (2, str(tmp_path / "findings" / ID))
        assert checkpoint.position.left == [CaseRange(7, 8)] and checkpoint.feedback["chip"].seen == {"pad": 2}
        checkpoint.stats.targets["chip"].error = "is not saved, so that a resumed run tries the target again"
        checkpoint.save(checkpoint.position, checkpoint.stats)
    saved = json.loads((folder / "state.json").read_text())
    (failure,) = saved["failures"]
    assert saved == STATE | {"targets": {"chip": TARGET | {"excused": {}}}, "failures": [failure]}
    assert (
        failure["signature"].items() >= SIGNATURE.items()
        and failure["finding"].items() >= (FINDING | {"path": finding.path}).items()
    )


def test_a_released_checkpoint_gives_the_record_of_a_killed_run(tmp_path, folder):
    records, damaged = checkpoints.with_killed_runs(tmp_path)
    run = records[folder.name]
    assert (run.killed, run.cases, run.seed, damaged) == (True, 7, 1, [])
    assert run.targets == {"chip": TargetRecord("0.1.0", 1, 2, 1, 3, unconfirmed=2, down=1)}
    assert run.findings == [Mention(ID, Standing.NEW, "chip", "mismatch", "0.1.0")]
