"""Replays a finding's folder."""

import time
from collections.abc import Sequence
from pathlib import Path

from difftest.campaign.bench import Bench, Subject
from difftest.campaign.ledger import Ledger
from difftest.campaign.pipeline import process
from difftest.campaign.plan import ALLOWANCE
from difftest.campaign.selection import select
from difftest.campaign.triage import Triage
from difftest.corpus import findings
from difftest.corpus.findings import FindingStore
from difftest.results.tally import Summary, Tally


def check(folder: Path, names: Sequence[str], workspace: Path, out: Path) -> Summary:
    """On the finding's own target, unless `names` says otherwise. A failure that is new gets a folder in `out`."""
    started = time.monotonic()
    stored = findings.load(folder)
    selected = select(workspace, names or [stored.finding.target])
    tally = Tally.empty(choice.target.name for choice in selected)
    tally.cases, tally.nodes = 1, len(stored.case.graph.nodes)
    triage = Triage(FindingStore(out), tally, Ledger().claim, lambda: False, ALLOWANCE, replayed=stored.finding)
    subject = Subject(stored.case, stored.models)
    for choice in selected:
        bench = Bench(choice)
        try:
            process(bench, subject, triage, f"the case of {stored.finding.id}", by_layers=True)
        finally:
            bench.supervisor.close()
    return Summary(tally, time.monotonic() - started, tuple(tally.targets))
