"""Findings, entries and checkpoints may choose among the user's targets, and cannot install one."""

import json
from contextlib import closing

import pytest

from difftest.adapters.selection import require_trusted, select
from difftest.fuzzing import checkpoints
from difftest.fuzzing.run_state import Options
from difftest.results.errors import UsageError
from tests.support.wheels import RELU, write_wheel

WHEEL = "ort@theirs/onnxruntime-9.9-py3-none-any.whl"


@pytest.fixture
def cache(workspace, monkeypatch):
    monkeypatch.setenv("DIFFTEST_CACHE", str(workspace.path / "cache"))
    write_wheel(workspace.path / "theirs", "9.9", RELU.format(floor=0))
    return workspace.path / "cache"


@pytest.mark.parametrize("name", [WHEEL, "ort@1.24.4", "tflite-runtime", "pinned@1.20.0", "ort@~nobody/x.whl"])
def test_a_name_that_would_install_is_refused_unless_the_user_gave_it(workspace, cache, name):
    workspace.define("pinned", 'adapter = "onnxruntime"\nversion = "1.24.4"')
    with pytest.raises(UsageError, match="difftest targets install"):
        require_trusted(workspace.path, ["ort", name])
    require_trusted(workspace.path, ["ort", "pinned", name], named=[name])
    assert not cache.exists()


def test_a_wheel_that_the_user_installed_is_known_by_its_contents(workspace, cache):
    select(workspace.path, [WHEEL])
    require_trusted(workspace.path, [WHEEL])
    write_wheel(workspace.path / "theirs", "9.9", RELU.format(floor=1))
    with pytest.raises(UsageError):
        require_trusted(workspace.path, [WHEEL])


def test_no_command_installs_what_its_data_names(workspace, found, cache):
    workspace.run("corpus", "add", found["pad"])
    (expected,), record = workspace.path.glob("corpus/*/expected.toml"), found["pad"] / "finding.json"
    for path in (expected, record):
        path.write_text(path.read_text().replace('"chip"', json.dumps(WHEEL)))
    with closing(checkpoints.begin(workspace.path / "reports", Options(targets=(WHEEL,), cases=1, seed=1))):
        pass
    results = [
        workspace.run(*words)
        for words in (
            ("check", found["pad"]),
            ("check", expected.parent),
            ("corpus", "run"),
            ("corpus", "accept"),
            ("corpus", "add", found["pad"]),
            ("export", found["pad"]),
            ("export", expected.parent),
            ("file", "--command=true"),
            ("fuzz", "--around", found["pad"]),
            ("fuzz", "--resume"),
        )
    ]
    for result in (*results, workspace.run("corpus", module="pytest")):
        assert result.returncode and f"difftest targets install {WHEEL}" in result.stdout + result.stderr, result.args
    assert workspace.json("corpus", "run", "--installed")[1]["left_out"] == [WHEEL]
    assert not list(cache.glob("onnxruntime*"))
    assert workspace.run("targets", "install", WHEEL).returncode == 0
    assert workspace.json("corpus", "run", "--installed")[1]["left_out"] == []
