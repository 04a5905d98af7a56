"""These download releases from the package index, once."""

import sys

import pytest

from tests.support.graphs import single
from tests.support.models import save


def test_a_release_gets_its_own_environment(workspace):
    save(workspace.path / "m.tflite", single("logistic", [1, -20, 90], 0.05, 1 / 256, -128))
    code, result = workspace.json("check", "m.tflite", "--targets", "ort-noopt@1.24.4")
    assert (code, result["targets"]["ort-noopt@1.24.4"]["version"]) == (0, "1.24.4")


def test_tflite_runtime_needs_no_set_up(workspace):
    result = workspace.run("fuzz", "--targets", "tflite-runtime", "--ops", "logistic", "--cases", 5, "--seed", 1)
    if "needs Python" in result.stderr:
        pytest.skip(result.stderr)
    assert result.returncode == 0 and "2.14.0" in result.stdout


def test_a_release_that_does_not_exist_is_bad_usage(workspace):
    result = workspace.run("fuzz", "--targets", "ort@0.0.99")
    assert result.returncode == 2 and "onnxruntime==0.0.99" in result.stderr


def test_a_target_can_name_its_python(workspace):
    wrapper = workspace.path / "python"
    wrapper.write_text(f'#!/bin/sh\ntouch "{workspace.path}/used"\nexec "{sys.executable}" "$@"\n')
    wrapper.chmod(0o755)
    workspace.define("mine", 'adapter = "litert"\npython = "./python"')
    assert workspace.run("fuzz", "--targets", "mine", "--ops", "relu", "--cases", 2, "--seed", 1).returncode == 0
    assert (workspace.path / "used").exists()
