"""Releases come from the index that pip uses, whatever the workspace tells uv. The index here is a folder."""

import os

import pytest

from difftest.adapters import releases
from difftest.results.errors import TargetUnavailable
from tests.support.wheels import write_wheel


@pytest.fixture
def index(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    for version in ("1.0", "2.0"):
        write_wheel(tmp_path / "wheels", version, "", "runtime", "runtime.py")
    write_wheel(tmp_path / "wheels", "2.0", "", "numpy", "numpy.py")
    (tmp_path / "pip.conf").write_text("[global]\nno-index = yes\n[install]\nfind_links =\n    wheels\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.setenv("DIFFTEST_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.chdir(tmp_path)


def test_the_workspace_cannot_override_a_release(tmp_path, index):
    (tmp_path / "pyproject.toml").write_text('[tool.uv]\noverride-dependencies = ["runtime==2.0"]')
    assert list(releases.published("runtime")) == ["1.0", "2.0"]
    python = releases.environment("runtime", "1.0", (), tmp_path)
    assert [path.name for path in python.parents[1].rglob("runtime-*.dist-info")] == ["runtime-1.0.dist-info"]


def test_an_override_of_the_users_own_is_named(tmp_path, index, monkeypatch):
    (tmp_path / "override.txt").write_text("runtime==2.0")
    monkeypatch.setenv("UV_OVERRIDE", str(tmp_path / "override.txt"))
    with pytest.raises(TargetUnavailable, match="UV_OVERRIDE"):
        releases.published("runtime")
    with pytest.raises(TargetUnavailable, match="another version"):
        releases.environment("runtime", "1.0", (), tmp_path)
    assert not releases.is_installed("runtime", "1.0", tmp_path)


def test_pips_index_url_is_used(tmp_path, index, monkeypatch):
    wheel = write_wheel(tmp_path / "simple/runtime", "3.0", "", "runtime", "runtime.py")
    wheel.with_name("index.html").write_text(f'<a href="{wheel.name}">{wheel.name}</a>')
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_INDEX_URL", (tmp_path / "simple").as_uri())
    assert list(releases.published("runtime")) == ["3.0"]
