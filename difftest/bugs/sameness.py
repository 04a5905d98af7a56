"""Decides from their clues whether two failures are one bug. When in doubt, they are not."""

from collections.abc import Callable
from functools import cache

from difftest.adapters.titles import MEMORY_CORRUPTION
from difftest.bugs.clues import guilty_rewrite, is_same_release
from difftest.features import EXTREMES
from difftest.formats.defects import DEFECTS
from difftest.ops import OPERATORS
from difftest.reduce.nodes import STAND_INS
from difftest.results.status import Kind
from difftest.store.clues import Clues

_FAR_LARGER = 4
"""An error that is this many times larger than a known one is of another size."""

_SMALLEST_SIZE, _LARGEST_SIZE = 0.025, 0.25
"""As shares of the values. All smaller errors are of one size, and so are all larger ones."""

_INCIDENTAL = frozenset(("contrib", "old-opset", "new-opset", "long-axis", "rank-0", "rank-5", "uint8", "16-bit"))
"""Features that often decide only whether a fault shows, and not which code runs."""


def reason_for_sameness(known: Clues, new: Clues) -> str:
    """Say why the `new` failure belongs to the bug of the `known` one, or return "" if nothing shows that it does.

    The order matters. A failure that does without what a known bug needs is not that bug.
    """
    if known.runtime != new.runtime or known.is_intermittent != new.is_intermittent:
        return ""
    return next((reason for reason, holds in _RULES.items() if holds(known, new)), "")


@cache
def _options() -> frozenset[str]:
    return frozenset(name for operator in OPERATORS.values() for name in operator.options)


def telling_needs(needs: tuple[str, ...]) -> set[str]:
    """The needs that send a runtime down another path in any operator, such as a spelling or a 4-bit type."""
    return {need for need in needs if "=" not in need} - _INCIDENTAL - EXTREMES - _options()


def _is_same_target(known: Clues, new: Clues) -> bool:
    """Whether both are on one target, or either's case has failed alike on the other's."""
    ours, theirs = known.target.partition("@")[0], new.target.partition("@")[0]
    return ours == theirs or theirs in known.fails_on or ours in new.fails_on


def _is_same_finding(known: Clues, new: Clues) -> bool:
    """An id is made of symptoms, so it counts only where nothing better tells the two apart."""
    if known.finding != new.finding:
        return False
    if known.error:
        return _has_same_symptom(known, new) or not (known.is_examined and new.is_examined)
    if known.is_examined and new.is_examined:
        return False
    if known.edits and known.is_reduced:
        return known.edits[0] in new.likely_edits
    return has_size_of(known, new.relative_error)


def _has_same_check(known: Clues, new: Clues) -> bool:
    return bool(known.check) and known.check == new.check


def _has_same_stack(known: Clues, new: Clues) -> bool:
    """Whether both crash at one place, for the same reason. A stripped library's offsets hold only for one build."""
    if not (known.stack and new.stack) or known.error != new.error:
        return False
    if "+0x" in known.stack[0]:
        return known.version == new.version and known.stack[0] == new.stack[0]
    return known.stack[:2] == new.stack[:2]


def _has_same_explanation(known: Clues, new: Clues) -> bool:
    """Whether the explanation of one also predicts the other.

    In different operators it must be more than blunt, both must have the same telling needs, and no sibling target
    may have one failure and lack the other.
    """
    if not (known.edits and new.edits) or not (known.edits[0] in new.edits or new.edits[0] in known.edits):
        return False
    ours, theirs = telling_needs(known.needs), telling_needs(new.needs)
    if not (ours <= theirs and _is_same_target(known, new)):
        return False
    if known.explained_operator == new.explained_operator:
        return True
    if ours != theirs or (known.is_blunt and new.is_blunt and not ours):
        return False
    return set(known.fails_on).isdisjoint(new.passes_on) and set(new.fails_on).isdisjoint(known.passes_on)


def _fits_known_explanation(known: Clues, new: Clues) -> bool:
    """Whether a failure without a confirmed explanation has the values that the known one's predicts.

    That may be chance, so they must also share the explained operator, or else the cures and options.
    """
    if not (known.edits and known.edits[0] in new.likely_edits and _is_same_target(known, new)):
        return False
    if not telling_needs(known.needs) <= telling_needs(new.needs):
        return False
    has_same_cures = bool(known.cures) and (known.cures, known.needs) == (new.cures, new.needs)
    return known.explained_operator in new.operators or has_same_cures


def _has_same_rewrite(known: Clues, new: Clues) -> bool:
    """Whether one small rewrite of the graph is guilty of both, and they have the same telling needs.

    Where both have an explanation, those decide.
    """
    if known.kind != new.kind or (known.edits and new.edits) or not (known.is_reduced and new.is_reduced):
        return False
    if not (_is_same_target(known, new) and has_size_of(known, new.relative_error)):
        return False
    rewrite = guilty_rewrite(known)
    return bool(rewrite) and (rewrite, telling_needs(known.needs)) == (guilty_rewrite(new), telling_needs(new.needs))


def _has_same_cure(known: Clues, new: Clues) -> bool:
    """Whether two errors have the same cures, and need the same unusual features.

    A telling need ties them in any operators. An extreme scale does only in similar ones.
    """
    if Kind.MISMATCH in (known.kind, new.kind) or not (known.is_reduced and new.is_reduced):
        return False
    needs = telling_needs(known.needs)
    if not known.cures or (needs, known.cures) != (telling_needs(new.needs), new.cures):
        return False
    extremes = EXTREMES.intersection(known.needs)
    return bool(needs) or (bool(extremes) and extremes <= set(new.needs) and _groups(known) <= _groups(new))


def _groups(clues: Clues) -> set[str]:
    return {(OPERATORS[op].group if op in OPERATORS else None) or op for op in clues.operators}


def has_size_of(known: Clues, relative_error: float | None) -> bool:
    """Whether an error of this size could come from the known failure's bug."""
    if known.relative_error is None or relative_error is None or known.relative_error > _LARGEST_SIZE:
        return True
    return relative_error <= _FAR_LARGER * max(known.relative_error, _SMALLEST_SIZE)


def _has_same_trigger(known: Clues, new: Clues) -> bool:
    """Whether the new failure has the same symptom and cures, and needs all that the known one does.

    Its case is minimal, so removing the known failure's trigger from it cures it. This is the weakest evidence, and
    counts only where no explanation or stack tells the two apart.
    """
    if not (known.is_reduced and _has_same_symptom(known, new) and _is_same_target(known, new)):
        return False
    if known.edits or (known.is_examined and new.edits) or not has_size_of(known, new.relative_error):
        return False
    if known.cures and new.cures and set(known.cures).isdisjoint(new.cures):
        return False
    if not (set(known.needs) <= set(new.needs) and set(known.traits) <= set(new.traits)):
        return False
    is_invalid = not set(known.needs).isdisjoint(DEFECTS)
    return is_invalid or set(known.operators) <= set(new.operators) or _differs_in_a_neighbour(known, new)


def _has_same_trigger_in_one_release(known: Clues, new: Clues) -> bool:
    """Whether two wrong results of one release have the same operators, cures and trigger, though their values differ.

    A fault that reads stray memory or overflows can behave in many ways. Where both have an explanation that says
    more than a blunt one, those decide.
    """
    if not (is_same_release(known, new) and known.is_reduced and new.is_reduced and _is_same_target(known, new)):
        return False
    if any(getattr(known, name) != getattr(new, name) for name in ("kind", "error", "operators", "cures")):
        return False
    if known.kind != Kind.MISMATCH or telling_needs(known.needs) != telling_needs(new.needs):
        return False
    if not (known.edits or new.edits):
        return known.relative_error == new.relative_error == 0
    trigger = {*known.needs, *known.traits}
    is_vague = any(each.is_blunt or not each.edits for each in (known, new))
    return is_vague and (bool(known.needs) or len(trigger) > 1) and trigger <= {*new.needs, *new.traits}


def _holds_a_known_node(known: Clues, new: Clues) -> bool:
    """Whether a node that the new case cannot do without fails alone, as the known bug's one node does.

    What a faulty node does to its neighbours can look like anything, so this too holds only within one release.
    """
    if not (is_same_release(known, new) and _is_same_target(known, new)) or (new.edits and known.edits):
        return False
    if not telling_needs(known.needs) <= telling_needs(new.needs) or new.kind == Kind.CRASH:
        return False
    own = {(known.operators[0], known.kind)} if len(known.operators) == 1 else set(known.failing_nodes)
    if not own.isdisjoint(new.failing_nodes):
        return True
    is_same_node = len(known.operators) == 1 and known.operators == new.operators and known.cures == new.cures
    return is_same_node and known.kind == new.kind == Kind.RUN_ERROR and not (known.check or new.check)


def _has_same_symptom(known: Clues, new: Clues) -> bool:
    """A damaged heap crashes anywhere, so only other crashes are told apart by their stacks."""
    if new.error in known.errors_nearby or known.error in new.errors_nearby:
        return True
    have_stacks = known.stack and new.stack and known.version == new.version and known.error != MEMORY_CORRUPTION
    if have_stacks and known.stack[0] != new.stack[0]:
        return False
    return (known.kind, known.error) == (new.kind, new.error)


def _differs_in_a_neighbour(known: Clues, new: Clues) -> bool:
    """Whether both end in the same operators with the same error, and only the node that feeds those is another."""
    last = known.operators[1:]
    return bool(known.error and last) and new.is_reduced and last == new.operators[1:] and not set(last) <= STAND_INS


_RULES: dict[str, Callable[[Clues, Clues], bool]] = {
    "the same failed check": _has_same_check,
    "the same native stack": _has_same_stack,
    "one explanation predicts both": _has_same_explanation,
    "its values fit the explanation": _fits_known_explanation,
    "the same guilty rewrite": _has_same_rewrite,
    "the same cures and unusual needs": _has_same_cure,
    "the same symptom and trigger": _has_same_trigger,
    "the same trigger and cures in one release": _has_same_trigger_in_one_release,
    "the same node fails alone in one release": _holds_a_known_node,
    "the same id": _is_same_finding,
}
"""The evidence that two failures are one bug, the strongest first."""
