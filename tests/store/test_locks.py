"""Runs that write to one folder at the same time."""

import json
import threading

import pytest

from difftest.store import findings
from difftest.store.locks import lock_folder
from tests.support.processes import FUZZ, counts


def test_a_lock_has_one_holder_at_a_time_and_leaves_no_file(tmp_path):
    (folder := tmp_path / "findings").mkdir(mode=0o555)
    order = []

    def second_holder():
        with lock_folder(folder):
            order.append("second")

    with lock_folder(folder):
        with pytest.raises(BlockingIOError), lock_folder(folder, wait=False):
            pass
        waiting = threading.Thread(target=second_holder)
        waiting.start()
        waiting.join(0.05)
        order.append("first")
        assert list(tmp_path.rglob("*")) == [folder]
    waiting.join()
    assert order == ["first", "second"]


def test_two_runs_share_a_folder(workspace):
    workspace.chip("pad-with-zero")
    started = [workspace.start(*FUZZ, "--cases=80", "--jobs=1", "--json") for _ in range(2)]
    first, second = (json.loads(process.communicate(timeout=120)[0]) for process in started)
    stored = {folder.name: findings.load(folder).finding.hits for folder in workspace.path.glob("reports/findings/*")}
    assert stored == {finding["id"]: 2 * finding["hits"] for finding in first["findings"]} != {}
    assert counts(first) == counts(second)
