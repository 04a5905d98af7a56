"""The regression corpus: one folder per case, with case.json and what is expected of it in expected.toml."""

import hashlib
import re
import tomllib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from difftest.formats.defects import DEFECTS, defect_of
from difftest.graph import Case, stored
from difftest.results.errors import UsageError, unknown
from difftest.results.status import Kind
from difftest.store.clues import Clues, as_table
from difftest.store.finding import RANKS, Finding
from difftest.store.folders import (
    as_usage_error,
    files_of,
    models_in,
    read,
    read_case,
    refuse_links,
    replace_file,
    write_whole,
)
from difftest.store.observation import RESULTS, Observation, Result
from difftest.store.wrong_values import RecordedValues

EXPECTED, VERSION = "expected.toml", 1
CUT_SHORT = " ..."
"""The ending of a symptom that was too long to keep whole."""

_GROWTH = 4
"""An older entry does not say on which processor its error was measured, and the size can depend on that."""

IsStoredAs = Callable[[Finding, str, str, Sequence[str]], bool]
"""A test of whether a finding is the same bug as one stored earlier, given that one's id, message and error texts."""


class Expectation(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One [[expect]] row of expected.toml: the result that a target should give.

    `word` is the result as the file spells it. `versions` is a specifier as pip takes it. `error` is the scrubbed text
    of a failure, and without it any text will do. `values` are the wrong values, once for each processor.
    """

    target: str
    word: str = msgspec.field(name="result")
    versions: str | None = None
    error: str | None = None
    values: list[RecordedValues] = []

    def __post_init__(self) -> None:
        if self.word not in RESULTS:
            raise ValueError(unknown("result", self.word, RESULTS))
        SpecifierSet(self.versions or "")  # raises ValueError for a bad specifier

    @property
    def result(self) -> Result:
        return RESULTS[self.word]

    def change_in(self, observed: Observation) -> str:
        """Say how a wrong result differs from the recorded one, or return "" if it does not, or none is recorded.

        Wrong values may depend on the processor. So on one that has no record of its own, any other's will do.
        """
        wrong = observed.wrong
        if not self.values:
            return ""
        if wrong is None:
            return observed.detail
        own = [each for each in self.values if each.cpu == wrong.cpu]
        differences = [wrong.difference_from(each) for each in own or self.values]
        if not all(differences):
            return ""
        return differences[0] if own else f"{differences[0]} on {self.values[0].cpu}"

    def covers(self, target: str, version: str) -> bool:
        """Whether this row applies to the target at this version. A row for NAME also covers NAME@RELEASE."""
        if self.target not in (target, target.partition("@")[0]):
            return False
        try:
            return self.versions is None or SpecifierSet(self.versions).contains(Version(version), prereleases=True)
        except InvalidVersion:
            return False


class Found(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The [found] table of expected.toml: what the finding showed when it was added to the corpus.

    `rank` is one of RANKS, and `guilty` is a setting with which the failure goes away.
    """

    target: str
    release: str
    rank: str
    symptom: str
    guilty: str = ""

    def __post_init__(self) -> None:
        if self.rank not in RANKS:
            raise ValueError(unknown("rank", self.rank, RANKS))


class Expected(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The contents of an entry's expected.toml.

    `finding` and `bug` are the ids of those that it was made from, and by its `clues` later findings are tied to it.
    `model_of` is the digest of the case that the entry's model file belongs to. Entries with the same `cause`, on one
    runtime, are one bug.
    """

    version: int = VERSION
    finding: str = ""
    bug: str = ""
    ticket: str = ""
    cause: str = ""
    model_of: str = ""
    found: Found | None = None
    clues: Clues | None = None
    expect: list[Expectation] = []

    @property
    def targets(self) -> list[str]:
        return list(dict.fromkeys(row.target for row in self.expect))

    @property
    def failures(self) -> list[Expectation]:
        """The rows that expect a failure."""
        return [row for row in self.expect if row.result in tuple(Kind)]

    def change_in(self, row: Expectation, observed: Observation) -> str:
        """Say how a wrong result differs from what a row records, or return "" if it does not.

        An older entry records no values, but only the size of its error. That may not grow by much.
        """
        size = re.fullmatch(r"off by up to (\d+) steps?", self.found.symptom) if self.found else None
        if row.values or not (size and observed.wrong and self.found and self.found.target == row.target):
            return row.change_in(observed)
        if observed.wrong.excess <= _GROWTH * (int(size[1]) + 1):
            return ""
        return f"it is off by {observed.wrong.excess:.4g} steps, and was by {size[1]}"

    def holds(self, finding: Finding, is_stored_as: IsStoredAs) -> bool:
        """Whether the entry was made from this finding, when the finding had a former id."""
        message = ""
        if self.found and not self.found.symptom.endswith(CUT_SHORT):  # part of a message could match another error
            message = self.found.symptom
        titles = [row.error for row in self.expect if row.error and row.target == finding.target]
        return is_stored_as(finding, self.finding, message, titles)

    def of(self, target: str, version: str) -> Expectation | None:
        """The row that applies to the target at this version, if any.

        If several rows match, an exact target name beats a general one, and a row with `versions` beats one without.
        Otherwise the last row counts.
        """
        rows = [row for row in reversed(self.expect) if row.covers(target, version)]
        return max(rows, key=lambda row: (row.target == target, row.versions is not None), default=None)


@dataclass(frozen=True)
class Entry:
    """A corpus entry as read from its folder. `models` has its model file by format, if that still fits the case."""

    folder: Path
    expected: Expected
    case: Case
    models: dict[str, bytes]


def folders(root: Path) -> list[Path]:
    """The entries' folders in a corpus, by name."""
    return sorted(root.glob("[!.]*/"))


def expected_in(folder: Path) -> Expected:
    """Read an entry's expected.toml. Raises UsageError with the cause."""
    refuse_links(folder)
    with as_usage_error(folder / EXPECTED):
        table = tomllib.loads(read(folder / EXPECTED).decode("utf-8-sig"))
        if table.get("version", VERSION) != VERSION:
            raise ValueError(f"has format version {table['version']}, and this difftest reads {VERSION}: upgrade it")
        return msgspec.convert(table, Expected)


def load(folder: Path) -> Entry:
    """Read an entry. Raises UsageError with the cause."""
    expected = expected_in(folder)
    case, contents = read_case(folder)
    models = models_in(contents)
    if models and expected.model_of != _digest(case):
        models = {}
    return Entry(folder, expected, case, models)


def is_entry(folder: Path) -> bool:
    return (folder / EXPECTED).exists()


def as_finding(entry: Entry, target: str | None = None) -> Finding | None:
    """Present the first failure that an entry expects as a finding, or return None if it expects none.

    With a `target`, only that target's failures count. An entry does not record where its case came from, so the
    finding counts as private.
    """
    base = target and target.partition("@")[0]
    rows = [row for row in entry.expected.failures if base in (None, row.target.partition("@")[0])]
    if not rows:
        return None
    row, found = rows[0], entry.expected.found
    _, defect = defect_of(entry.case.graph) or (None, None)
    return Finding(
        id=entry.expected.finding or entry.folder.resolve().name,
        target=row.target,
        kind=Kind(row.result),
        ops=entry.case.graph.ops,
        max_error=None,
        reduced=True,
        path=str(entry.folder),
        node=None,
        message=found.symptom if found else row.error or "",
        title=row.error or "",
        stage="compile" if row.result == Kind.COMPILE_ERROR else "run",
        version=found.release if found else "",
        platform="",
        origin="an entry of the corpus",
        notes=[],
        defect=DEFECTS[defect].meaning if defect else None,
    )


def load_all(chosen: Iterable[Path]) -> tuple[list[Entry], list[str]]:
    """Read the entries in these folders. Return them, and a message for each that cannot be read."""
    entries, damaged = [], []
    for folder in chosen:
        try:
            entries.append(load(folder))
        except UsageError as error:
            damaged.append(str(error))
    return entries, damaged


def create(
    folder: Path,
    finding: Finding | None,
    case: Case,
    models: Mapping[str, bytes],
    seen: Mapping[str, Observation],
    found: Found | None = None,
) -> bool:
    """Write a new entry that expects what was `seen` on each target. Return False if the folder exists already.

    `models` are the model files to keep: those that an export of the case would not give.
    """
    import tomlkit

    header: dict[str, Any] = {"version": VERSION, "finding": "", "bug": "", "ticket": "", "cause": ""}
    if finding:
        header.update(finding=finding.id, bug=finding.bug)
    if models:
        header["model_of"] = _digest(case)
    if found:
        header["found"] = msgspec.to_builtins(found)
    if finding and finding.clues:
        header["clues"] = as_table(finding.clues)
    text = tomlkit.dumps({**header, "expect": [_row(target, observed) for target, observed in seen.items()]})
    with as_usage_error(folder.parent):
        folder.parent.mkdir(exist_ok=True)
        files = {"case.json": stored.dumps(case), EXPECTED: text.encode(), **files_of(models)}
        return write_whole(folder, files, folder.parent)


def update(
    folder: Path, seen: Mapping[str, Observation], per_version: bool = False, clues: Clues | None = None, **texts: str
) -> None:
    """Record what was `seen` on each target in an existing entry. Comments and other rows stay.

    A row for a range of versions is not changed: a row for this very version is added beside it. `texts` are a new
    `ticket`, `cause` and `bug`, where they are not empty.
    """
    import tomlkit

    expected = expected_in(folder)
    with as_usage_error(folder / EXPECTED):
        document: Any = tomlkit.parse(read(folder / EXPECTED).decode("utf-8-sig"))
        document.update({key: text for key, text in texts.items() if text})
        if clues:
            document["clues"] = as_table(clues)
        for target, observed in seen.items():
            old = expected.of(target, observed.version)
            new = _row(target, observed, old.values if old else ())
            is_pinned = (per_version or bool(old and old.versions)) and observed.version[:1].isdigit()
            versions = f"=={observed.version}" if is_pinned else None
            if old and old.target == target and old.versions == versions:
                row = document["expect"][max(i for i, each in enumerate(expected.expect) if each is old)]
                row.pop("error", None)
                row.pop("values", None)
                row.update(new)
            else:
                if versions:
                    new["versions"] = versions
                document.setdefault("expect", tomlkit.aot()).append(new)
        replace_file(folder / EXPECTED, tomlkit.dumps(document).encode())


def _row(target: str, observed: Observation, earlier: Sequence[RecordedValues] = ()) -> dict[str, Any]:
    """The [[expect]] row that records an observation. Of the `earlier` values, those of other processors stay."""
    row: dict[str, Any] = {"target": target, "result": observed.word}
    if observed.failed:
        row["error"] = observed.error
    if observed.values:
        others = [each for each in earlier if each.cpu != observed.values.cpu]
        row["values"] = msgspec.to_builtins([*others, observed.values])
    return row


def _digest(case: Case) -> str:
    return hashlib.sha256(stored.dumps(case)).hexdigest()[:16]
