"""Turns an error into a title that stays the same from case to case."""

import re
from collections.abc import Callable

from difftest.adapters.outcome import Outcome
from difftest.results.status import Kind

BLANK, MEMORY_CORRUPTION = "…", "memory corruption"
BEFORE_PRINTED = ":\n"
"""Stands between a runtime's exception and the reason that it printed."""

_RAISED_IN = " (raised in "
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
_SOURCE_FILE = r"[\w+-]+\.(?:c|cc|cpp|cu|h|hpp|py)\b(?=:\d| )"
_CONDITION = "|".join(
    [
        r"Check '.*?' failed",  # OpenVINO
        r"Assertion `.*?' failed",  # C's assert
        r"Check failed: .{1,200}?(?= \([^()]* vs\. | is false)",  # TVM
        r"(?<= )\S+ was false",  # ONNX Runtime
        r"(?:(?<=:\d\d )|(?<=:\d{3} )|(?<=:\d{4} ))(?:(?!\.cc:).){1,200}? was not true",  # LiteRT, after FILE:LINE
    ]
)
_AROUND_A_CHECK = [
    r"(?:Exception from \S+ )+(?=Exception from |Check ')",  # OpenVINO lists the callers that passed it on
    r"(?<= END: node: ).*?(?= CALLBACK HAS THROWN)",  # and the node that a rewrite was at
    r"\((?=[^()]*\w[&*][,)])[^()]*\)(?: \[with .*?\](?= ))?",  # a C++ function's parameters
    rf"(?<![\w.+/-])[\w.+/-]*(?=/{_SOURCE_FILE})",  # the folder of a source file depends on the build
]
_KEPT_OR_VARYING = re.compile("|".join([rf"(?P<kept>{_CONDITION}|/?\b{_SOURCE_FILE})", *_AROUND_A_CHECK, *_VARYING]))
_ANY_VARYING = re.compile("|".join(_VARYING))
_CHECK = re.compile(rf"(?:{_CONDITION})(?: at {BLANK}/[\w.+-]+)?")
_DAMAGE = re.compile(r"SIGSEGV|SIGBUS|malloc\(\)|free\(\)|munmap_chunk|double free|corrupted")
_ASSERTION = re.compile(r"^.*(?:Assertion|Check failed|what\(\):|ERROR:).*$", re.MULTILINE)
_SAYS_NOTHING = re.compile(rf"Error:( {BLANK})?$")
_LAST_FRAME = re.compile(r'File "(?:.*/)?(.*)", line \d+, in (.*)\n(?:    (.*)\n)?(?:    .*\n)*(?=\S)')


def _one_line(text: str) -> str:
    return re.sub(r"(Offending call: [\w.]+).*", r"\1", " ".join(text[:_READ].split()))  # TVM prints all operands


def _joined(blanked: str) -> str:
    """Merge blanks that follow each other into one."""
    return re.sub(rf"{BLANK}(?:[ ,x]*{BLANK})+", BLANK, blanked)


def scrub(text: str) -> str:
    """Blank the names, numbers and folders in an error. A failed check keeps its condition and file, however late."""
    title = _joined(_KEPT_OR_VARYING.sub(lambda match: match["kept"] or BLANK, _one_line(text)))
    checks = list(_CHECK.finditer(title))
    if not checks or checks[-1].end() <= _LENGTH:
        return title[:_LENGTH]
    innermost = checks[-1][0][-_LENGTH * 2 // 3 :]
    return _joined(title[: min(checks[-1].start(), _LENGTH - len(innermost) - 1)] + BLANK + innermost)


def failed_check(title: str) -> str:
    """The last condition that a title reports as failed, with its source file if it has one. Or else ""."""
    return next((check[0] for check in reversed(list(_CHECK.finditer(title)))), "")


def title_of(outcome: Outcome) -> str:
    """Return a failure's title. A Python exception without words of its own is known by the line that raised it."""
    title = _title(outcome, scrub)
    if _SAYS_NOTHING.search(title) and (frame := _LAST_FRAME.search(outcome.log)):
        file, function, statement = frame.groups("")
        return f"{title}{_RAISED_IN}{file}, {function}: {statement})"[:_LENGTH]
    return title


def _title(outcome: Outcome, scrubbed: Callable[[str], str]) -> str:
    """Scrub a failure's message. A crash is known by its signal and its last complaint.

    Corrupted memory kills a process in many ways, by chance, so all of those get one title.
    """
    if outcome.status != Kind.CRASH:
        return scrubbed(outcome.message)
    if _DAMAGE.search(outcome.message + outcome.log):
        return MEMORY_CORRUPTION
    return scrubbed(": ".join([outcome.message, *_ASSERTION.findall(outcome.log)[-1:]]))


def scrub_coarsely(text: str) -> str:
    """Blank conditions and source files too, as in the titles of older findings and corpus entries."""
    return _joined(_ANY_VARYING.sub(BLANK, _one_line(text)))[:_LENGTH]


def former_titles(outcome: Outcome) -> tuple[str, ...]:
    """The titles that older findings and corpus entries have for this failure. They are scrubbed coarsely.

    The last is made of the message. Any before it has all that the runtime printed in place of its last error.
    """
    title = _title(outcome, scrub_coarsely)
    exception, printed = outcome.message.rpartition(BEFORE_PRINTED)[0], outcome.log.partition("Traceback")[0]
    return (scrub_coarsely(f"{exception}: {printed}"), title) if exception and printed.strip() else (title,)


def stored_titles(outcome: Outcome) -> tuple[str, ...]:
    """Every title under which a finding or a corpus entry may hold this failure. Compare with them; write none."""
    return title_of(outcome), *former_titles(outcome), *outcome.unredacted_titles


def pattern_of(title: str) -> str:
    """A regular expression for the messages that have this title."""
    return ".*".join(map(re.escape, title.partition(_RAISED_IN)[0].split(BLANK)))
