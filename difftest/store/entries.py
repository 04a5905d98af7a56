"""The regression corpus: one folder per case, with case.json and what is expected of it in expected.toml."""

import hashlib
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
from difftest.store.finding import RANKS, Finding, Mention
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

EXPECTED, VERSION = "expected.toml", 1
CUT_SHORT = " ..."
"""The ending of a symptom that was too long to keep whole."""

IsStoredAs = Callable[[Finding, str, str, Sequence[str]], bool]
"""A test of whether a finding is the same bug as one stored earlier, given that one's id, message and error texts."""


class Expectation(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One [[expect]] row of expected.toml: the result that a target should give.

    `word` is the result as the file spells it. `versions` is a specifier as pip takes it. `error` is the scrubbed text
    of a failure, and without it any text will do.
    """

    target: str
    word: str = msgspec.field(name="result")
    versions: str | None = None
    error: str | None = None

    def __post_init__(self) -> None:
        if self.word not in RESULTS:
            raise ValueError(unknown("result", self.word, RESULTS))
        SpecifierSet(self.versions or "")  # raises ValueError for a bad specifier

    @property
    def result(self) -> Result:
        return RESULTS[self.word]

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

    `finding` is the id by which `fuzz` knows the bug. `model_of` is the digest of the case that the entry's model file
    belongs to. Entries with the same `cause`, on one runtime, are one row of the catalogue.
    """

    version: int = VERSION
    finding: str = ""
    ticket: str = ""
    cause: str = ""
    model_of: str = ""
    found: Found | None = None
    expect: list[Expectation] = []

    @property
    def targets(self) -> list[str]:
        return list(dict.fromkeys(row.target for row in self.expect))

    @property
    def failures(self) -> list[Expectation]:
        """The rows that expect a failure."""
        return [row for row in self.expect if row.result in tuple(Kind)]

    def expects(self, finding: Finding | Mention) -> bool:
        """Whether that kind of failure is expected of the finding's target and version."""
        row = self.of(finding.target, finding.version)
        return row is not None and row.result == finding.kind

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


def by_finding(
    workspace: Path, findings: Iterable[Finding | Mention], is_stored_as: IsStoredAs | None
) -> tuple[dict[str, list[Expected]], list[str]]:
    """Read what the corpus expects. Return it by finding id, and a message for each unreadable entry.

    An entry that holds one of the `findings` under a former id is listed under today's id too.
    """
    found: dict[str, list[Expected]] = {}
    damaged = []
    with_former = [each for each in findings if isinstance(each, Finding) and each.former]
    for folder in folders(workspace / "corpus"):
        try:
            expected = expected_in(folder)
        except UsageError as error:
            damaged.append(str(error))
            continue
        renamed = {each.id for each in with_former if is_stored_as and expected.holds(each, is_stored_as)}
        for id in {expected.finding, *renamed}:
            found.setdefault(id, []).append(expected)
    return found, damaged


def known(
    workspace: Path, findings: Sequence[Finding | Mention], is_stored_as: IsStoredAs | None = None
) -> tuple[set[str], list[str]]:
    """Return the ids of the findings that the corpus expects, and a message for each unreadable entry."""
    if not findings:
        return set(), []
    expected, damaged = by_finding(workspace, findings, is_stored_as)
    ids = set()
    for finding in findings:
        if any(each.expects(finding) for each in expected.get(finding.id, ())):
            ids.add(finding.id)
    return ids, damaged


def create(
    folder: Path,
    finding: str,
    case: Case,
    models: Mapping[str, bytes],
    seen: Mapping[str, Observation],
    found: Found | None = None,
) -> bool:
    """Write a new entry that expects what was `seen` on each target. Return False if the folder exists already.

    `models` are the model files to keep: those that an export of the case would not give.
    """
    import tomlkit

    header: dict[str, Any] = {"version": VERSION, "finding": finding, "ticket": "", "cause": ""}
    if models:
        header["model_of"] = _digest(case)
    if found:
        header["found"] = msgspec.to_builtins(found)
    text = tomlkit.dumps({**header, "expect": [_row(target, observed) for target, observed in seen.items()]})
    with as_usage_error(folder.parent):
        folder.parent.mkdir(exist_ok=True)
        files = {"case.json": stored.dumps(case), EXPECTED: text.encode(), **files_of(models)}
        return write_whole(folder, files, folder.parent)


def update(folder: Path, seen: Mapping[str, Observation], per_version: bool = False, **texts: str) -> None:
    """Record what was `seen` on each target in an existing entry. Comments and other rows stay.

    A row for a range of versions is not changed: a row for this very version is added beside it. `texts` are a new
    `ticket` and `cause`, where they are not empty.
    """
    import tomlkit

    expected = expected_in(folder)
    with as_usage_error(folder / EXPECTED):
        document: Any = tomlkit.parse(read(folder / EXPECTED).decode("utf-8-sig"))
        document.update({key: text for key, text in texts.items() if text})
        for target, observed in seen.items():
            old, new = expected.of(target, observed.version), _row(target, observed)
            is_pinned = (per_version or bool(old and old.versions)) and observed.version[:1].isdigit()
            versions = f"=={observed.version}" if is_pinned else None
            if old and old.target == target and old.versions == versions:
                row = document["expect"][max(i for i, each in enumerate(expected.expect) if each is old)]
                row.pop("error", None)
                row.update(new)
            else:
                if versions:
                    new["versions"] = versions
                document.setdefault("expect", tomlkit.aot()).append(new)
        replace_file(folder / EXPECTED, tomlkit.dumps(document).encode())


def _row(target: str, observed: Observation) -> dict[str, str]:
    """The [[expect]] row that records an observation."""
    row = {"target": target, "result": observed.word}
    if observed.failed:
        row["error"] = observed.error
    return row


def _digest(case: Case) -> str:
    return hashlib.sha256(stored.dumps(case)).hexdigest()[:16]
