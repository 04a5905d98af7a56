"""`corpus run`: runs the entries, with one process for each target."""

import multiprocessing
import os
import threading
import time
import traceback
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

from difftest.adapters.selection import available, require_trusted, select
from difftest.bugs.known import KnownBugs
from difftest.commands.corpus.bugs import bugs_in
from difftest.commands.corpus.replay import replay
from difftest.commands.corpus.result import CorpusRun
from difftest.execution.batching import BATCH_SIZE
from difftest.execution.pool import TesterPool
from difftest.execution.prepared import PreparedCase
from difftest.execution.tester import PlannedTest
from difftest.fuzzing.plan import cores
from difftest.results.errors import TargetUnavailable, UsageError, unknown
from difftest.store import entries
from difftest.store.entries import Entry


def _entry_folders(workspace: Path, names: Sequence[str]) -> list[Path]:
    """Return the folders of the entries that are named by name or path. If none is named, return all."""
    known = {folder.name: folder for folder in entries.folders(workspace / "corpus")}
    if not (workspace / "corpus").is_dir():
        raise UsageError("there is no corpus/ here. Start one with `difftest init` or `difftest corpus add FINDING`")
    for name in names:
        if Path(name).name not in known:
            raise UsageError(unknown("entry", Path(name).name, known))
    return [known[name] for name in dict.fromkeys(Path(name).name for name in names) or known]


def run_corpus(
    workspace: Path, names: Sequence[str], targets: Sequence[str], installed: bool = False, recording: bool = False
) -> CorpusRun:
    """Run each entry on the `targets`, or else on those for which it expects a result.

    With `installed`, targets that are not installed are left out. With `recording`, wrong results come with the
    values that their entries are to record.
    """
    started = time.monotonic()
    if targets:
        select(workspace, targets)  # refuses a wrong name before anything runs
    loaded, damaged = entries.load_all(_entry_folders(workspace, names))
    nodes = sum(len(entry.case.graph.nodes) for entry in loaded)
    total = CorpusRun(cases=len(loaded), nodes=nodes, damaged=damaged, named=tuple(targets))
    work: dict[str, list[Entry]] = {}
    for entry in loaded:
        if not (wanted := targets or entry.expected.targets):
            total.damaged.append(f"{entry.folder / entries.EXPECTED}: expects nothing of any target")
        for target in wanted:
            work.setdefault(target, []).append(entry)
    total.left_out = [name for name in work if installed and _is_not_installed(workspace, name)]
    work = {name: own for name, own in work.items() if name not in total.left_out}
    context = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(max(1, min(len(work), 2 * cores())), context, _start_process) as pool:
        for part in pool.map(partial(_on_target, workspace, targets, recording), work, work.values()):
            total.rows += part.rows
            total.harness_errors += part.harness_errors
            total.unavailable |= part.unavailable
    total.rows.sort(key=lambda row: row.entry)
    total.bugs = bugs_in(total.rows, KnownBugs.of_entries(workspace, loaded))
    total.seconds = time.monotonic() - started
    return total


def _start_process() -> None:
    """Prepare a process of the pool. It leaves standard output to the summary, and ends when its parent does."""
    os.dup2(2, 1)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)  # its workers notice, and end too


def _is_not_installed(workspace: Path, name: str) -> bool:
    """Whether a target's runtime is missing, or it names a release that the user has not installed."""
    known = available(workspace)
    try:
        require_trusted(workspace, [name])
    except UsageError:
        return True
    return name in known and known[name].target.missing() is not None


def _on_target(workspace: Path, named: Sequence[str], recording: bool, target: str, work: list[Entry]) -> CorpusRun:
    """Run entries on one target. If difftest itself fails on one, record that and go on."""
    part = CorpusRun()
    with closing(TesterPool(workspace=workspace, named=named)) as testers:
        prepared_cases: list[PreparedCase] = []
        for position, entry in enumerate(work):
            try:
                tester = testers.get(target)
                if not prepared_cases:
                    ahead = work[position : position + (BATCH_SIZE if tester.is_quick else 1)]
                    prepared_cases = [PreparedCase(each.case, each.models) for each in ahead]
                    tester.run_ahead([PlannedTest(prepared) for prepared in prepared_cases])
                part.rows.append(replay(tester, entry, prepared_cases.pop(0), recording))
            except TargetUnavailable as error:
                part.unavailable[target] = str(error)
                break
            except Exception:
                testers.close()
                part.harness_errors.append(f"{traceback.format_exc()}({entry.folder}, on {target})")
    return part
