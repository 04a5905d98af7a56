"""Turns an error into a title that stays the same from case to case."""

import re

from difftest.results.outcome import Kind, Outcome

BLANK, MEMORY_CORRUPTION = "…", "memory corruption"
_LENGTH, _READ = 300, 4000

_VARYING = [
    r"(?<=In Node, ).*(?= , Error)",  # ONNX Runtime prints the whole node
    r"(?<=[Nn]ode \()[^)]*|(?<=output arg \()[^)]*|(?<=of Optype \()\w+",
    r"(?<=While validating node ).*(?= with friendly_name)",  # and so does OpenVINO
    r"\b[lg]v\b",  # TVM's first variable has no number
    r"(?<!\w)'[^']*'|\"[^\"]*\"",
    r"\[[^\[\]]*\d[^\[\]]*\]|\([-\d, ]+\)|\{[-\d, ]*\}|\[\]",  # shapes
    r"(?:/[\w.+-]+){2,}",
    r"(?<![\w.])-?\d[\w.+-]*",
    r"\b(?!\w*2D\b)\w*\d\w*",  # tensor names and types, but not CONV_2D
]
_ANY_VARYING = re.compile("|".join(_VARYING))
_DAMAGE = re.compile(r"SIGSEGV|SIGBUS|malloc\(\)|free\(\)|munmap_chunk|double free|corrupted")
_ASSERTION = re.compile(r"^.*(?:Assertion|Check failed|what\(\):|ERROR:).*$", re.MULTILINE)


def scrub(text: str) -> str:
    text = re.sub(r"(Offending call: [\w.]+).*", r"\1", " ".join(text[:_READ].split()))  # TVM prints all operands
    scrubbed = _ANY_VARYING.sub(BLANK, text)
    return re.sub(rf"{BLANK}(?:[ ,x]*{BLANK})+", BLANK, scrubbed)[:_LENGTH]


def title_of(outcome: Outcome) -> str:
    """Corrupted memory dies in many ways, by chance. Any other crash is known by its signal and last complaint."""
    if outcome.status != Kind.CRASH:
        return scrub(outcome.message)
    if _DAMAGE.search(outcome.message + outcome.log):
        return MEMORY_CORRUPTION
    return scrub(": ".join([outcome.message, *_ASSERTION.findall(outcome.log)[-1:]]))


def pattern_of(title: str) -> str:
    """A regular expression for the messages that have this title."""
    return ".*".join(map(re.escape, title.split(BLANK)))
