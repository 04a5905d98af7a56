"""Says in one line what a finding shows."""

from difftest.bugs.sameness import telling_needs
from difftest.results.status import Kind
from difftest.store.finding import Finding

_MOST_OPERATORS = 4


def symptom(finding: Finding) -> str:
    """Say what goes wrong: the size of the error, or else the runtime's message."""
    if finding.max_error is None or finding.kind == Kind.DISAGREEMENT:
        return " ".join(finding.message.split())
    if isinstance(finding.max_error, float):
        return f"off by up to {finding.max_error:.3g}"
    return f"off by up to {finding.max_error} {'step' if finding.max_error == 1 else 'steps'}"


def gist(text: str) -> str:
    """Shorten a long error to its two ends. The cause tends to come last, after the places that it passed through."""
    return text if len(text) <= 170 else f"{text[:30].rpartition(' ')[0]} ... {text[-135:].partition(' ')[2]}"


def what_and_where(finding: Finding) -> str:
    """Name the kind of failure and its trigger, as in "mismatch in conv_2d > relu, with per-channel"."""
    ops = " > ".join(finding.ops) if len(finding.ops) <= _MOST_OPERATORS else f"{len(finding.ops)} nodes"
    text = f"{'intermittent ' if finding.rate else ''}{finding.kind} in {ops}"
    if finding.defect:
        return f"{text}, made invalid: {finding.defect}"
    return f"{text}, with {', '.join(finding.needs)}" if finding.needs else text


def title_of(finding: Finding) -> str:
    """The title that a finding gives its bug: its explanation if it has one, and else its trigger and symptom."""
    if not (finding.clues and finding.clues.explanation):
        return f"{what_and_where(finding)}: {gist(symptom(finding))}"
    needs = ", ".join(sorted(telling_needs(finding.clues.needs)))
    return f"wrong result{needs and ' with '}{needs}, as if {finding.clues.explanation}"
