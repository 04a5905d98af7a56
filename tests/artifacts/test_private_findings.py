"""What is written for a finding can be passed on, and still reproduces for its owner."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from difftest.adapters.registry import define, known_targets
from difftest.adapters.target import Target
from difftest.artifacts.private_settings import HIDDEN, settings_of
from difftest.execution import host
from difftest.execution.prepared import PreparedCase
from difftest.formats import encode
from difftest.graph import Graph
from tests.support.graphs import single

FUZZ = ("fuzz", "--targets=board", "--ops=logistic", "--size=1", "--types=int8", "--profile=ordinary", "--seed=1")
FUZZ += ("--cases=1", "--jobs=1", "--no-reduce")
TALKATIVE = """
if b"Sigmoid" in model:
    raise RuntimeError(f"login {sys.argv[-1]} with {os.environ['FARM_TOKEN']} in {os.getcwd()} fails")
"""


def run(script, **variables):
    command, env = [sys.executable, script], {**os.environ, **variables}
    return subprocess.run(command, cwd=script.parent, env=env, capture_output=True, text=True)


def test_no_file_ticket_or_export_holds_a_secret_or_a_local_path(workspace, tmp_path_factory):
    workspace.board(TALKATIVE)
    command = [sys.executable, str(workspace.path / "board.py"), "{model}", "{inputs}", "{outputs}", "swordfish"]
    workspace.define(
        "board",
        f'adapter = "command"\nformat = "onnx"\ncommand = {json.dumps(command)}\nenv = {{ FARM_TOKEN = "tok-4711" }}\n'
        'log_command = ["sh", "-c", "echo session $FARM_TOKEN in $PWD"]\n'
        'version_command = ["sh", "-c", "echo firmware 3 for $FARM_TOKEN"]',
    )
    (finding,) = workspace.json(*FUZZ, f"--out={workspace.path / 'reports'}")[1]["findings"]
    folder = Path(finding["path"])
    assert finding["message"].endswith("RuntimeError: login … with … in … fails")
    assert (finding["version"], (folder / "board.log").read_text()) == ("firmware 3 for …", "session … in …\n")
    assert 'File "…", line' in (folder / "report.md").read_text()
    for form in ("finding", "pytest", "c"):
        assert workspace.run("export", folder, f"--as={form}", f"--out=exports/{form}").returncode == 0
    assert workspace.run("file", "--command=sh -c 'cat > ticket.json'", "--submit").returncode == 0
    written = [*folder.iterdir(), *workspace.path.glob("exports/*/*.*"), workspace.path / "ticket.json"]
    for word in ("swordfish", "tok-4711", str(workspace.path), sys.prefix):
        assert [path.name for path in written if word.encode() in path.read_bytes()] == []

    assert run(folder / "repro.py").returncode == 1
    away = Path(shutil.copytree(folder, tmp_path_factory.mktemp("away") / "finding"), "repro.py")
    lost = run(away)
    assert lost.returncode == 2 and all(name in lost.stdout for name in ("FARM_TOKEN", "DIFFTEST_WORKSPACE"))
    assert run(away, DIFFTEST_WORKSPACE=str(workspace.path)).returncode == 1
    assert run(away, DIFFTEST_COMMAND=json.dumps(command), FARM_TOKEN="another").returncode == 1


def test_the_settings_that_a_maintainer_needs_stay():
    table = {
        "adapter": "onnxruntime",
        "provider": "Acme",
        "session": {"session.qdqisint8allowed": "1", "ep.context_file_path": "/srv/cache"},
        "provider_options": {"device_type": "NPU", "pin": 123},
        "env": {"ONEDNN_MAX_CPU_ISA": "AVX2", "VERBOSE": "1", "PIN": "123"},
    }
    target = Target("mine", define(table), Path("/srv"), Path("adapters/mine.toml"))
    settings = settings_of(target, single("relu", [1], 0.1, 0.1).graph)
    assert settings.options["provider"] == "Acme"
    assert settings.options["session"] == {"session.qdqisint8allowed": "1", "ep.context_file_path": HIDDEN}
    assert settings.options["provider_options"] == {"device_type": "NPU", "pin": HIDDEN}
    assert settings.environment == {"ONEDNN_MAX_CPU_ISA": "AVX2", "VERBOSE": "1"}
    assert settings.variables_to_find == {"PIN": ("env", "PIN")}


def test_a_built_in_target_hides_nothing(monkeypatch):
    monkeypatch.delenv("TENGINE_LIBRARY", raising=False)
    graph = single("relu", [1], 0.1, 0.1).graph
    for target in known_targets(None).values():
        settings = settings_of(target, graph)
        assert (settings.options, settings.environment) == (target.options_for(graph), target.environment)


def test_escape_bytes_in_a_name_are_spelled_out(workspace):
    graph, name = single("abs", [-3, 5], 0.1, 0.1).graph, "y\x1b[2J\x07"
    tensors = {
        graph.inputs[0]: graph.tensors[graph.inputs[0]],
        name: replace(graph.tensors[graph.outputs[0]], name=name),
    }
    graph = Graph(tensors, (replace(graph.nodes[0], outputs=(name,)),), graph.inputs, (name,), graph.spelling)
    (workspace.path / "model.onnx").write_bytes(encode(graph, "onnx"))
    workspace.board("model = model.replace(b'\\x03Abs', b'\\x03Neg')")
    shown = [workspace.run("check", "model.onnx", "--targets=board").stdout, workspace.run("report").stdout]
    shown.append(workspace.run("verify", "model.onnx", "--csv=reports/a.csv", "--chart=reports/a.svg").stdout)
    (folder,) = workspace.path.glob("reports/findings/*")
    shown.append(run(folder / "repro.py").stdout)
    shown += [path.read_text() for path in (folder / "report.md", folder / "repro.py", *folder.parents[1].glob("*.*"))]
    assert not any("\x1b" in text or "\x07" in text for text in shown)
    assert "y\\x1b[2J\\x07" in (folder / "report.md").read_text()


def test_another_machine_is_read_from_its_answer():
    cores = "".join(
        f"processor\t: {i}\nFeatures\t: fp asimd asimddp\nCPU implementer\t: 0x41\nCPU part\t: {part}\n"
        for i, part in enumerate(("0xd05", "0xd0b"))
    )
    name = "implementer 0x41 part 0xd05 and 0xd0b"
    machine = host.from_answer(f"Welcome!\n{cores}difftest-system: Linux aarch64\n")
    assert machine == host.Machine(f"{name} (asimddp)", f"Linux aarch64, {name}")
    assert host.from_answer("ssh: no route to host") == host.Machine("unknown", "unknown")


def test_a_board_that_ssh_does_not_reach_is_not_called_the_host(workspace):
    workspace.board("if b'Sigmoid' in model: sys.exit(1)")
    (finding,) = workspace.json(*FUZZ)[1]["findings"]
    assert (finding["platform"], finding["cpus"]) == ("unknown", ["unknown"])


def test_a_log_command_that_prints_without_end_is_cut_and_writes_no_file(workspace, tester):
    loud = "test -p /dev/stdout && yes dma stalls"
    settings = f'canary = false\ntimeout = 3\nrecovery = 1\nlog_command = ["sh", "-c", "{loud}"]'
    workspace.board("sys.exit(1)", settings)
    log = tester("board").run_and_judge(PreparedCase(single("relu", [1], 0.1, 0.1))).outcome.board_log
    assert log.startswith("dma stalls\n") and 60_000 < len(log) <= 1 << 16
