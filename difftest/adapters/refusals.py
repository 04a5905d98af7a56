"""Tells a runtime's refusal of a model, which is `unsupported`, from its failure on it, which is a finding."""

import codecs
import re
from collections.abc import Mapping
from typing import Any

from difftest.adapters.base import Definition
from difftest.adapters.titles import BEFORE_PRINTED
from difftest.graph import Graph
from difftest.results.status import Kind

_ERRORS = (Kind.COMPILE_ERROR, Kind.RUN_ERROR)


def message_of(definition: Definition, reply: Mapping[str, Any]) -> str:
    """Return the message of a worker's failed reply, with the printed reason if this runtime only prints it."""
    if not (definition.error_rules.reason_is_printed and reply["status"] in _ERRORS):
        return reply["message"]
    return reply["message"] + BEFORE_PRINTED + _printed_error(definition, reply["printed"])


def _printed_error(definition: Definition, printed: str) -> str:
    """The error in what a runtime printed during the step that failed, as one line.

    A runtime stops at its first error, so that is the last thing it says, apart from the lines in which its callers
    pass the failure on. Anything earlier did not stop it, whatever its words.
    """
    lines = [line.strip() for line in printed.splitlines() if line.strip()]
    first = len(lines) - 1
    while first > 0 and any(re.match(pattern, lines[first]) for pattern in definition.error_rules.printed_after_reason):
        first -= 1
    return " ".join(lines[first:])


def refusing_phrases(definition: Definition, reply: Mapping[str, Any], graph: Graph | None) -> list[str]:
    """Return the parts of a reply's error that say "not implemented". There are none if it is a failure.

    Without a graph to test, the errors in `declines_if` count as refusals.
    """
    if reply["status"] not in _ERRORS:
        return []
    error = message_of(definition, reply) if definition.error_rules.printed_reason_may_decline else reply["message"]
    if any(re.search(pattern, error) for pattern in definition.error_rules.never_declines):
        return []
    applying = [pattern for pattern, test in definition.error_rules.declines_if.items() if graph is None or test(graph)]
    return [match[0] for pattern in (*definition.declines, *applying) for match in re.finditer(pattern, error)]


def masked(request: bytes, phrases: list[str]) -> bytes:
    """Scramble the phrases wherever the request's model holds them, as a tensor's or a node's name may.

    The names keep their lengths, so the file stays valid in any format.
    """
    for phrase in phrases:
        request = request.replace(
            phrase.encode(errors="replace"), codecs.encode(phrase, "rot13").encode(errors="replace")
        )
    return request
