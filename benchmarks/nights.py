"""Fuzzes several nights in one workspace, accepts every bug after each, and prints the bugs that later ones call new.

    python benchmarks/nights.py FOLDER --targets ort,litert-xnnpack,litert-builtin --cases 3000 --nights 5

Whether a new bug is an old one is for a reader to say: FOLDER keeps the findings and the corpus.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path


def difftest(workspace: Path, *arguments: object) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", "difftest", *map(str, arguments)]
    return subprocess.run(command, cwd=workspace, capture_output=True, text=True)


def night(workspace: Path, seed: int, *options: object) -> dict:
    """Run `fuzz`, and return its JSON."""
    done = difftest(workspace, "fuzz", "--seed", seed, "--json", *options)
    if done.returncode not in (0, 1):
        sys.exit(done.stderr[-3000:])
    return json.loads(done.stdout)


def news(run: dict) -> list[dict]:
    return [bug for bug in run["bugs"] if bug["status"] in ("new", "changed")]


def accept(workspace: Path, run: dict) -> None:
    """Add each new bug to the corpus. One that is intermittent cannot go there, and is marked instead."""
    steady = [bug["id"] for bug in news(run) if bug["rank"] != "intermittent"]
    commands = [("bugs", "mark", bug["id"], "--wontfix") for bug in news(run) if bug["id"] not in steady]
    for command in [*commands, ("corpus", "add", *steady)] if steady else commands:
        if (done := difftest(workspace, *command)).returncode:
            sys.exit(done.stderr[-3000:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--targets", default="ort,litert-xnnpack,litert-builtin")
    parser.add_argument("--cases", type=int, default=3000)
    parser.add_argument("--nights", type=int, default=5)
    parser.add_argument("--seed", type=int, default=1, help="of the first night")
    options = parser.parse_args()
    options.folder.mkdir(exist_ok=True)
    for seed in range(options.seed, options.seed + options.nights):
        run = night(
            options.folder, seed, "--profile", "nightly", "--targets", options.targets, "--cases", options.cases
        )
        found = f"{len(run['findings'])} findings of {len(run['bugs'])} bugs, {len(news(run))} new or changed"
        print(f"seed {seed}: exit {run['exit_code']} after {run['seconds']:.0f} s, with {found}")
        for bug in news(run):
            print(f"    {bug['status']} {bug['id']} {bug['findings'][0]}: {bug['change'] or bug['title']}", flush=True)
        accept(options.folder, run)


if __name__ == "__main__":
    main()
