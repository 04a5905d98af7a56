"""Reads the values in a finding's folder, for when its case cannot be made to fail again."""

import io
from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from difftest.explain.evidence import Evidence
from difftest.explain.search import can_explain
from difftest.graph import Values
from difftest.oracle.verdict import Bounds
from difftest.results.errors import UsageError
from difftest.store.findings import StoredFinding
from difftest.store.folders import read


def stored_evidence(stored: StoredFinding) -> Evidence | None:
    """What the target gave for the case's last sample, with its bounds. None if the folder lacks usable ones."""
    folder, case = Path(stored.finding.path), stored.case.sample(stored.case.samples - 1)
    if can_explain(case):
        with suppress(UsageError, KeyError, ValueError, BadZipFile):
            actual, ends = _arrays(folder / "actual.npz"), _arrays(folder / "bounds.npz")
            bounds = {name: Bounds(ends[f"{name}.lo"], ends[f"{name}.hi"]) for name in actual}
            shapes = {name: (1, *case.graph.tensors[name].shape) for name in actual}
            if all(
                each.shape == shapes[name]
                for name in actual
                for each in (actual[name], bounds[name].lo, bounds[name].hi)
            ):
                return Evidence(case, actual, bounds)
    return None


def _arrays(path: Path) -> Values:
    with np.load(io.BytesIO(read(path))) as archive:
        return {name: archive[name][None] for name in archive.files}
