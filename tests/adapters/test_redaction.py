"""Secrets and local paths are removed from text, and what a maintainer needs stays."""

from pathlib import Path

import pytest

from difftest.adapters.redaction import redacted
from difftest.adapters.registry import define
from difftest.adapters.target import Target
from difftest.adapters.titles import scrub

WORKSPACE = Path("/srv/acme lab/bench")
BOARD = {
    "adapter": "command",
    "format": "tflite",
    "command": ["run", "--password", "swordfish", "--key=k3y/Value", "-pHUNTER", "{outputs}"],
    "reset_command": ["sh", "-c", "curl --user marlin https://ops:letmein@pdu.lan/cycle and wait"],
    "version_command": ["echo", "firmware 1.2.3"],
    "ssh": ["-i", "/keys/lab", "alice@rack7"],
    "env": {"TOKEN": "two words\\here", "LEVEL": "1", "ONEDNN_MAX_CPU_ISA": "AVX2"},
}


def target(table):
    return Target("mine", define(table), WORKSPACE, Path("adapters/mine.toml"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("argv: --password swordfish --key=k3y/Value", "argv: --password … …"),
        ("bad key k3y%2FValue, or HUNTER", "bad key …, or …"),
        ("alice cannot reach rack7 with /keys/lab", "… cannot reach … with …"),
        ("marlin and letmein wait", "… and … wait"),
        ("{'TOKEN': 'two words\\\\here'}", "{'TOKEN': '…'}"),
        ("exit status 1 on AVX2, firmware 1.2.3", "exit status 1 on AVX2, firmware 1.2.3"),
    ],
)
def test_a_boards_secrets_are_blanked(text, expected):
    assert redacted(text, target(BOARD)) == expected


def test_a_providers_options_are_secret_and_its_session_entries_are_not():
    session = {"session.mode": "careful", "ep.license_key": "ABCDEF"}
    table = {"adapter": "onnxruntime", "provider": "Acme", "provider_options": {"pin": 9071}, "session": session}
    assert redacted("Acme careful ABCDEF 9071", target(table)) == "Acme careful … …"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("cannot open /srv/acme lab/bench/models/a.bin: gone", "cannot open /.../a.bin: gone"),
        ("in /home/bob/project/run.py", "in /.../run.py"),
        ("/opt/env/lib/python3.11/site-packages/tvm/relax/a.py:3", "/.../tvm/relax/a.py:3"),
        ('File "/mnt/my disk/run.py", line 3', 'File "/.../run.py", line 3'),
        ("/onnxruntime_src/onnxruntime/core/conv.cc:12", "/onnxruntime_src/onnxruntime/core/conv.cc:12"),
        ("node /model/tmp/Conv failed", "node /model/tmp/Conv failed"),
    ],
)
def test_local_paths_keep_only_their_ends(text, expected):
    assert redacted(text, target(BOARD)) == expected
    assert redacted(expected, target(BOARD)) == expected


def test_an_error_keeps_its_title(tmp_path):
    message = f"cannot map {tmp_path}/model.bin into memory"
    assert redacted(message) == "cannot map /.../model.bin into memory"
    assert scrub(redacted(message)) == scrub(message)
