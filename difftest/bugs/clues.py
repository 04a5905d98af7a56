"""Reads the clues that a finding or a corpus entry gives without being run."""

import re
from functools import cache

from difftest.adapters.registry import known_targets
from difftest.adapters.target import Target
from difftest.adapters.titles import failed_check
from difftest.features import removable_features, required_features, traits
from difftest.graph import Graph
from difftest.results.status import ERRORS, Kind
from difftest.store.clues import Clues
from difftest.store.finding import Finding


@cache
def _built_in_targets() -> dict[str, Target]:
    return known_targets(None)


def runtime_of(target: str) -> str:
    name = target.partition("@")[0]
    return _built_in_targets()[name].runtime if name in _built_in_targets() else name


def is_same_release(one: Clues, other: Clues) -> bool:
    """Whether both are of one published release of a vendor's runtime, so that neither can be a regression."""
    targets = [_built_in_targets().get(each.target) for each in (one, other)]
    is_published = re.fullmatch(r"[\d.]+", one.version) is not None
    return is_published and one.version == other.version and all(each and each.package for each in targets)


def siblings_of(target: str) -> list[str]:
    """The other built-in targets of the same runtime. On another release it has none, to spare downloads."""
    own = _built_in_targets().get(target)
    if own is None or not own.runs_by_default:
        return []
    return [name for name, other in _built_in_targets().items() if other.runtime == own.runtime and name != target]


def guilty_rewrite(clues: Clues) -> str:
    """The first rewrite of the graph without which the failure goes away, if nothing but rewrites cures it."""
    target = _built_in_targets().get(clues.target.partition("@")[0])
    is_narrow = target and clues.cures and set(clues.cures) <= set(target.definition.rewrites)
    return clues.cures[0] if is_narrow else ""


def clues_of(finding: Finding, graph: Graph) -> Clues:
    """A finding's stored clues. An older finding has none, and gets those that it states."""
    return finding.clues or stated_clues(finding, graph)


def stated_clues(finding: Finding, graph: Graph | None = None) -> Clues:
    """The clues that are in a finding's own fields, and in its graph if that is at hand."""
    is_reduced = finding.reduced or bool(finding.defect)
    operators, needs = tuple(finding.ops), tuple(finding.needs)
    if graph:
        operators = tuple(node.plain_label for node in graph.nodes)
        needs = required_features(graph) if is_reduced else tuple(sorted(removable_features(graph)))
    return Clues(
        finding=finding.id,
        target=finding.target,
        version=finding.version,
        kind=finding.kind,
        runtime=runtime_of(finding.target),
        error=finding.title,
        check=check_in(finding.target, finding.kind, finding.title),
        operators=operators,
        needs=needs,
        traits=traits(graph) if graph else (),
        cures=tuple(finding.diagnosis.vanishes) if finding.diagnosis else (),
        is_reduced=is_reduced,
        is_intermittent=finding.rate is not None,
    )


def check_in(target_name: str, kind: Kind, title: str) -> str:
    """The part of an error that names its cause. A user's own program may print one text for everything."""
    if kind not in ERRORS:
        return ""
    if target := _built_in_targets().get(target_name.partition("@")[0]):
        rules = target.definition.error_rules
        if rules.text_names_the_cause and kind != Kind.CRASH:
            return title
        if shared := next((text for text in rules.shared_checks if text in title), None):
            return shared
    check = failed_check(title)
    return check and title[: title.rindex(check) + len(check)]


def as_stated(clues: Clues) -> Clues:
    """Forget what experiments have shown, so that they can be made again."""
    kept = ("finding", "target", "version", "kind", "runtime", "error", "check", "operators", "needs", "traits")
    return Clues(**{name: getattr(clues, name) for name in kept}, is_reduced=clues.is_reduced)
