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
from difftest.store.folders import files_of, models_in, naming, read, read_case, refuse_links, replace_file, write_whole
from difftest.store.observation import RESULTS, Observation

EXPECTED, VERSION = "expected.toml", 1
CUT_SHORT = " ..."
"""Ends a symptom that was too long to keep whole."""

IsStoredAs = Callable[[Finding, str, str, Sequence[str]], bool]
"""Tells whether a finding is the bug that was stored under a former id, with a message and titles."""


class Expectation(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Without `error`, any text will do."""

    target: str
    result: str
    versions: str | None = None
    error: str | None = None

    def __post_init__(self) -> None:
        if self.result not in RESULTS:
            raise ValueError(unknown("result", self.result, RESULTS))
        SpecifierSet(self.versions or "")

    def covers(self, target: str, version: str) -> bool:
        if self.target not in (target, target.partition("@")[0]):
            return False
        try:
            return self.versions is None or SpecifierSet(self.versions).contains(Version(version), prereleases=True)
        except InvalidVersion:
            return False


class Found(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """What the finding showed when it was added. `rank` is one of RANKS, and `guilty` a setting that mends it."""

    target: str
    release: str
    rank: str
    symptom: str
    guilty: str = ""

    def __post_init__(self) -> None:
        if self.rank not in RANKS:
            raise ValueError(unknown("rank", self.rank, RANKS))


class Expected(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """expected.toml. `finding` is the id by which `fuzz` knows it. `model_of` ties a model file to case.json.

    Entries with one `cause`, on one runtime, are one row of the catalogue.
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
        """Whether the entry was made of this finding, under a former id. Part of a message does not show that."""
        message = self.found.symptom if self.found and not self.found.symptom.endswith(CUT_SHORT) else ""
        titles = [row.error for row in self.expect if row.error and row.target == finding.target]
        return is_stored_as(finding, self.finding, message, titles)

    def of(self, target: str, version: str) -> Expectation | None:
        """Of several rows, one for this very name wins, then one with versions, then the last."""
        rows = [row for row in reversed(self.expect) if row.covers(target, version)]
        return max(rows, key=lambda row: (row.target == target, row.versions is not None), default=None)


@dataclass(frozen=True)
class Entry:
    folder: Path
    expected: Expected
    case: Case
    models: dict[str, bytes]


def folders(root: Path) -> list[Path]:
    return sorted(root.glob("[!.]*/"))


def expected_in(folder: Path) -> Expected:
    """Raises UsageError with the cause."""
    refuse_links(folder)
    with naming(folder / EXPECTED):
        table = tomllib.loads(read(folder / EXPECTED).decode("utf-8-sig"))
        if table.get("version", VERSION) != VERSION:
            raise ValueError(f"has format version {table['version']}, and this difftest reads {VERSION}: upgrade it")
        return msgspec.convert(table, Expected)


def load(folder: Path) -> Entry:
    expected, (case, contents) = expected_in(folder), read_case(folder)
    models = models_in(contents)
    return Entry(folder, expected, case, models if models and expected.model_of == _digest(case) else {})


def is_entry(folder: Path) -> bool:
    return (folder / EXPECTED).exists()


def as_finding(entry: Entry, target: str | None = None) -> Finding | None:
    """The first failure that the entry expects, of `target` if one is given. None if it expects no failure.

    An entry does not record where its case came from, so the finding counts as private.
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
    """And what is wrong with those that cannot be read."""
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
    """What the entries expect, by the id of their finding, and what is wrong with those that cannot be read.

    An entry that holds one of the `findings` under a former id is listed under today's id too.
    """
    found, damaged = dict[str, list[Expected]](), []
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
    """The ids that the corpus expects to fail as they did, and what is wrong with entries that cannot be read."""
    if not findings:
        return set(), []
    expected, damaged = by_finding(workspace, findings, is_stored_as)
    return {f.id for f in findings if any(each.expects(f) for each in expected.get(f.id, ()))}, damaged


def create(
    folder: Path,
    finding: str,
    case: Case,
    models: Mapping[str, bytes],
    seen: Mapping[str, Observation],
    found: Found | None = None,
) -> bool:
    """`models` are those that an export of the case would not give. False if the folder is there already."""
    import tomlkit

    header: dict[str, Any] = {"version": VERSION, "finding": finding, "ticket": "", "cause": ""}
    header |= {"model_of": _digest(case)} if models else {}
    header |= {"found": msgspec.to_builtins(found)} if found else {}
    text = tomlkit.dumps({**header, "expect": [_row(target, observed) for target, observed in seen.items()]})
    with naming(folder.parent):
        folder.parent.mkdir(exist_ok=True)
        files = {"case.json": stored.dumps(case), EXPECTED: text.encode(), **files_of(models)}
        return write_whole(folder, files, folder.parent)


def update(folder: Path, seen: Mapping[str, Observation], per_version: bool = False, **texts: str) -> None:
    """Comments and other rows stay. A row for a range of versions is not changed: one for this version joins it.

    `texts` are the ticket and the cause.
    """
    import tomlkit

    expected = expected_in(folder)
    with naming(folder / EXPECTED):
        document: Any = tomlkit.parse(read(folder / EXPECTED).decode("utf-8-sig"))
        document.update({key: text for key, text in texts.items() if text})
        for target, observed in seen.items():
            old, new, exactly = expected.of(target, observed.version), _row(target, observed), f"=={observed.version}"
            pinned = (per_version or bool(old and old.versions)) and observed.version[:1].isdigit()
            if old and old.target == target and old.versions == (exactly if pinned else None):
                row = document["expect"][max(i for i, each in enumerate(expected.expect) if each is old)]
                row.pop("error", None)
                row.update(new)
            else:
                document.setdefault("expect", tomlkit.aot()).append(new | ({"versions": exactly} if pinned else {}))
        replace_file(folder / EXPECTED, tomlkit.dumps(document).encode())


def _row(target: str, observed: Observation) -> dict[str, str]:
    return {"target": target, "result": observed.result, **({"error": observed.error} if observed.failed else {})}


def _digest(case: Case) -> str:
    return hashlib.sha256(stored.dumps(case)).hexdigest()[:16]
