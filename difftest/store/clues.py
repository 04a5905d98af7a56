"""The clues to a failure's cause. Two failures are one bug if their clues agree: see `bugs/sameness.py`."""

from typing import Any

import msgspec

from difftest.results.status import Kind


class Clues(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What is known of the cause of one finding. It holds none of the model's values."""

    finding: str
    target: str
    version: str
    kind: Kind

    runtime: str
    """What a maintainer would fix: the adapter of a built-in target, and the target itself for any other."""

    error: str = ""
    """The error's text, scrubbed of names and numbers."""

    check: str = ""
    """The part of that text which names the cause, such as a failed condition with its source file. It may be empty."""

    operators: tuple[str, ...] = ()

    needs: tuple[str, ...] = ()
    """The features that reduction could not remove. If the case is not reduced, all that it has."""

    traits: tuple[str, ...] = ()
    """What else is special in the case, such as a batch or a bias. It may be left over by chance."""

    cures: tuple[str, ...] = ()
    """The settings with which the failure goes away."""

    is_reduced: bool = True
    is_intermittent: bool = False

    is_examined: bool = False
    """Whether the experiments were made from which the remaining fields come."""

    stack: tuple[str, ...] = ()
    """For a crash, the runtime's native frames, the innermost first."""

    explanation: str = ""
    """Completes "It behaves as if ..."."""

    edits: tuple[str, ...] = ()
    """The names of all edits that predict the wrong values, that of the explanation first."""

    likely_edits: tuple[str, ...] = ()
    """Where no edit is confirmed, those that predict all the wrong values that were seen. Some may do so by chance."""

    is_blunt: bool = False
    """Whether the explanation is one that unrelated bugs would fit alike."""

    relative_error: float | None = None
    """The largest error on fresh inputs, as a share of the largest correct value. It is 0 for up to two steps."""

    errors_nearby: tuple[str, ...] = ()
    """For an error, the other errors that the same nodes gave with other shapes and scales."""

    failing_nodes: tuple[tuple[str, Kind], ...] = ()
    """For a case of several nodes, the operators of those that also fail alone, each with how."""

    fails_on: tuple[str, ...] = ()
    """The runtime's other targets on which the case fails with the same error or the same wrong values."""

    passes_on: tuple[str, ...] = ()
    """Those on which it is legal."""

    @property
    def explained_operator(self) -> str:
        return self.explanation.partition(" ")[0]

    def without_texts(self) -> "Clues":
        """A copy without the target's own words, which may name a private model's layers. The id stands for them."""
        if not self.error:
            return self
        return msgspec.structs.replace(self, error="", check="", errors_nearby=(), is_examined=False, is_reduced=False)


def as_table(clues: Clues) -> dict[str, Any]:
    """The clues as TOML can hold them. Fields that have their defaults are left out."""
    return {key: value for key, value in msgspec.json.decode(msgspec.json.encode(clues)).items() if value != []}
