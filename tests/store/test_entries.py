"""The words for results in expected.toml."""

import tomllib

import pytest

from difftest.results.errors import UsageError
from difftest.results.status import Status
from difftest.store import entries
from difftest.store.observation import Observation
from tests.support.graphs import small_network


def test_a_pass_is_stored_and_printed_as_pass(tmp_path):
    folder, passed = tmp_path / "entry", Observation(Status.PASSED, "1")
    entries.create(folder, None, small_network(), {}, {"ort": passed})
    text = (folder / entries.EXPECTED).read_text()
    assert tomllib.loads(text)["expect"] == [{"target": "ort", "result": "pass"}] and str(passed) == "pass"
    assert entries.load(folder).expected.of("ort", "1").result == Status.PASSED

    (folder / entries.EXPECTED).write_text(text.replace('"pass"', '"passed"'))
    with pytest.raises(UsageError, match="Did you mean 'pass'"):
        entries.load(folder)
